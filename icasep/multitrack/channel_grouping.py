"""Grouping of channels by their target source.

The crosstalk filters assume one distinct source per channel, and would split a source between channels that
share it or that have none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from icasep.dsp.arrays import Array, normalize_rows, split_segments
from icasep.dsp.blocks import read_all
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_sum
from icasep.dsp.stft import Stft
from icasep.dsp.subsampling import select_segments
from icasep.multitrack.levels import ChannelLevels
from icasep.multitrack.proximity import find_distant_channels


class GroupingThresholds(NamedTuple):
    min_target_range_db: float = 14
    """The range of level differences that indicates a distinct target, which gives twice its level advantage.
    Reverberation usually gives less."""
    max_residual: float = 0.2
    """The fraction of its power that a channel with no distinct target keeps after linear prediction."""
    max_residual_wide_range: float = 0.05
    """The same for two channels whose level difference has a wider range, from resonances or timbre."""
    max_exact_residual: float = 1e-4
    """The fraction of a mixdown's power that a weighted sum of the other channels leaves."""
    max_processed_residual: float = 0.03
    """The same after a compressor or a codec."""
    max_mixed_correlation: float = 0.5
    """Between the two main parts of a processed mixdown. The neighbours in an array have more."""


THRESHOLDS = GroupingThresholds()
PREDICTION_FRAME_COUNT = 80
# A channel is compared with this many of the nearest groups, and predicted from this many.
MAX_CANDIDATE_COUNT = 2
MAX_PREDICTOR_COUNT = 8
MIXDOWN_SEGMENT_COUNT = 128
MIXDOWN_SEGMENT_LENGTH = 256
MAX_MIXED_CHANNEL_COUNT = 64
DIAGONAL_LOADING = 1e-6
EPSILON = 1e-30


class ChannelGrouping(NamedTuple):
    """Channel indices by role. Silent channels are in no list."""

    groups: list[list[int]]
    """For each source, the channels whose target it is."""
    vacant_channels: list[int]
    """Channels that have only crosstalk."""
    mixdown_channels: list[int]
    """Channels that are weighted sums of others."""
    distant_channels: list[int]
    """Channels of `groups` that are not close to one source, and must not be changed."""


def group_channels(
    mixture: Signal, sample_rate: float, levels: ChannelLevels, stereo_pairs: Sequence[Sequence[int]]
) -> ChannelGrouping:
    """Assign each channel a role. `stereo_pairs` holds the two channel indices of each stereo file."""

    def has_same_target(channel: int, other_channel: int) -> bool:
        is_stereo_microphone = [other_channel, channel] in stereo_pairs and (
            levels.compute_difference_range_db(channel, [other_channel]) < THRESHOLDS.min_target_range_db
        )
        return is_stereo_microphone or _is_predictable(mixture, levels, channel, [other_channel])

    active_channels = np.flatnonzero(levels.power.any((1, 2))).tolist()
    mixdown_channels = _find_mixdown_channels(mixture, active_channels)
    groups: list[list[int]] = []
    for channel in sorted({*active_channels} - {*mixdown_channels}):
        nearest = levels.find_nearest(channel, [group[0] for group in groups], MAX_CANDIDATE_COUNT)
        if matches := [
            group for group in groups if group[0] in nearest and has_same_target(channel, group[0])
        ]:
            matches[0].append(channel)
        else:
            groups.append([channel])

    vacant_channels: list[int] = []
    while len(groups) > 2 and (index := _find_vacant_group(mixture, levels, groups)) is not None:
        vacant_channels += groups.pop(index)
    distant = find_distant_channels(mixture, sample_rate, levels, [group[0] for group in groups])
    distant_channels = [*group for group in groups if group[0] in distant]
    return ChannelGrouping(groups, vacant_channels, mixdown_channels, distant_channels)


def _find_vacant_group(mixture: Signal, levels: ChannelLevels, groups: list[list[int]]) -> int | None:
    """Return the index of the group whose relative level varies least, if the other groups predict it."""
    channels = [group[0] for group in groups]
    complements = [levels.find_nearest(channel, channels, MAX_PREDICTOR_COUNT) for channel in channels]
    ranges_db = list(map(levels.compute_difference_range_db, channels, complements, strict=True))
    index = int(np.nan_to_num(ranges_db, nan=np.inf).argmin())
    return index if _is_predictable(mixture, levels, channels[index], complements[index]) else None


