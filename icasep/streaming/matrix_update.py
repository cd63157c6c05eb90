"""Conversion of a linear candidate fit to a stream's next separator."""

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows, split_segments
from icasep.dsp.signal import InMemorySignal
from icasep.ica.source_models.adaptive_likelihood import AdaptiveLikelihood
from icasep.ica.source_models.likelihood import SourceLikelihood, SourceModelSet
from icasep.ica.source_models.model_selection import FRAME_LENGTHS, select_frame_length
from icasep.streaming.candidate import THRESHOLDS, CandidateFit
from icasep.streaming.instantaneous import MatrixSeparator, Passthrough
from icasep.streaming.kalman_tracker import KalmanTracker, detrend_blocks
from icasep.streaming.matching import compute_outputs
from icasep.streaming.schedule import MIN_FIT_BLOCK_COUNT
from icasep.streaming.subband_filters import SubbandFilterSeparator

MAX_COMPARED_BLOCK_COUNT = 16
# For the source models.
MAX_MODELED_VALUE_COUNT = 1 << 19
MIN_FRAMES_PER_BLOCK = 8
MIN_VARIANCE_FLOOR = 1e-5


def propose_matrix(candidate: CandidateFit) -> KalmanTracker | MatrixSeparator | None:
    """Return the candidate as a tracker or a fixed matrix, or None if it is no improvement."""
    model, block_length = candidate.fit.model, candidate.schedule.block_length
    output_indices, correlations = candidate.output_match
    max_source_std = (candidate.sources.std(1) * np.abs(model.mixing).max(0)).max()
    if max_source_std > THRESHOLDS.max_amplification * np.nanstd(candidate.mixture, 1).max():
        return None

    separator = MatrixSeparator(model.unmixing, model.mean)
    source_blocks = split_segments(
        detrend_blocks(compute_outputs(separator, candidate.mixture), block_length), block_length
    )
    rms = _compute_robust_rms(source_blocks)[:, None]
    source_blocks /= rms[..., None]
    mixing = model.mixing * rms.T
    source_models = _fit_source_models(source_blocks, candidate.fit.method_result.details.get("floor", 0))

    if isinstance(candidate.current_separator, SubbandFilterSeparator):
        sir_db = candidate.assessment.sir_db
        is_improvement = candidate.is_separated and candidate.has_sir_gain(sir_db, THRESHOLDS.min_gain_db)
    else:
        is_improvement = _has_likelihood_gain(candidate, source_blocks, source_models, mixing)
    if not is_improvement:
        return None

    assignment = np.eye(candidate.output_count)[:, output_indices] * np.copysign(1, correlations)
    tracker = KalmanTracker(model.unmixing / rms, mixing, model.mean, source_models, assignment)
    # A tracker would follow the momentary correlations of dependent sources, and one block holds too little
    # of a slow source to keep it out of the others.
    if candidate.assessment.has_dependent_sources or rms.min() < THRESHOLDS.min_tracked_rms:
        return tracker.build_separator()
    return tracker


def _compute_robust_rms(source_blocks: Array) -> Array:
    """Compute each source's RMS, with each block's power limited to ten times the 90th percentile.

    Here and below, `source_blocks` has shape (source_count, block_count, block_length).
    """
    power = np.vecdot(source_blocks, source_blocks) / source_blocks.shape[2]
    max_power = 10 * np.quantile(power, 0.9, axis=1, keepdims=True, method="lower") + 1e-4
    return np.asarray(np.sqrt(np.minimum(power, max_power).mean(1) + 1e-12))


def _fit_source_models(source_blocks: Array, variance_floor: float) -> SourceModelSet:
    source_count, _, block_length = source_blocks.shape
    stride = -(-source_blocks.size // MAX_MODELED_VALUE_COUNT)
    subsample = InMemorySignal(source_blocks[:, ::stride].reshape(source_count, -1))
    identity = np.eye(source_count)
    max_length = max(length for length in FRAME_LENGTHS if MIN_FRAMES_PER_BLOCK * length <= block_length)
    frame_length = min(select_frame_length(subsample, identity) or max_length, max_length)
    variance_floor = max(variance_floor, MIN_VARIANCE_FLOOR)
    return AdaptiveLikelihood(subsample, identity, "any", frame_length, variance_floor).model_set


def _has_likelihood_gain(
    candidate: CandidateFit, source_blocks: Array, source_models: SourceModelSet, mixing: Array
) -> bool:
    """Compare with the current matrix on the latest blocks, where a moving mixture has outdated the fit."""
    source_count, block_count, _ = source_blocks.shape
    channel_count, sample_count = candidate.mixture.shape
    output_indices, correlations = candidate.output_match
    current = candidate.current_separator

    compared_count = min(max(block_count // 4, MIN_FIT_BLOCK_COUNT), MAX_COMPARED_BLOCK_COUNT)
    latest_sources = InMemorySignal(source_blocks[:, -compared_count:].reshape(source_count, -1))
    likelihood = SourceLikelihood(latest_sources, source_models)
    current_unmixing = current.unmixing if isinstance(current, MatrixSeparator) else np.eye(channel_count)
    signs = np.copysign(1, correlations)[:, None]
    relative_unmixing = normalize_rows(current_unmixing[output_indices] @ mixing * signs + 1e-30)
    current_loss = likelihood.evaluate(relative_unmixing).loss
    gain_nats = (current_loss - likelihood.evaluate(np.eye(source_count)).loss) / source_count

    # The candidate was fitted to these samples, which biases the gain. Leaving passthrough requires more.
    bias_nats = source_count / sample_count * (2 if isinstance(current, Passthrough) else 0.5)
    is_certain = candidate.is_separated and not candidate.is_recent_window
    return bool(gain_nats > bias_nats + (0 if is_certain else THRESHOLDS.min_gain_nats))
