"""Speech activity detection on separated signals, from their power in short frames."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array, replace_nonfinite, split_segments
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.blocks import BLOCK_VALUES, map_blocks
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import compute_windowed_spectra

FRAME_SECONDS = 0.02
# This band excludes hum, rumble and most hiss.
MIN_FREQUENCY_HZ = 150
MAX_FREQUENCY_HZ = 4000


class ActivityThresholds(NamedTuple):
    """Ratios are of powers."""

    noise_window_seconds: float = 4
    """A level that is sustained for this long is noise."""
    min_noise_ratio: float = 3
    """Of an active frame, over the noise floor."""
    min_level_ratio: float = 0.02
    """Of an active frame, over the speaker's typical level."""
    min_input_ratio: float = 0.03
    """Of an active frame, over the input from which it was separated. Less is residual crosstalk."""
    peak_factor: float = 10
    """A segment needs a frame that exceeds all three limits by this factor."""
    max_pause_seconds: float = 0.5
    min_segment_seconds: float = 0.1


THRESHOLDS = ActivityThresholds()


def get_frame_length(sample_rate: float) -> int:
    return max(round(FRAME_SECONDS * sample_rate), 1)


def measure_speech_power(signal: Signal, sample_rate: float) -> Array:
    """Measure the power in the speech band, of shape (channel_count, frame_count). Gaps count as silence."""
    frame_length = get_frame_length(sample_rate)
    if signal.sample_count < frame_length:
        return np.zeros((signal.channel_count, 0))
    band = slice(round(MIN_FREQUENCY_HZ * FRAME_SECONDS), round(MAX_FREQUENCY_HZ * FRAME_SECONDS))

    def measure_block(block: Array) -> Array:
        frames = split_segments(replace_nonfinite(block), frame_length)
        spectra = compute_windowed_spectra(frames - frames.mean(2, keepdims=True))
        power: Array = compute_power(spectra[..., band]).sum(2, dtype=float)
        return power

    frames_per_block = max(BLOCK_VALUES // (signal.channel_count * frame_length), 1)
    return np.hstack(list(map_blocks(signal, measure_block, frames_per_block * frame_length)))


def detect_activity(power: Array, input_power: Array, frame_seconds: float) -> IntervalSet:
    """Find the frames in which one speaker is active.

    Parameters
    ----------
    power : ndarray of shape (frame_count,)
        Of the speaker's separated signal.
    input_power : ndarray of shape (frame_count,)
        Of all speakers together, at the same microphone and scale.
    frame_seconds : float
    """
    thresholds, frame_count = THRESHOLDS, len(power)
    if not (power.any() and input_power.any()):
        return IntervalSet(frame_count)
    power, input_power = compute_moving_average(np.array([power, input_power]), 1, (-1,))
    noise_floor = _estimate_noise_floor(power, round(thresholds.noise_window_seconds / frame_seconds / 2))
    limit = np.maximum(thresholds.min_noise_ratio * noise_floor, thresholds.min_input_ratio * input_power)
    if not (peaks := power[power > thresholds.peak_factor * limit]).size:
        return IntervalSet(frame_count)
    # The output of an absent speaker has no level of its own.
    level = max(_estimate_level(peaks), thresholds.min_input_ratio * _estimate_level(input_power))
    limit = np.maximum(limit, thresholds.min_level_ratio * level)

    candidates = IntervalSet.from_indices(frame_count, np.flatnonzero(power > limit))
    candidates = candidates.fill_gaps(round(thresholds.max_pause_seconds / frame_seconds))
    peak_counts = np.r_[0, np.cumsum(power > thresholds.peak_factor * limit)]
    has_peak = peak_counts[candidates.stops] > peak_counts[candidates.starts]
    segments = IntervalSet(frame_count, candidates.ranges[has_peak])
    return segments.drop_shorter_than(round(thresholds.min_segment_seconds / frame_seconds))


def find_active_segments(power: Array, input_power: Array, sample_rate: float) -> list[list[float]]:
    """Run `detect_activity` on rows of `measure_speech_power`, and return [start, end] in seconds."""
    frame_seconds = get_frame_length(sample_rate) / sample_rate
    seconds = detect_activity(power, input_power, frame_seconds).ranges * frame_seconds
    segments: list[list[float]] = seconds.round(3).tolist()
    return segments


def _estimate_level(power: Array) -> float:
    """Compute the median weighted by amplitude, which neither long pauses nor a few transients determine."""
    return float(np.quantile(power, 0.5, weights=np.sqrt(power), method="inverted_cdf"))


def _estimate_noise_floor(power: Array, half_width: int) -> Array:
    """Compute the morphological opening, which removes narrow peaks and follows steps of the noise level."""
    half_width = min(max(half_width, 1), len(power))
    width = 2 * half_width + 1
    minima = sliding_window_view(np.pad(power, 2 * half_width, "symmetric"), width).min(1)
    noise_floor: Array = sliding_window_view(minima, width).max(1)
    return noise_floor
