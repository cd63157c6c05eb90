"""The pairs of channels between which sound travels for longer than it does in a room."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.blocks import read_all
from icasep.dsp.gcc_phat import apply_phase_transform
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.spool import spool_blocks
from icasep.dsp.statistics import add_dither
from icasep.dsp.threads import imap_parallel

MIN_DELAY_SECONDS = 0.04
MAX_DELAY_SECONDS = 1.05


class SearchSettings(NamedTuple):
    rate_hz: int = 2000
    phat_frame_length: int = 512
    window_length: int = 24_576
    fft_length: int = 32_768
    """It exceeds `window_length` by the largest lag, 4 s."""
    max_full_window_count: int = 9
    """In a recording of more windows, the number searched grows as the square root of their count."""
    dither_level: float = 1e-4
    """Relative to the channel's RMS."""
    sources_per_window: int = 4
    max_sources_per_channel: int = 4
    min_peak_ratio: float = 2
    """An echo's correlation peak over the largest one at a lag that no echo has."""
    decay_seconds: float = 0.2
    """The time constant of the peaks that reverberation has after an arrival within a room."""
    noise_peak_to_rms: float = 4
    """The largest peak by chance, for a recording too short to have the lags that no echo has."""


SETTINGS = SearchSettings()


class EchoPath(NamedTuple):
    channel: int
    source: int


def find_echo_paths(mixture: Signal, sample_rate: float, channels: list[int]) -> list[EchoPath]:
    """Find which of `channels` contain a delayed copy of another, by GCC-PHAT in evenly spread windows."""
    if len(channels) < 2:
        return []
    decimation = max(round(sample_rate / SETTINGS.rate_hz), 1)
    windows = _read_windows(mixture, channels, decimation)
    length = SETTINGS.window_length
    starts = range(0, windows.sample_count, length)
    power = np.array([windows.read(start, start + length).var(1) for start in starts])
    # Only the most active channels of a window are tried as sources, so the cost per channel is bounded.
    window_sources = np.argsort(-power / (power.mean(0) + 1e-30))[:, : SETTINGS.sources_per_window]

    def search_window(index: int) -> Array:
        window = windows.read(starts[index], starts[index] + length)
        return _measure_peaks(window, np.sqrt(power.mean(0)), window_sources[index], sample_rate / decimation)

    ratios = reduce(np.maximum, imap_parallel(search_window, range(len(starts))))
    return [
        EchoPath(channel, channels[source])
        for row, channel in enumerate(channels)
        for source in np.argsort(-ratios[row])[: SETTINGS.max_sources_per_channel]
        if ratios[row, source] > SETTINGS.min_peak_ratio
    ]


def _read_windows(mixture: Signal, channels: list[int], decimation: int) -> Signal:
    """Concatenate the windows, decimated by summation, which is several times faster than a resampler."""
    length = decimation * SETTINGS.window_length
    total_count = math.ceil(mixture.sample_count / length)
    count = min(total_count, math.ceil(math.sqrt(SETTINGS.max_full_window_count * total_count)))
    starts = np.linspace(0, max(mixture.sample_count - length, 0), count).astype(int).tolist()
    chunk_length = length // 8

    def read_chunk(start: int) -> Array:
        chunk = mixture.read_padded(start, start + chunk_length)[channels]
        return np.asarray(split_segments(chunk, decimation) @ np.ones(decimation, chunk.dtype))

    chunk_starts = (start + offset for start in starts for offset in range(0, length, chunk_length))
    return spool_blocks(imap_parallel(read_chunk, chunk_starts), len(channels), np.float32)


def _measure_peaks(window: Array, rms: Array, sources: Array, sample_rate: float) -> Array:
    """Return the peak ratio from each source to each channel, as (channel_count, channel_count).

    Music that repeats also correlates at lags beyond `MAX_DELAY_SECONDS`, so those lags set the threshold.
    """
    is_recorded = window.any(0)
    recorded_count = max(np.count_nonzero(is_recorded), 1)
    # The phase transform would raise an inaudible copy in a digitally silent passage to full level.
    window = add_dither(window, SETTINGS.dither_level * rms) * is_recorded
    whitened = read_all(apply_phase_transform(InMemorySignal(window), SETTINGS.phat_frame_length), np.float32)
    spectra = np.fft.rfft(whitened, SETTINGS.fft_length, norm="ortho")
    min_lag, max_lag = round(MIN_DELAY_SECONDS * sample_rate), round(MAX_DELAY_SECONDS * sample_rate)
    delays = np.arange(min_lag, max_lag) / sample_rate
    decay = np.exp(-delays / SETTINGS.decay_seconds)
    peaks = np.zeros((len(window), len(window)))
    for source in sources:
        others = np.arange(len(window)) != source
        magnitude = np.abs(np.fft.irfft(spectra[others] * spectra[source].conj(), norm="ortho"))
        delayed = magnitude[:, min_lag:max_lag]
        noise_peak = SETTINGS.noise_peak_to_rms * np.sqrt(np.vecdot(magnitude, magnitude) / recorded_count)
        null_peak = np.maximum(magnitude[:, max_lag:-max_lag].max(1), noise_peak) + 1e-30
        direct_peak = np.maximum(magnitude[:, :min_lag], magnitude[:, -min_lag:]).max(1)
        ratios = delayed / np.maximum(null_peak[:, None], direct_peak[:, None] * decay)
        peaks[others, source] = ratios.max(1)
    return peaks
