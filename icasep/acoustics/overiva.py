"""Overdetermined IVA (OverIVA): one filter per speaker over all microphones, so extra ones suppress noise.

The variances are initialised from a rough separation. That also fixes the order of the outputs in every
frequency bin, so no permutation alignment is needed.

References
----------
R. Scheibler and N. Ono, "Independent vector analysis with more microphones than sources", IEEE WASPAA, 2019.
"""

from collections.abc import Iterator

import numpy as np

from icasep.acoustics.blocked_stft import BlockedWhitenedStft, to_bins_last
from icasep.acoustics.projection_back import ImageEstimate, project_outputs_back
from icasep.acoustics.recording import ArrayRecording
from icasep.acoustics.variance_models import (
    SPEECH_VARIANCE_FLOOR,
    compute_inverse_variances,
    compute_smoothing_half_width,
)
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft
from icasep.ica.optimize.iteration import Iterate, IterationRunner

# More are kept if the source count needs them.
MAX_DIMENSIONS = 8
ITERATION_COUNT = 2
SWEEPS_PER_ITERATION = 2
DIAGONAL_LOADING = 1e-5


def fit_overiva(
    recording: ArrayRecording, runner: IterationRunner, stft: Stft, initial_sources: Signal
) -> ImageEstimate:
    """Fit demixing filters, starting from `initial_sources` of shape (source_count, sample_count).

    The spectra dominate the memory use, so every other array is released as early as possible.
    """
    powers = compute_power(stft.compute_stft(initial_sources))
    del initial_sources
    max_dimensions = max(MAX_DIMENSIONS, recording.dimension_count)
    whitened = BlockedWhitenedStft(stft.compute_stft(recording.signal), max_dimensions)
    unmixing = np.repeat(
        np.eye(len(powers), whitened.dimension_count, dtype=np.complex64)[None], stft.bin_count, 0
    )
    iterates = iterate_overiva(whitened, powers, compute_smoothing_half_width(stft, recording.sample_rate))
    unmixing, status = recording.run_stage(
        runner, iterates, unmixing, f"frame {stft.frame_length}", ITERATION_COUNT
    )
    del iterates, powers
    filters = to_bins_last(unmixing @ whitened.whitening)
    mixing = to_bins_last(whitened.dewhitening @ _compute_mixing(unmixing))
    return project_outputs_back(recording, stft, whitened.unmix_in_place(unmixing), filters, mixing, status)


def iterate_overiva(
    whitened: BlockedWhitenedStft, powers: Array, half_width: int
) -> Iterator[Iterate[Array]]:
    """Alternate between the variances and the iterative projection w_n ∝ (V_n⁻¹ a_n)ᴴ.

    Parameters
    ----------
    whitened : BlockedWhitenedStft
    powers : ndarray of shape (source_count, bin_count, frame_count)
        The initial |y|², which is overwritten.
    half_width : int
        Of the smoothing of the variances, in frequency bins.

    Yields
    ------
    Iterate
        W, of shape (bin_count, source_count, dimension_count), with rows of unit norm.
    """
    loading = DIAGONAL_LOADING * np.eye(whitened.dimension_count, dtype=np.float32)
    previous = None
    while True:
        weights, cost = compute_inverse_variances(powers, half_width, SPEECH_VARIANCE_FLOOR)
        inverses = whitened.compute_weighted_covariances(weights)
        for covariance in inverses:
            covariance[:] = np.linalg.inv(covariance + loading)
        if previous is None:
            unmixing = np.stack([_estimate_principal_rows(inverse) for inverse in inverses], 1)
        else:
            unmixing = previous.copy()
        for _ in range(SWEEPS_PER_ITERATION):
            for n in range(len(inverses)):
                steering_vector = _compute_mixing(unmixing)[..., [n]]
                unmixing[:, n] = _normalize_vectors((inverses[n] @ steering_vector)[..., 0].conj())
        change = 1.0
        if previous is not None:
            change = float(np.abs(1 - compute_power(np.vecdot(previous, unmixing))).mean())
        yield Iterate(unmixing, change, float(cost.mean()))
        del inverses
        previous = unmixing
        for band in whitened.bands:
            powers[:, band] = compute_power(unmixing[band] @ whitened.spectra[band]).swapaxes(0, 1)


def _estimate_principal_rows(matrices: Array) -> Array:
    """Approximate the principal left eigenvector of each Hermitian matrix by a row of its eighth power."""
    for _ in range(3):
        matrices = matrices / np.einsum("fii->f", matrices).real[..., None, None]
        matrices = matrices @ matrices
    row_indices = np.einsum("fii->fi", matrices).real.argmax(1)
    return _normalize_vectors(matrices[np.arange(len(matrices)), row_indices])


def _compute_mixing(unmixing: Array) -> Array:
    """A = Wᴴ (W Wᴴ)⁻¹, the regression of white z on the outputs, as the orthogonal constraint requires."""
    adjoint = unmixing.conj().mT
    loading = DIAGONAL_LOADING * np.eye(unmixing.shape[1], dtype=np.float32)
    return np.asarray(adjoint @ np.linalg.inv(unmixing @ adjoint + loading))


def _normalize_vectors(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
