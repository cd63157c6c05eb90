"""The full-rank spatial covariance model, for more speakers than microphones.

No linear filter separates them, but one speaker dominates each time-frequency bin. Source n is Gaussian there
with covariance v(f, t) R_n(f), where R_n has full rank to allow for reverberation. With v unconstrained this
is a cACGMM in each frequency bin, which expectation-maximisation (EM) fits.

References
----------
N. Q. K. Duong, E. Vincent and R. Gribonval, "Under-determined reverberant audio source separation using a
full-rank spatial covariance model", IEEE Trans. Audio, Speech, and Language Processing 18(7), 2010.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from icasep.acoustics.cacgmm import compute_binwise_likelihoods, compute_local_prior
from icasep.acoustics.permutation_alignment.activity import estimate_permutations
from icasep.acoustics.permutation_alignment.permutations import apply_permutations
from icasep.acoustics.projection_back import (
    compute_channel_gains,
    compute_relative_responses,
    select_reference_microphones,
)
from icasep.acoustics.recording import ArrayRecording
from icasep.acoustics.sir_estimation import estimate_underdetermined_sir
from icasep.acoustics.transforms.spatial_wiener import SpatialWienerTransform
from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power, multiply_batched, transpose_conjugate
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft
from icasep.errors import WarningRecord
from icasep.ica.optimize.iteration import Iterate, IterationRunner, OptimizeResult
from icasep.ica.result import MethodResult

# Added to each R_n of unit trace, so that no source collapses onto a few time-frequency bins.
DIAGONAL_LOADING = 1e-4
MIXTURE_WEIGHT_FLOOR = np.float32(0.02)
# EM iterations with independent frequency bins, and with coupled ones before each permutation alignment.
INDEPENDENT_ITERATIONS = 15
COUPLED_ITERATIONS = 6
ALIGNMENT_ROUNDS = 2
# Bounds the memory of a fit.
MAX_POSTERIOR_VALUES = 1 << 23


class EmState(NamedTuple):
    """Both arrays have shape (source_count, bin_count, frame_count)."""

    posteriors: Array
    """The probability that the source dominates the time-frequency bin."""
    variances: Array
    """Its variance v if it does."""


def fit_underdetermined(
    recording: ArrayRecording, runner: IterationRunner, stft: Stft, initial_sources: Signal | None
) -> MethodResult:
    """Fit the spatial covariances, from a rough separation `initial_sources` or from random posteriors."""
    source_count = recording.source_count
    max_frame_count = MAX_POSTERIOR_VALUES // (source_count * stft.bin_count)
    whitened = WhitenedStft(
        stft.compute_subsampled_stft(recording.signal, max_frame_count), recording.dimension_count
    )
    power = whitened.outer_products[:, : whitened.dimension_count].mean(1) + np.float32(1e-9)
    state, status = _run_em(
        recording,
        runner,
        whitened,
        power,
        compute_power(stft.compute_subsampled_stft(initial_sources, max_frame_count))
        if initial_sources
        else None,
    )

    covariances = _estimate_spatial_covariances(whitened, state)
    source_powers = np.vecdot(state.posteriors, state.variances)
    # Of each source's image at the microphones with z, and with itself.
    cross_covariances = np.array([multiply_batched(whitened.dewhitening, matrix) for matrix in covariances])
    image_covariances = np.array(
        [multiply_batched(matrix, transpose_conjugate(whitened.dewhitening)) for matrix in cross_covariances]
    )
    image_powers = np.einsum("nmmf,nf->mn", image_covariances.real, source_powers)
    reference_indices = select_reference_microphones(image_powers, image_powers.sum(1))
    source_indices = np.arange(source_count)
    reference_powers = image_covariances[source_indices, reference_indices, reference_indices]
    responses = compute_relative_responses(
        image_covariances[source_indices, :, reference_indices].swapaxes(0, 1), reference_powers
    )
    transform = SpatialWienerTransform(
        **recording.build_transform_fields(stft, responses),
        whitening=whitened.whitening.astype(np.complex64),
        spatial_covariances=covariances,
        reference_covariances=cross_covariances[source_indices, reference_indices].astype(np.complex64),
    )
    warning = WarningRecord(
        "fewer_microphones",
        f"With {source_count} sources and {recording.dimension_count} microphones, each output has residual "
        "crosstalk from the others. One microphone per source would separate them far better.",
    )
    return MethodResult(
        np.eye(source_count),
        status,
        transform,
        mixing=compute_channel_gains(recording, responses, reference_powers.real * source_powers),
        sir_db=estimate_underdetermined_sir(
            state.posteriors, power * whitened.bin_power.astype(np.float32)[:, None]
        ),
        warnings=[warning],
        details=recording.build_details(stft, reference_indices),
    )


def _run_em(
    recording: ArrayRecording,
    runner: IterationRunner,
    whitened: WhitenedStft,
    power: Array,
    initial_powers: Array | None,
) -> OptimizeResult[EmState]:
    """Alternate between EM and permutation alignment."""

    def create_state(weights: Array) -> EmState:
        return EmState(*np.broadcast_arrays(weights / weights.sum(0), power))

    def align_state(state: EmState, *, global_search: bool) -> EmState:
        permutations = estimate_permutations(
            state.posteriors * power, whitened.bin_power, global_search=global_search
        )
        return EmState(*(apply_permutations(values, permutations) for values in state))

    def run_stage(
        state: EmState, stage: str, iteration_count: int, *, is_coupled: bool
    ) -> OptimizeResult[EmState]:
        iterates = _iterate_em(whitened, state, is_coupled=is_coupled)
        return recording.run_stage(runner, iterates, state, stage, iteration_count)

    if initial_powers is not None:
        state = create_state(initial_powers + np.float32(1e-20))
    else:
        state = create_state(
            runner.rng.random((recording.source_count, 1, whitened.frame_count), np.float32) ** 4
        )
        state = run_stage(state, "cluster", INDEPENDENT_ITERATIONS, is_coupled=False).state
        state = align_state(state, global_search=True)
    for _ in range(ALIGNMENT_ROUNDS):
        state = run_stage(state, "link", COUPLED_ITERATIONS, is_coupled=True).state
        state = align_state(state, global_search=False)
    return run_stage(state, "settle", COUPLED_ITERATIONS // 2, is_coupled=True)


def _iterate_em(whitened: WhitenedStft, state: EmState, *, is_coupled: bool) -> Iterator[Iterate[EmState]]:
    """Yield EM iterates. If `is_coupled`, the prior comes from the adjacent bins and the whole frame."""
    while True:
        previous = state.posteriors
        variances, posteriors, min_cost = compute_binwise_likelihoods(
            _estimate_spatial_covariances(whitened, state), whitened.outer_products
        )
        if is_coupled:
            posteriors *= compute_local_prior(previous)
        else:
            posteriors *= previous.mean(2, keepdims=True) + MIXTURE_WEIGHT_FLOOR
        evidence = posteriors.sum(0)
        posteriors /= evidence
        state = EmState(posteriors, variances)
        change = float(np.mean((posteriors - previous) ** 2))
        yield Iterate(state, change, float(np.mean(min_cost - np.log(evidence))))


def _estimate_spatial_covariances(whitened: WhitenedStft, state: EmState) -> Array:
    """The M-step: R_n ∝ Σ_t γ_n z zᴴ / v_n for the posteriors γ, scaled to unit trace."""
    covariances = whitened.compute_weighted_covariances(state.posteriors / state.variances)
    covariances /= np.trace(covariances, axis1=1, axis2=2).real[:, None, None]
    return covariances + DIAGONAL_LOADING * np.eye(whitened.dimension_count)[..., None]
