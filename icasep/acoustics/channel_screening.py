"""Finding the channels of a microphone array that are not working microphones.

The microphones of an array have nearly the same level at every moment. A channel that departs from that level
is faulty, processed, a playback loopback, or a microphone elsewhere in the room. Its coherence with the array
distinguishes the last, which is kept.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.acoustics.frame_lengths import MAX_ACOUSTIC_RATE_HZ
from icasep.acoustics.recording import MIN_SAMPLE_RATE_HZ
from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.blocks import read_all
from icasep.dsp.masking import select_intervals
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import compute_windowed_spectra, round_to_power_of_two
from icasep.dsp.subsampling import select_segments
from icasep.ica.data import DEFAULT_AUDIO_RATE_HZ, PreprocessedData, whiten_all_dimensions
from icasep.ica.scan.data_scan import USER_CAUSES

# With fewer, no majority shows which channel departs.
MIN_ARRAY_SIZE = 3
LEVEL_FRAME_SECONDS = 0.016
# A frame this many times as long spans the latency of a device's processing or playback.
LATENCY_FRAME_FACTOR = 8
GAIN_HALF_WIDTH_FRAMES = 16
MIN_SECONDS = 2
# Coherence is measured in this many consecutive parts of the recording, and in and outside the outliers.
PART_COUNT = 4
SEGMENT_COUNT = 64
MAX_VALUES = 1 << 22
MAX_COHERENCE_FRAMES = 128
# Coherence is averaged over the frequencies below this.
MAX_COHERENCE_HZ = 4000
# A frame this far under the channel's mean power is digital silence.
SILENCE_DB = -70


class ScreeningThresholds(NamedTuple):
    """A channel's deviation is its level less the median channel's, and less its usual offset from that."""

    max_array_deviation_db: float = 2.5
    """The mean absolute deviation of the median channel. Close microphones exceed it."""
    min_departure_db: float = 1.2
    """A channel departs from the array if its mean absolute deviation exceeds this, and twice the median."""
    min_outlier_deviation_db: float = 10
    """A frame with a larger deviation is an outlier."""
    min_error_fraction: float = 0.01
    """The wrong energy in outliers, over the channel's. A smaller fault costs less than a microphone."""
    min_coherence: float = 0.15
    """With less, channels share no sound."""
    max_fault_coherence_ratio: float = 0.25
    """A faulty channel's relative coherence in its worst frames, over that in its best."""
    max_gain_correlation: float = -0.3
    """Of a gain-controlled channel's deviation with the array's level."""
    max_processed_deviation_db: float = 4.5
    """The mean absolute deviation of a gain-controlled channel. A close microphone's is larger."""
    min_processed_coherence: float = 0.8
    """The relative coherence of a channel that is computed from the array."""


SCREENING_THRESHOLDS = ScreeningThresholds()


def exclude_inconsistent_channels(data: PreprocessedData) -> PreprocessedData | None:
    """Exclude the channels that `find_inconsistent_channels` finds. Return None if there are none."""
    scan = data.raw_scan
    indices = np.flatnonzero(np.diag(scan.covariance))
    selection = np.eye(len(scan.mean))[indices] / np.sqrt(np.diag(scan.covariance))[indices, None]
    channels = select_intervals(
        LinearTransformSignal(scan.repaired_signal, selection, scan.mean),
        ~scan.get_exclusions(*USER_CAUSES),
    )
    sample_rate = np.clip(data.sample_rate or DEFAULT_AUDIO_RATE_HZ, MIN_SAMPLE_RATE_HZ, MAX_ACOUSTIC_RATE_HZ)
    is_excluded = np.zeros(len(scan.mean), bool)
    is_excluded[indices] = find_inconsistent_channels(channels, float(sample_rate))
    if not is_excluded.any():
        return None
    screened = replace(
        data,
        scan=data.scan.exclude_channels("inconsistent", is_excluded),
        raw_scan=scan.exclude_channels("inconsistent", is_excluded),
    )
    return whiten_all_dimensions(screened)


