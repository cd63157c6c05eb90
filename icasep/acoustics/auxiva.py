"""Auxiliary-function independent vector analysis (AuxIVA), with a time-varying Gaussian source model.

References
----------
N. Ono, "Stable and fast update rules for independent vector analysis based on auxiliary function technique",
IEEE WASPAA, 2011.
"""

from collections.abc import Iterator

import numpy as np

from icasep.acoustics.permutation_alignment.activity import align_by_activity
from icasep.acoustics.projection_back import project_back
from icasep.acoustics.recording import load_recording
from icasep.acoustics.variance_models import VarianceModel, estimate_shared_variance
from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power, invert_batched
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.result import MethodResult

FRAME_SECONDS = 0.5
MIN_FRAME_COUNT = 16


def solve(
    data: PreprocessedData, runner: IterationRunner, *, source_count: int | None, frame: int | str
) -> MethodResult:
    """Fit demixing filters by AuxIVA, with an STFT of `frame` samples."""
    recording = load_recording(data, runner, source_count)
    recording.require_determined("auxiva")
    stft = recording.select_stft(FRAME_SECONDS, frame, MIN_FRAME_COUNT)
    whitened = WhitenedStft(stft.compute_stft(recording.signal), recording.dimension_count)
    unmixing = whitened.create_identity_unmixing()
    unmixing, status = recording.run_stage(
        runner, iterate_auxiva(whitened, unmixing, estimate_shared_variance), unmixing, "auxiva"
    )
    unmixing = align_by_activity(whitened, unmixing)
    return project_back(recording, stft, whitened, unmixing, status).build_demixing_result()


def iterate_auxiva(
    whitened: WhitenedStft, unmixing: Array, variance_model: VarianceModel
) -> Iterator[Iterate[Array]]:
    """Minimise Σ_n log v_n - log |det W|² by alternating between the variances v and W.

    Parameters
    ----------
    whitened : WhitenedStft
    unmixing : ndarray of shape (dimension_count, dimension_count, bin_count)
        The initial W.
    variance_model : VarianceModel
        A variance shared by all bins gives IVA, a low-rank one ILRMA, and one for each bin FDICA.

    Yields
    ------
    Iterate
        W, with the mean squared sine of the angles by which its rows turned as the change.
    """
    # A weak bin may never converge, and is inaudible.
    bin_amplitude = np.sqrt(whitened.bin_power)
    while True:
        weights, variance_cost = variance_model(whitened, unmixing)
        objective = np.average(variance_cost - invert_batched(unmixing)[1], weights=whitened.occupancy)
        previous, unmixing = unmixing, whitened.run_iterative_projection(unmixing, weights)
        squared_norms = compute_power(unmixing).sum(1) * compute_power(previous).sum(1)
        squared_cosines = compute_power((unmixing * previous.conj()).sum(1)) / squared_norms
        change = np.average(np.abs(1 - squared_cosines.mean(0)), weights=bin_amplitude)
        yield Iterate(unmixing, float(change), float(objective))