def _is_predictable(mixture: Signal, levels: ChannelLevels, channel: int, predictors: list[int]) -> bool:
    """Test whether `channel` contains only filtered copies of the sources in the channels `predictors`.

    Levels alone are not enough: sustained instruments vary them no more than reverberation does.
    """
    channels = [channel, *predictors]
    power = levels.power[channels].sum(1)
    subset = select_channels(mixture, channels)
    if levels.compute_difference_range_db(channel, predictors) < THRESHOLDS.min_target_range_db:
        mean_amplitude = np.exp(np.log(power).mean(0) / 2)
        return _compute_residual(subset, levels.frame_length, [mean_amplitude]) < THRESHOLDS.max_residual
    # Two microphones can predict any two speakers, so the test below needs a single predictor.
    if len(predictors) > 1:
        return False
    # One filter must fit at both extremes of the level difference, or a brief speaker would be missed.
    power = power / power.mean(1, keepdims=True)
    difference = power[0] - power[1]
    residual = _compute_residual(subset, levels.frame_length, [difference, -difference])
    return residual < THRESHOLDS.max_residual_wide_range


def _compute_residual(mixture: Signal, hop_length: int, frame_scores: list[Array]) -> float:
    """Compute the fraction of channel 0's power that per-bin linear prediction from the others leaves.

    It is measured on one segment for each array of `frame_scores`, where that score is highest.
    """
    frame_count = PREDICTION_FRAME_COUNT // len(frame_scores)
    stft = Stft(2 * hop_length, hop_length, hop_length // 4)

    def compute_segment_stft(scores: Array) -> Array:
        center_frame = int(compute_moving_sum(scores, 0, frame_count).argmax())
        start = max(0, center_frame - frame_count // 2) * hop_length
        length = min(frame_count * hop_length, mixture.sample_count - start)
        return stft.compute_stft(SlicedSignal(mixture, start, length))

    spectra = np.concatenate([compute_segment_stft(scores) for scores in frame_scores], axis=2)
    x = spectra.swapaxes(0, 1).astype(complex)
    covariance = x @ x.conj().mT
    power = np.einsum("fii->fi", covariance).real
    loading = np.eye(mixture.channel_count) * (DIAGONAL_LOADING * power[:, None] + EPSILON)
    precision = np.linalg.inv(covariance + loading)
    # The prediction error of channel i is 1 / (C⁻¹)ᵢᵢ.
    residuals = (1 / np.einsum("fii->fi", precision).real).sum(0) / power.sum(0)
    # In a pair, the nearer microphone predicts the farther one better than the reverse.
    return float(residuals.min() if mixture.channel_count == 2 else residuals[0])


def _find_mixdown_channels(mixture: Signal, channels: list[int]) -> list[int]:
    """Find those of `channels` that are sums of others, even if they were then compressed or encoded."""
    if len(channels) < 3:
        return []
    subsample = select_segments(
        select_channels(mixture, channels), MIXDOWN_SEGMENT_COUNT, MIXDOWN_SEGMENT_LENGTH
    )
    segments = split_segments(read_all(subsample), MIXDOWN_SEGMENT_LENGTH)
    x = normalize_rows((segments - segments.mean(2, keepdims=True)).reshape(len(channels), -1) + EPSILON)
    correlations = x @ x.T

    def is_mixdown(row: int) -> bool:
        rows = np.flatnonzero(np.abs(correlations[row]) < 1 - THRESHOLDS.max_exact_residual)
        rows = rows[np.argsort(-correlations[row, rows])[:MAX_MIXED_CHANNEL_COUNT]]
        if len(rows) < 2:
            return False
        # A microphone is also the mixdown minus the other microphones, so weights must be non-negative.
        weights, residual_norm = nnls(x[rows].T, x[row])
        if residual_norm**2 < THRESHOLDS.max_exact_residual:
            return True
        first, second = np.argsort(-weights)[:2]
        actual, predicted = split_segments(np.array([x[row], weights @ x[rows]]), MIXDOWN_SEGMENT_LENGTH)
        # Each segment has its own gain, as behind a compressor.
        explained = (np.vecdot(actual, predicted) ** 2 / (np.vecdot(predicted, predicted) + EPSILON)).sum()
        return bool(
            1 - explained < THRESHOLDS.max_processed_residual
            and weights[second] ** 2 > THRESHOLDS.max_processed_residual
            and correlations[rows[first], rows[second]] < THRESHOLDS.max_mixed_correlation
        )

    # The prediction error of channel i is 1 / (C⁻¹)ᵢᵢ, which rules out most channels at little cost.
    residuals = 1 / np.diag(np.linalg.inv(correlations + DIAGONAL_LOADING * np.eye(len(x))))
    return [
        channel
        for row, channel in enumerate(channels)
        if residuals[row] < THRESHOLDS.max_residual and is_mixdown(row)
    ]
