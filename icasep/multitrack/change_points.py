"""Change-point detection in the crosstalk paths, by binary segmentation.

A path changes abruptly when a speaker or a microphone moves. No time-invariant filter fits both sides of such
a change. A change of gain alone is left to `gain_curves`.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft
from icasep.dsp.threads import map_parallel
from icasep.multitrack.levels import ChannelLevels


class ChangePointThresholds(NamedTuple):
    band_hz: tuple[int, int] = (100, 800)
    """Small head movements hardly change the paths in this band."""
    window_seconds: float = 120
    """The length that is searched at once."""
    min_segment_seconds: float = 6
    min_frame_count: int = 8
    """The frames in which a channel must be dominant, on each side of a change."""
    min_shape_change: float = 0.1
    """The fraction of a path's power that differs between the sides. A change of seat gives about 1."""
    variance_inflation: float = 5
    """Frames overlap and notes are sustained, so the scatter of the frames understates the sampling error."""
    neighbor_count: int = 3
    """The paths from a source to this many of the nearest channels are tested."""


THRESHOLDS = ChangePointThresholds()
FRAMES_PER_TASK = 8
WEIGHT_FLOOR = 1e-4
EPSILON = np.float32(1e-30)


def detect_change_points(
    mixture: Signal, levels: ChannelLevels, channels: list[int], sample_rate: float, start: int, stop: int
) -> list[int]:
    """Return the sample indices between `start` and `stop` at which a path between `channels` changes."""
    hop_length, is_dominant = levels.frame_length, levels.detect_dominance(channels)
    neighbors = [
        [channels.index(other) for other in levels.find_nearest(channel, channels, THRESHOLDS.neighbor_count)]
        for channel in channels
    ]
    subset = select_channels(mixture, channels)
    low_bin, high_bin = (round(edge_hz * 2 * hop_length / sample_rate) for edge_hz in THRESHOLDS.band_hz)
    stft = Stft(2 * hop_length, hop_length, high_bin)
    window_frames = round(THRESHOLDS.window_seconds * sample_rate / hop_length)
    min_segment_frames = round(THRESHOLDS.min_segment_seconds * sample_rate / hop_length)
    # STFT frame t spans frames t - 1 and t of `is_dominant`.
    is_dominant = is_dominant & np.roll(is_dominant, 1, axis=1)

    def compute_band_stft(frame_range: tuple[int, int]) -> Array:
        return stft.compute_stft(subset, *frame_range)[:, low_bin:]

    change_points = []
    window_start = start // hop_length + 2
    stop_frame = min(stop // hop_length - 1, is_dominant.shape[1])
    while stop_frame - window_start > 2 * min_segment_frames:
        window_stop = min(window_start + window_frames, stop_frame)
        frame_ranges = list(pairwise([*range(window_start, window_stop, FRAMES_PER_TASK), window_stop]))
        spectra = np.concatenate(map_parallel(compute_band_stft, frame_ranges), axis=2)
        splits = _find_splits(
            spectra, is_dominant[:, window_start:window_stop], neighbors, min_segment_frames
        )
        change_frames = [window_start + split for split in splits]
        change_points += [frame * hop_length for frame in change_frames]
        if window_stop == stop_frame:
            break
        # Windows overlap by a sixth, but never across a change.
        window_start = max([window_stop - window_frames // 6, *change_frames])
    return change_points


def _find_splits(
    spectra: Array, is_dominant: Array, neighbors: list[list[int]], min_segment_frames: int
) -> list[int]:
    """Split at the most likely frame if the change there is large enough, and recurse on both sides."""
    frame_count = spectra.shape[2]
    if frame_count <= 2 * min_segment_frames:
        return []
    statistic, largest_change = np.zeros(frame_count), np.zeros(frame_count)
    for channel, is_selected in enumerate(is_dominant):
        selected_count = int(is_selected.sum())
        if selected_count < 2 * THRESHOLDS.min_frame_count:
            continue
        count_before = np.cumsum(is_selected) - is_selected
        count_after = selected_count - count_before
        changes = _compute_path_changes(spectra[[channel, *neighbors[channel]]][..., is_selected])[
            :, count_before
        ]
        statistic += changes.sum(0) * count_before * count_after / selected_count
        has_enough_frames = np.minimum(count_before, count_after) >= THRESHOLDS.min_frame_count
        largest_change = np.maximum(largest_change, changes.max(0) * has_enough_frames)

    split = min_segment_frames + int(statistic[min_segment_frames:-min_segment_frames].argmax())
    if largest_change[split] < THRESHOLDS.min_shape_change:
        return []
    earlier_splits = _find_splits(spectra[..., :split], is_dominant[:, :split], neighbors, min_segment_frames)
    later_splits = _find_splits(spectra[..., split:], is_dominant[:, split:], neighbors, min_segment_frames)
    return [*earlier_splits, split, *(split + offset for offset in later_splits)]


def _compute_path_changes(spectra: Array) -> Array:
    """Compare the relative transfer functions (RTFs) from the first channel on both sides of every split.

    Parameters
    ----------
    spectra : ndarray of shape (channel_count, bin_count, frame_count)
        The frames in which the first channel is dominant.

    Returns
    -------
    ndarray of shape (channel_count - 1, frame_count + 1)
        For each other channel and split, the change as a fraction of the path's power.
    """
    power, other_spectra = compute_power(spectra[0]), spectra[1:]
    weights = 1 / (power + power.mean(1, keepdims=True) + EPSILON)
    # Equal levels in every frame remove the channels' gains, and limit the influence of other sources.
    relative_power = (compute_power(other_spectra) * weights).sum(1) / ((power * weights).sum(0) + EPSILON)
    cross_terms = other_spectra * spectra[0].conj() * weights / np.sqrt(relative_power + EPSILON)[:, None]
    auto_terms = power * weights
    squared_errors = compute_power(
        cross_terms
        - auto_terms * cross_terms.sum(2, keepdims=True) / (auto_terms.sum(1, keepdims=True) + EPSILON)
    )

    # The weighted least-squares RTF on each side, and the sampling variance of their difference.
    auto_before, auto_after = (total + WEIGHT_FLOOR for total in _sum_both_sides(auto_terms))
    cross_before, cross_after = _sum_both_sides(cross_terms)
    error_before, error_after = _sum_both_sides(squared_errors)
    rtf_before, rtf_after = cross_before / auto_before, cross_after / auto_after
    del cross_before, cross_after
    variance = error_before / auto_before**2 + error_after / auto_after**2

    # A bin has weight only if it is excited on both sides.
    bin_weights = auto_before * auto_after / (auto_before + auto_after)
    inflation = THRESHOLDS.variance_inflation
    excess = (bin_weights * (compute_power(rtf_before - rtf_after) - inflation * variance)).sum(1)
    rtf_power = (bin_weights * (compute_power(rtf_before) + compute_power(rtf_after))).sum(1)
    changes: Array = excess.clip(0) / (rtf_power + EPSILON)
    return changes


def _sum_both_sides(values: Array) -> tuple[Array, Array]:
    """Return the sums before and after every split of the last axis, including its two ends."""
    sums_before = np.cumsum(np.insert(values, 0, 0, axis=-1), axis=-1)
    return sums_before, sums_before[..., -1:] - sums_before
