"""Short frames of sources, sampled from parts of a recording, and the STFT that has the same bins."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import MaskedSignal
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft, compute_windowed_spectra

# About the duration of a blink. The bins, 2 Hz apart, still resolve the alpha rhythm.
FRAME_SECONDS = 0.5
HOPS_PER_FRAME = 4
MAX_FRAME_COUNT = 160
MIN_FRAME_COUNT = 16
MAX_SAMPLED_VALUES = 1 << 21
ALPHA_BAND_HZ = (7, 13)


class Framing(NamedTuple):
    sample_rate: float

    @property
    def stft(self) -> Stft:
        hop_length = round(FRAME_SECONDS * self.sample_rate / HOPS_PER_FRAME)
        return Stft(HOPS_PER_FRAME * hop_length, hop_length)

    @property
    def frequencies_hz(self) -> Array:
        return np.fft.rfftfreq(self.stft.frame_length, 1 / self.sample_rate)

    @property
    def is_below_alpha(self) -> Array:
        return self.frequencies_hz < ALPHA_BAND_HZ[0]

    @property
    def is_above_alpha(self) -> Array:
        return self.frequencies_hz > ALPHA_BAND_HZ[1]

    @property
    def is_alpha(self) -> Array:
        return ~(self.is_below_alpha | self.is_above_alpha)

    def shrink_intervals(self, intervals: IntervalSet) -> IntervalSet:
        """Return the centres of the frames that lie within `intervals`."""
        margin = self.stft.frame_length // 2
        return IntervalSet(intervals.signal_length, intervals.ranges + np.array([margin, -margin]))

    def sample_spectra(self, signal: Signal, centers: IntervalSet, *, subtract_mean: bool) -> Array:
        """Transform frames that are centred evenly over `centers`. `subtract_mean` applies to each frame.

        The result has shape (channel_count, frame_count, bin_count).
        """
        stft = self.stft
        max_count = np.clip(
            MAX_SAMPLED_VALUES // (signal.channel_count * stft.frame_length), MIN_FRAME_COUNT, MAX_FRAME_COUNT
        )
        frame_count = min(-(-centers.sample_count // stft.hop_length), int(max_count))
        offsets = ((np.arange(frame_count) + 0.5) * centers.sample_count / frame_count).astype(np.intp)
        starts = MaskedSignal(signal, centers).to_base_indices(offsets) - stft.frame_length // 2
        frames = signal.read_segments(
            starts.clip(0, signal.sample_count - stft.frame_length), stft.frame_length
        )
        frames = frames.reshape(signal.channel_count, frame_count, -1)
        return compute_windowed_spectra(
            (frames - subtract_mean * frames.mean(2, keepdims=True)).astype(np.float32)
        )
