"""Independent low-rank matrix analysis (ILRMA): AuxIVA with an NMF of each source's power spectrogram.

References
----------
D. Kitamura, N. Ono, H. Sawada, H. Kameoka and H. Saruwatari, "Determined blind source separation unifying
independent vector analysis and nonnegative matrix factorization", IEEE/ACM Trans. Audio, Speech, and Language
Processing 24(9), 2016.
"""

import numpy as np

from icasep.acoustics.auxiva import iterate_auxiva
from icasep.acoustics.permutation_alignment.activity import align_by_activity
from icasep.acoustics.projection_back import project_back
from icasep.acoustics.recording import load_recording
from icasep.acoustics.variance_models import add_variance_floor, estimate_shared_variance
from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.arrays import Array
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.result import MethodResult

FRAME_SECONDS = 0.5
MIN_FRAME_COUNT = 16
BASIS_COUNT = 8
# AuxIVA gives the warm start, since its rank-1 model is much cheaper and has fewer poor local optima.
WARM_START_ITERATIONS = 8
# Until the bases differ from each other, W would not move and would appear to have converged.
INITIAL_NMF_ITERATIONS = 8
MIN_NMF_FACTOR = 1e-9


def solve(
    data: PreprocessedData, runner: IterationRunner, *, source_count: int | None, frame: int | str
) -> MethodResult:
    """Fit demixing filters by ILRMA, with an STFT of `frame` samples."""
    recording = load_recording(data, runner, source_count)
    recording.require_determined("ilrma")
    stft = recording.select_stft(FRAME_SECONDS, frame, MIN_FRAME_COUNT)
    whitened = WhitenedStft(stft.compute_stft(recording.signal), recording.dimension_count)

    unmixing = whitened.create_identity_unmixing()
    iterates = iterate_auxiva(whitened, unmixing, estimate_shared_variance)
    unmixing = recording.run_stage(runner, iterates, unmixing, "start", WARM_START_ITERATIONS).state
    unmixing = align_by_activity(whitened, unmixing)

    iterates = iterate_auxiva(
        whitened, unmixing, LowRankVariance(whitened, unmixing, BASIS_COUNT, runner.rng)
    )
    unmixing, status = recording.run_stage(runner, iterates, unmixing, "ilrma")
    del iterates  # The suspended generator holds a full spectrogram of weights.
    unmixing = align_by_activity(whitened, unmixing, global_search=False)
    return project_back(recording, stft, whitened, unmixing, status).build_demixing_result()


class LowRankVariance:
    """The `VarianceModel` v = B H, fitted by multiplicative updates under the Itakura-Saito divergence.

    Attributes
    ----------
    bases : ndarray of shape (source_count, bin_count, basis_count)
        B.
    activations : ndarray of shape (source_count, basis_count, frame_count)
        H.
    """

    def __init__(
        self, whitened: WhitenedStft, unmixing: Array, basis_count: int, rng: np.random.Generator
    ) -> None:
        basis_shape = (whitened.dimension_count, whitened.bin_count, basis_count)
        activation_shape = (whitened.dimension_count, basis_count, whitened.frame_count)
        self.bases = rng.uniform(0.1, 1, basis_shape).astype(np.float32) / basis_count
        self.activations = rng.uniform(0.1, 1, activation_shape).astype(np.float32)
        self.activations *= add_variance_floor(whitened.compute_frame_powers(unmixing))[:, None]
        powers = add_variance_floor(whitened.compute_powers(unmixing))
        for _ in range(INITIAL_NMF_ITERATIONS):
            self._update_factors(powers, whitened.occupancy)

    def __call__(self, whitened: WhitenedStft, unmixing: Array) -> tuple[Array, Array]:
        """Update B and H once, and return the weights 1 / v and the cost in each frequency bin."""
        powers = add_variance_floor(whitened.compute_powers(unmixing))
        self._update_factors(powers, whitened.occupancy)
        weights = 1 / (self.bases @ self.activations)
        return weights, (np.vecdot(powers, weights) / whitened.frame_count - np.log(weights).mean(2)).sum(0)

    def _update_factors(self, powers: Array, occupancy: Array) -> None:
        """B ← B · (P / v²) Hᵀ / (1 / v) Hᵀ, then likewise H over the occupied bins."""
        b, h = self.bases, self.activations
        weights = 1 / (b @ h)
        b *= (powers * weights * weights) @ h.mT / (weights @ h.mT)
        np.maximum(b, MIN_NMF_FACTOR, out=b)
        np.reciprocal(b @ h, out=weights)
        occupied_bases = b.mT * occupancy.astype(np.float32)
        h *= occupied_bases @ (powers * weights * weights) / (occupied_bases @ weights)
        np.maximum(h, MIN_NMF_FACTOR, out=h)
