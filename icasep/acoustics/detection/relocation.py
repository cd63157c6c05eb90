"""Detection of a speaker who changes position, and so continues in another separated source."""

from itertools import permutations
from math import comb
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.blocks import map_blocks
from icasep.dsp.signal import Signal

SEGMENT_SECONDS = 0.5
# The pitch is estimated in about this many segments.
MAX_PITCH_SEGMENTS = 64
PITCH_FRAMES_PER_SEGMENT = 8


class RelocationThresholds(NamedTuple):
    min_turn_segments: int = 2
    """A turn is this many consecutive segments that one source dominates."""
    min_power_fraction: float = 0.8
    """The dominant source's fraction of the segment's power."""
    min_relative_power: float = 0.1
    """The dominant source's power over its mean."""
    significance_level: float = 0.2
    """For the order of the turns, over all pairs. It is lenient because pitch then excludes many pairs."""
    min_pitch_hz: float = 70
    max_pitch_hz: float = 350
    max_pitch_ratio: float = 1.4
    """Between two sources that are the same speaker."""
    min_voiced_autocorrelation: float = 0.5


RELOCATION_THRESHOLDS = RelocationThresholds()


class SpeakerRelocation(NamedTuple):
    old_source_index: int
    new_source_index: int
    old_end_seconds: float
    new_start_seconds: float


def detect_relocations(sources: Signal, sample_rate: float) -> list[SpeakerRelocation]:
    """Find pairs of sources with similar pitch, of which one has all its turns before the other's first."""
    thresholds = RELOCATION_THRESHOLDS
    segment_length = max(round(SEGMENT_SECONDS * sample_rate), 1)
    segments, speakers = _find_turn_segments(sources, segment_length)
    turn_speakers = speakers[np.diff(speakers, prepend=-1) != 0]
    turn_counts = np.bincount(turn_speakers, minlength=sources.channel_count).tolist()
    pairs = list(permutations(range(sources.channel_count), 2))
    relocations = []
    for old_index, new_index in pairs:
        # Turns in random order would fall into this one with probability 1 / ordering_count.
        ordering_count = comb(turn_counts[old_index] + turn_counts[new_index], turn_counts[new_index])
        if ordering_count * thresholds.significance_level <= len(pairs):
            continue
        old_segments, new_segments = segments[speakers == old_index], segments[speakers == new_index]
        old_end, new_start = old_segments[-1] + 1, new_segments[0] + 1 - thresholds.min_turn_segments
        if old_end > new_start:
            continue
        old_log_pitch = _estimate_log_pitch(sources, old_index, old_segments * segment_length, sample_rate)
        new_log_pitch = _estimate_log_pitch(sources, new_index, new_segments * segment_length, sample_rate)
        # An unknown pitch (NaN) does not exclude the pair.
        if abs(old_log_pitch - new_log_pitch) > np.log(thresholds.max_pitch_ratio):
            continue
        seconds = (index * segment_length / sample_rate for index in (old_end, new_start))
        relocations.append(SpeakerRelocation(old_index, new_index, *seconds))
    return relocations


def _find_turn_segments(sources: Signal, segment_length: int) -> tuple[Array, Array]:
    """Return the indices of the segments that continue a turn, and the index of the source in each."""
    thresholds = RELOCATION_THRESHOLDS
    power = np.array(list(map_blocks(sources, lambda block: np.vecdot(block, block), segment_length)))
    is_dominant = power > thresholds.min_power_fraction * power.sum(1, keepdims=True)
    is_dominant &= power > thresholds.min_relative_power * power.mean(0)
    segments = np.flatnonzero(
        (is_dominant & np.roll(is_dominant, thresholds.min_turn_segments - 1, 0)).any(1)
    )
    return segments, is_dominant[segments].argmax(1)


def _estimate_log_pitch(
    sources: Signal, source_index: int, segment_starts: Array, sample_rate: float
) -> float:
    """Estimate the log of the median pitch by autocorrelation; NaN if at most 10% of frames are voiced."""
    thresholds = RELOCATION_THRESHOLDS
    frame_length = round(3 * sample_rate / thresholds.min_pitch_hz)
    stride = len(segment_starts) // MAX_PITCH_SEGMENTS + 1
    starts = segment_starts[::stride, None] + frame_length * np.arange(PITCH_FRAMES_PER_SEGMENT)
    starts = starts[starts + frame_length <= sources.sample_count]
    frames = sources.read_segments(starts, frame_length)[source_index].reshape(-1, frame_length)
    autocorrelation = np.fft.irfft(compute_power(np.fft.rfft(frames, 2 * frame_length)))
    min_lag = int(sample_rate / thresholds.max_pitch_hz)
    candidates = autocorrelation[:, min_lag : frame_length // 3]
    peak_offsets = candidates.argmax(1)
    is_voiced = (candidates.max(1) > thresholds.min_voiced_autocorrelation * autocorrelation[:, 0]) & (
        peak_offsets > 0
    )
    if np.count_nonzero(is_voiced) <= len(frames) / 10:
        return np.nan
    return float(np.log(sample_rate / (min_lag + np.median(peak_offsets[is_voiced]))))
