"""A track as one channel, in the representations that the searches compare."""

import numpy as np
lazy import soxr

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import read_all
from icasep.dsp.gcc_phat import apply_phase_transform
from icasep.dsp.resampling import SlicedSignal, resample_signal
from icasep.dsp.signal import InMemorySignal, MappedSignal, Signal
from icasep.dsp.stft import Stft
from icasep.dsp.subsampling import select_subsample
from icasep.dsp.synchronization.clock import Track

POLARITY_SUBSAMPLE_SIZE = 1 << 14
PROBE_RATE_HZ = 8000
PROBE_FRAME_LENGTH = 256
ENVELOPE_RATE_HZ = 50
ENVELOPE_BAND_EDGES = (3, 7, 12, 19, 29, 44, 66, 100)
"""The first STFT bin of each band. The bins are 25 Hz apart."""
ENVELOPE_CHUNK_FRAMES = 1024


class Downmix(Track):
    """A mono track with finite samples."""

    @classmethod
    def from_track(cls, track: Track) -> Downmix:
        polarities = _estimate_polarities(track.signal)
        signal = MappedSignal(track.signal, lambda block: polarities @ replace_nonfinite(block), 1)
        return cls(signal, track.sample_rate)

    def correct_speed(self, rate_ratio: float) -> Downmix:
        """Return the same samples, timed by a clock that is `rate_ratio` times slower."""
        return Downmix(self.signal, self.sample_rate * rate_ratio)

    def resample_range(self, start_seconds: float, stop_seconds: float, sample_rate: float) -> Signal:
        start, stop = round(start_seconds * self.sample_rate), round(stop_seconds * self.sample_rate)
        return resample_signal(SlicedSignal(self.signal, start, stop - start), sample_rate / self.sample_rate)

    def read_whitened(self, start_seconds: float, duration_seconds: float) -> tuple[float, Array, Array]:
        """Return a segment's exact start time, its phase transform and its samples, at `PROBE_RATE_HZ`."""
        start = round(start_seconds * self.sample_rate)
        samples = self.signal.read_padded(start, start + round(duration_seconds * self.sample_rate))[0]
        samples = soxr.resample(samples.astype(np.float32), self.sample_rate, PROBE_RATE_HZ)
        whitened = apply_phase_transform(InMemorySignal(samples[None]), PROBE_FRAME_LENGTH)
        return start / self.sample_rate, whitened.read(0, len(samples))[0], samples

    def compute_onsets(self, max_seconds: float) -> Array:
        """Compute the change of log power in each band, of shape (band_count, frame_count)."""
        signal = self.resample_range(0, min(self.duration_seconds, max_seconds), PROBE_RATE_HZ)
        hop_length = PROBE_RATE_HZ // ENVELOPE_RATE_HZ
        stft, frame_count = Stft(2 * hop_length, hop_length), signal.sample_count // hop_length + 1
        chunks = []
        for start in range(0, frame_count, ENVELOPE_CHUNK_FRAMES):
            spectra = stft.compute_stft(signal, start, min(start + ENVELOPE_CHUNK_FRAMES, frame_count))[0]
            chunks.append(np.add.reduceat(np.abs(spectra) ** 2, ENVELOPE_BAND_EDGES))
        power = np.hstack(chunks)
        levels = np.log(power + 1e-6 * power.mean() + 1e-30)
        onsets: Array = np.tanh(np.diff(levels, prepend=levels[:, :1]) / 2)
        return onsets


def _estimate_polarities(signal: Signal) -> Array:
    """Return downmix weights of ±1, of shape (1, channel_count), so that inverted channels do not cancel."""
    if signal.channel_count == 1:
        return np.ones((1, 1), np.float32)
    x = replace_nonfinite(read_all(select_subsample(signal, POLARITY_SUBSAMPLE_SIZE)))
    loudest_channel = x[np.vecdot(x, x).argmax()]
    polarities: Array = np.where(x @ loudest_channel < 0, -1, 1).astype(np.float32)[None]
    return polarities