def find_inconsistent_channels(channels: Signal, sample_rate: float) -> Array:
    """Return the mask, of shape (channel_count,), of the faulty, processed and loopback channels."""
    thresholds, channel_count = SCREENING_THRESHOLDS, channels.channel_count
    is_inconsistent = np.zeros(channel_count, bool)
    if channel_count < MIN_ARRAY_SIZE or channels.sample_count < MIN_SECONDS * sample_rate:
        return is_inconsistent
    frame_length = round_to_power_of_two(LEVEL_FRAME_SECONDS * sample_rate)
    segment_length = max(MAX_VALUES // (channel_count * SEGMENT_COUNT * frame_length), 1) * frame_length
    x = read_all(select_segments(channels, SEGMENT_COUNT, segment_length), np.float32)
    deviation_db, array_db = _compute_level_deviations(_split_frames(x, frame_length))
    mean_deviation_db = np.abs(deviation_db).mean(1)
    median_deviation_db = float(np.median(mean_deviation_db))
    if median_deviation_db > thresholds.max_array_deviation_db:
        return is_inconsistent

    is_outlier = np.abs(deviation_db) > thresholds.min_outlier_deviation_db
    array_power = 10 ** (array_db / 10)
    errors = (np.abs(10 ** (deviation_db / 10) - 1) * is_outlier) @ array_power / array_power.sum()
    has_errors = errors > thresholds.min_error_fraction + 2 * np.median(errors)
    has_departed = mean_deviation_db > max(thresholds.min_departure_db, 2 * median_deviation_db)
    array_indices = np.flatnonzero(~has_errors & ~has_departed)
    if 2 * len(array_indices) <= channel_count:
        return is_inconsistent

    part_indices = np.arange(len(array_db)) * PART_COUNT // len(array_db)
    for index in np.flatnonzero(has_errors | has_departed).tolist():
        selections = [(part_indices == part) & ~is_outlier[index] for part in range(PART_COUNT)]
        if has_errors[index]:
            selections += [is_outlier[index], ~is_outlier[index]]
        rows = x[np.r_[array_indices, index]]
        measured = [_compute_relative_coherence(rows, sample_rate, selection) for selection in selections]
        coherences = [coherence for coherence in measured if coherence is not None]
        # A channel that is never coherent holds a source that the array does not record.
        if max(coherences, default=0) < thresholds.min_coherence:
            continue
        is_faulty = min(coherences) < thresholds.max_fault_coherence_ratio * max(coherences)
        # Gain control lowers the loud frames, whereas a close microphone raises those of its speaker.
        is_processed = (
            has_departed[index]
            and mean_deviation_db[index] < thresholds.max_processed_deviation_db
            and _correlate_gain_with_level(deviation_db[index], array_db) < thresholds.max_gain_correlation
            and np.median(coherences) > thresholds.min_processed_coherence
        )
        is_inconsistent[index] = is_faulty or is_processed
    return is_inconsistent


def _split_frames(x: Array, frame_length: int) -> Array:
    return x[:, : x.shape[1] // frame_length * frame_length].reshape(len(x), -1, frame_length)


def _compute_level_deviations(frames: Array) -> tuple[Array, Array]:
    """Return each channel's deviation in dB, of shape (channel_count, frame_count), and the array's level."""
    # The first difference removes offsets and rumble, which differ between microphones.
    differences = np.diff(frames)
    power = np.vecdot(differences, differences).astype(float)
    level_db = to_decibels(power / power.mean(1, keepdims=True) + 10 ** (SILENCE_DB / 10 - 1))
    is_audible = level_db > SILENCE_DB
    for _ in range(2):
        deviation_db = level_db - np.median(level_db, 0)
        offset_db = np.ma.median(np.ma.array(deviation_db, mask=~is_audible), 1).filled(0)
        level_db -= offset_db[:, None]
    array_db = np.median(level_db, 0)
    return (level_db - array_db) * (2 * is_audible.sum(0) > len(frames)), array_db


def _correlate_gain_with_level(deviation_db: Array, array_db: Array) -> float:
    """Correlate a channel's gain over the array with the array's level, at the pace of gain control."""
    power = 10 ** (np.array([array_db + deviation_db, array_db]) / 10)
    channel_db, smoothed_db = to_decibels(compute_moving_average(power, GAIN_HALF_WIDTH_FRAMES, (-1,)))
    return float(np.corrcoef(channel_db - smoothed_db, smoothed_db)[0, 1])


def _compute_relative_coherence(x: Array, sample_rate: float, is_selected: Array) -> float | None:
    """Compute the last channel's coherence with the array, over that of a microphone of the array.

    `is_selected` has one value per level frame. The result is the higher of two frame lengths, and is None if
    the array is incoherent in those frames, as in a pause.
    """
    ratios = []
    for frame_factor in (1, LATENCY_FRAME_FACTOR):
        indices = np.flatnonzero(_split_frames(is_selected[None], frame_factor)[0].mean(1) > 0.8)
        if len(indices) < 2 * len(x):
            continue
        frame_length = frame_factor * round_to_power_of_two(LEVEL_FRAME_SECONDS * sample_rate)
        frames = _split_frames(x, frame_length)[:, indices[:: len(indices) // MAX_COHERENCE_FRAMES + 1]]
        array_coherence = _compute_multiple_coherence(frames[:-1], sample_rate)
        if array_coherence > SCREENING_THRESHOLDS.min_coherence:
            ratios.append(_compute_multiple_coherence(frames, sample_rate) / array_coherence)
    return max(ratios, default=None)


def _compute_multiple_coherence(frames: Array, sample_rate: float) -> float:
    """Compute the fraction of the last channel that the others predict, averaged over the frequency bins.

    `frames` has shape (channel_count, frame_count, frame_length). Each is scaled to unit norm, which removes
    a varying gain. The result is corrected for chance.
    """
    channel_count, frame_count, frame_length = frames.shape
    spectra = compute_windowed_spectra(frames)[..., 2 : round(MAX_COHERENCE_HZ * frame_length / sample_rate)]
    spectra /= np.linalg.norm(spectra, axis=2, keepdims=True) + np.float32(1e-20)
    # Equal weights for the frames of a bin keep the chance level at that of Gaussian noise.
    spectra /= np.linalg.norm(spectra, axis=0) + np.float32(1e-20)
    z = spectra.transpose(2, 0, 1).astype(complex)
    covariance = z @ z.conj().mT + 1e-6 * np.eye(channel_count)
    unexplained = 1 / (np.linalg.inv(covariance)[:, -1, -1] * covariance[:, -1, -1]).real
    return float(1 - unexplained.mean() * frame_count / (frame_count - channel_count + 1))
