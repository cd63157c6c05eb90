"""Envelopes, spectra and histograms for plotting. Their size is independent of the signal's length."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft, compute_windowed_spectra
from icasep.dsp.subsampling import select_segments

ENVELOPE_COLUMN_COUNT = 2000
SPECTROGRAM_COLUMN_COUNT = 400
# In standard deviations.
HISTOGRAM_EDGES = np.linspace(-8, 8, 65)
# The number of values, over all channels, that a spectrum or histogram reads.
MAX_SUBSAMPLE_VALUE_COUNT = 1 << 22
SUBSAMPLE_SEGMENT_COUNT = 128
MIN_SEGMENT_SAMPLES = 128
FRAMES_PER_SEGMENT = 8
READ_BLOCK_SAMPLES = 1 << 14


class Envelope(NamedTuple):
    """Statistics of consecutive ranges of samples. The arrays have shape (channel_count, column_count)."""

    minimum: Array
    maximum: Array
    mean: Array
    std: Array
    samples_per_column: int


def compute_envelope(signal: Signal, max_column_count: int = ENVELOPE_COLUMN_COUNT) -> Envelope:
    """Compute the envelope from every sample, so that no transient is missed."""
    column_length = -(-signal.sample_count // max_column_count)
    column_count = -(-signal.sample_count // column_length)

    def reduce_block(start: int, stop: int) -> tuple[int, Array, Array, Array]:
        """Return the block's first column, and per column its minimum, maximum, sum and sum of squares."""
        block = np.ascontiguousarray(signal.read(start, stop))
        first_column = start // column_length
        offsets = (np.arange(first_column * column_length, stop, column_length) - start).clip(0)
        minimum, maximum = np.minimum.reduceat(block, offsets, 1), np.maximum.reduceat(block, offsets, 1)
        sums = np.array([np.add.reduceat(values, offsets, 1) for values in (block, block * block)])
        return first_column, minimum, maximum, sums

    shape = signal.channel_count, column_count
    minimum, maximum, sums = np.full(shape, np.inf), np.full(shape, -np.inf), np.zeros((2, *shape))
    for first_column, block_minimum, block_maximum, block_sums in map_block_ranges(signal, reduce_block):
        columns = np.s_[..., first_column : first_column + block_minimum.shape[1]]
        minimum[columns] = np.minimum(minimum[columns], block_minimum)
        maximum[columns] = np.maximum(maximum[columns], block_maximum)
        sums[columns] += block_sums
    sample_counts = (signal.sample_count - column_length * np.arange(column_count)).clip(max=column_length)
    mean, mean_square = sums / sample_counts
    return Envelope(minimum, maximum, mean, np.sqrt((mean_square - mean**2).clip(0)), column_length)


def find_most_active_segment(envelope: Envelope, segment_length: int, sample_count: int) -> int:
    """Return the start of the segment with the largest sum of channel levels in dB.

    Levels are capped at unit variance, so the result favours a segment in which every channel is active.
    """
    window_length = min(max(segment_length // envelope.samples_per_column, 1), envelope.mean.shape[1])
    cumulative_power = np.cumsum(np.pad(envelope.std**2, ((0, 0), (1, 0))), axis=1)
    power = (cumulative_power[:, window_length:] - cumulative_power[:, :-window_length]) / window_length
    first_column = int(to_decibels(power).clip(max=0).sum(0).argmax())
    return min(first_column * envelope.samples_per_column, sample_count - segment_length)


def compute_spectrum_db(signal: Signal, frame_length: int) -> Array:
    """Compute averaged periodograms relative to each channel's peak, without the DC bin.

    The result has shape (channel_count, frame_length // 2).
    """
    stft = Stft(frame_length, frame_length // 2)
    frame_count = max(MAX_SUBSAMPLE_VALUE_COUNT // (signal.channel_count * frame_length), FRAMES_PER_SEGMENT)
    magnitudes = np.abs(
        stft.compute_subsampled_stft(signal, frame_count, frames_per_segment=FRAMES_PER_SEGMENT)
    )
    power = (magnitudes**2).mean(2)[:, 1:]
    return to_decibels(power / power.max(1, keepdims=True).clip(1e-30))


def compute_spectrogram_db(signal: Signal, frame_length: int, bin_count: int) -> Array:
    """Compute the lowest bins of evenly spaced frames, relative to each channel's peak.

    The result has shape (channel_count, bin_count, SPECTROGRAM_COLUMN_COUNT).
    """

    def compute_frame_power(start: int) -> Array:
        frame = signal.read_padded(start, start + frame_length).astype(np.float32)
        power: Array = np.abs(compute_windowed_spectra(frame)[:, :bin_count]) ** 2
        return power

    centers = (np.arange(SPECTROGRAM_COLUMN_COUNT) + 0.5) * signal.sample_count / SPECTROGRAM_COLUMN_COUNT
    power = np.stack([compute_frame_power(int(center) - frame_length // 2) for center in centers], 2)
    return to_decibels(power / power.max((1, 2), keepdims=True).clip(1e-30))


def select_plot_subsample(signal: Signal) -> Signal:
    """Select evenly spaced segments that total half of `MAX_SUBSAMPLE_VALUE_COUNT`."""
    segment_length = MAX_SUBSAMPLE_VALUE_COUNT // signal.channel_count // (2 * SUBSAMPLE_SEGMENT_COUNT)
    return select_segments(signal, SUBSAMPLE_SEGMENT_COUNT, max(segment_length, MIN_SEGMENT_SAMPLES))


def compute_histograms(signal: Signal) -> Array:
    """Estimate the density of each unit-variance channel, with shape (channel_count, bin_count)."""
    subsample = select_plot_subsample(signal)
    bin_count = len(HISTOGRAM_EDGES) - 1
    limits = HISTOGRAM_EDGES[0], HISTOGRAM_EDGES[-1]
    counts = [np.histogram(row, bin_count, limits)[0] for row in subsample.read(0, subsample.sample_count)]
    density: Array = np.array(counts) / (subsample.sample_count * np.diff(HISTOGRAM_EDGES))
    return density


def read_segment(signal: Signal, start: int, length: int) -> Array:
    """Read a segment as float32, in blocks so as to bound the temporary memory."""
    edges = [*range(start, start + length, READ_BLOCK_SAMPLES), start + length]
    return np.hstack([signal.read(*block_range).astype(np.float32) for block_range in pairwise(edges)])
