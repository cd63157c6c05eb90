"""Late reverberation of close microphones, by single-channel weighted prediction error (WPE).

After crosstalk cancellation, a channel's own past predicts its reverberation as well as all channels would.
"""

from collections.abc import Iterator

import numpy as np

from icasep.acoustics.frame_lengths import HOPS_PER_FRAME
from icasep.acoustics.wpe import WPE_FRAME_SECONDS, apply_wpe, fit_wpe
from icasep.dsp.arrays import Array, replace_nonfinite, to_decibels
from icasep.dsp.blocks import compute_block_mean, read_all
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import InMemorySignal, MappedSignal, Signal, StackedSignal
from icasep.dsp.spool import spool_blocks
from icasep.dsp.stft import Stft, decimate_signal
from icasep.multitrack.crosstalk_filters import floor_frame_length
from icasep.multitrack.segmentation import CROSSFADE_SECONDS, MIN_FIT_SECONDS, split_range

# The signal is decimated to no less than this. Reverberation above half of it decays quickly.
MIN_DECIMATED_RATE_HZ = 14_000
# The audio before a segment that its reverberation is predicted from.
HISTORY_SECONDS = 1


def estimate_late_reverberation(signal: Signal, sample_rate: float) -> Signal:
    """Estimate the late reverberation in each channel, with a new WPE filter for each segment."""
    if signal.sample_count < MIN_FIT_SECONDS * sample_rate:
        return MappedSignal(signal, np.zeros_like)
    return spool_blocks(_iterate_blocks(signal, sample_rate), signal.channel_count, np.float32)


def measure_relative_level(reverberation: Signal, output: Signal) -> list[float | None]:
    """Return each channel's variance in `reverberation` over that in `output`, in dB, or None if it is 0."""

    def sum_block(block: Array) -> list[Array]:
        x = replace_nonfinite(block).astype(np.float64)
        return [x.sum(1), np.vecdot(x, x)]

    mean, power = compute_block_mean(StackedSignal([reverberation, output]), sum_block)
    removed, kept = np.split(power - mean**2, 2)
    levels_db = to_decibels(removed / kept.clip(1e-30)).round(1).tolist()
    return [level_db if variance > 0 else None for level_db, variance in zip(levels_db, removed, strict=True)]


def _iterate_blocks(signal: Signal, sample_rate: float) -> Iterator[Array]:
    history_length = round(HISTORY_SECONDS * sample_rate)
    crossfade_length = round(CROSSFADE_SECONDS * sample_rate)
    fade_out = np.linspace(1, 0, crossfade_length)
    previous_tail = np.zeros((signal.channel_count, crossfade_length), np.float32)
    for start, stop in split_range(0, signal.sample_count, sample_rate):
        length = history_length + stop - start + crossfade_length
        segment = SlicedSignal(signal, start - history_length, length)
        channels = [select_channels(segment, [index]) for index in range(signal.channel_count)]
        block = np.vstack([_predict_channel(mono, sample_rate)[:, history_length:] for mono in channels])
        block[:, :crossfade_length] += (previous_tail - block[:, :crossfade_length]) * fade_out
        previous_tail = block[:, -crossfade_length:].copy()
        yield block[:, :-crossfade_length]


def _predict_channel(mono: Signal, sample_rate: float) -> Array:
    """Return the late reverberation of one channel, with shape (1, sample_count)."""
    x = replace_nonfinite(read_all(mono, np.float32))
    x -= x.mean()
    if not x.any() or mono.sample_count < (HISTORY_SECONDS + MIN_FIT_SECONDS) * sample_rate:
        return 0 * x
    decimation = max(1, int(sample_rate / MIN_DECIMATED_RATE_HZ))
    frame_length = floor_frame_length(1.1 * WPE_FRAME_SECONDS * sample_rate / decimation)
    stft = Stft(frame_length, frame_length // HOPS_PER_FRAME)
    std = x.std()
    reverberant = InMemorySignal(x / std)
    wpe_filter = fit_wpe(decimate_signal(reverberant, decimation), stft)
    x -= std * read_all(apply_wpe(reverberant, wpe_filter, decimation), np.float32)
    return x
