"""The short-time Fourier transform (STFT), its inverse, and filtering in the STFT domain.

Spectra have shape (channel_count, bin_count, frame_count).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal

# The approximate number of STFT coefficients that are processed at one time.
CHUNK_VALUES = 1 << 19


def round_to_power_of_two(length: float) -> int:
    """Return the power of two that is nearest to `length` (1 or more) on a logarithmic scale."""
    return 1 << round(math.log2(length))


def stack_taps(spectra: Array, frame_count: int, tap_count: int) -> Array:
    """Stack `tap_count` copies of `spectra`, each a frame later, as the regressors of a subband filter.

    Shape (bin_count, channel_count, at least frame_count + tap_count - 1) becomes
    (bin_count, channel_count * tap_count, frame_count).
    """
    windows = sliding_window_view(spectra, frame_count, 2)[:, :, :tap_count]
    return windows.reshape(len(spectra), -1, frame_count)


def round_down_to_power_of_two(length: int) -> int:
    """Return the largest power of two, an efficient FFT length, that does not exceed `length` (1 or more)."""
    return 1 << (length.bit_length() - 1)


@lru_cache(maxsize=32)
def _make_analysis_window(length: int) -> Array:
    hann = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2
    # NumPy's FFT stays in single precision only if it is normalised, so the window's scale compensates.
    return np.asarray(hann * np.sqrt(length / (hann @ hann)), np.float32)


def compute_windowed_spectra(frames: Array) -> Array:
    """Compute the Hann-windowed real FFT of frames of shape (..., frame_length)."""
    return np.fft.rfft(frames * _make_analysis_window(frames.shape[-1]), norm="ortho")


@dataclass(frozen=True)
class Stft:
    """An STFT with a Hann window. Frame t ends at sample (t + 1) · hop_length.

    Spectra are complex64, and are scaled so that white noise keeps its variance.
    """

    frame_length: int
    hop_length: int
    """At most half of `frame_length`."""
    max_bin_count: int | None = None
    """If given, only this many of the lowest bins are computed, and the inverse takes the rest as zero."""

    @property
    def bin_count(self) -> int:
        return self.max_bin_count or self.frame_length // 2 + 1

    @cached_property
    def _synthesis_window(self) -> Array:
        """The dual of the analysis window, which gives perfect reconstruction by overlap-add."""
        window = _make_analysis_window(self.frame_length)
        phase = np.arange(self.frame_length) % self.hop_length
        overlapped_power = np.bincount(phase, window.astype(np.float64) ** 2)
        return np.asarray(window / overlapped_power[phase], np.float32)

    def count_frames(self, sample_count: int) -> int:
        """Count the frames that overlap the first `sample_count` samples."""
        return (sample_count + self.frame_length - 1) // self.hop_length

    def compute_stft(self, signal: Signal, start_frame: int = 0, stop_frame: int | None = None) -> Array:
        """Compute frames `start_frame` to `stop_frame` (exclusive; all by default) of the zero-padded signal.

        Returns
        -------
        ndarray of shape (channel_count, bin_count, stop_frame - start_frame)
        """
        if stop_frame is None:
            stop_frame = self.count_frames(signal.sample_count)
        samples = signal.read_padded(self._get_first_sample(start_frame), stop_frame * self.hop_length)
        frames = sliding_window_view(np.ascontiguousarray(samples, np.float32), self.frame_length, axis=1)
        frames = frames[:, :: self.hop_length]
        spectra = np.empty((len(samples), self.bin_count, frames.shape[1]), np.complex64)
        # Transforming a few channels at a time limits the memory for windowed frames.
        channels_per_chunk = max(CHUNK_VALUES // max(frames[0].size, 1), 1)
        for first_channel in range(0, len(samples), channels_per_chunk):
            channels = slice(first_channel, first_channel + channels_per_chunk)
            spectra[channels] = compute_windowed_spectra(frames[channels])[..., : self.max_bin_count].mT
        return spectra

    def compute_subsampled_stft(
        self, signal: Signal, max_frame_count: int, frames_per_segment: int = 32
    ) -> Array:
        """Compute all frames or, if they exceed `max_frame_count`, evenly spread segments of frames."""
        frame_count = self.count_frames(signal.sample_count)
        if frame_count <= max_frame_count:
            return self.compute_stft(signal)
        frames_per_segment = min(frames_per_segment, max_frame_count)
        segment_count = max_frame_count // frames_per_segment
        centers = (np.arange(segment_count) + 0.5) * frame_count / segment_count
        starts = (centers - frames_per_segment / 2).astype(int).tolist()
        return np.concatenate(
            [self.compute_stft(signal, start, start + frames_per_segment) for start in starts], axis=2
        )

    def compute_istft(self, spectra: Array, start_frame: int, start: int, stop: int) -> Array:
        """Reconstruct samples `start` to `stop` (exclusive) by weighted overlap-add.

        Parameters
        ----------
        spectra : ndarray of shape (channel_count, bin_count, frame_count)
            Consecutive frames from `start_frame` on, including every frame that overlaps those samples.

        Returns
        -------
        ndarray of shape (channel_count, stop - start)
        """
        frames = np.fft.irfft(np.ascontiguousarray(spectra.mT), self.frame_length, norm="ortho")
        frames *= self._synthesis_window
        channel_count, frame_count, _ = frames.shape
        offsets = range(0, self.frame_length, self.hop_length)
        output = np.zeros((channel_count, frame_count + len(offsets), self.hop_length), frames.dtype)
        for shift, offset in enumerate(offsets):
            hops = frames[..., offset : offset + self.hop_length]
            output[:, shift : shift + frame_count, : hops.shape[2]] += hops
        origin = self._get_first_sample(start_frame)
        return output.reshape(channel_count, -1)[:, start - origin : stop - origin]

    def _get_first_sample(self, frame_index: int) -> int:
        return (frame_index + 1) * self.hop_length - self.frame_length


class StftFilteredSignal(Signal):
    """The inverse STFT of a function of another signal's STFT, computed in chunks when read.

    Parameters
    ----------
    base : Signal
    stft : Stft
    function : callable
        Maps spectra of shape (base.channel_count, bin_count, frame_count) to
        (channel_count, bin_count, frame_count).
    channel_count : int
        The number of output channels.
    context_frames : int
        Extra frames that `function` receives on each side of a chunk, and whose outputs are discarded. If
        it depends on no frames beyond them, the result does not depend on the chunking.
    causal : bool
        Whether the context is only before the chunk, so that a stream need not wait for later frames.
    """

    def __init__(
        self,
        base: Signal,
        stft: Stft,
        function: Callable[[Array], Array],
        channel_count: int,
        context_frames: int = 0,
        *,
        causal: bool = False,
    ) -> None:
        self.base, self.stft, self.function = base, stft, function
        self.channel_count, self.sample_count = channel_count, base.sample_count
        self.context_frames = context_frames
        self.lookahead_frames = 0 if causal else context_frames

    def read(self, start: int, stop: int) -> Array:
        stft, context = self.stft, self.context_frames
        chunk_length = self._choose_chunk_length(stop - start)
        values = np.empty((self.channel_count, stop - start), np.float32)
        for chunk_start in range(start, stop, chunk_length):
            chunk_stop = min(chunk_start + chunk_length, stop)
            start_frame, stop_frame = chunk_start // stft.hop_length, stft.count_frames(chunk_stop)
            spectra = self.function(
                stft.compute_stft(self.base, start_frame - context, stop_frame + self.lookahead_frames)
            )
            spectra = spectra[..., context : context + stop_frame - start_frame]
            columns = slice(chunk_start - start, chunk_stop - start)
            values[:, columns] = stft.compute_istft(spectra, start_frame, chunk_start, chunk_stop)
        return values

    def _choose_chunk_length(self, sample_count: int) -> int:
        """Choose equal chunks, since a short last one would need as many edge frames as a full one."""
        stft = self.stft
        frames_per_chunk = max(
            CHUNK_VALUES // (self.base.channel_count * stft.bin_count),
            4 * self.context_frames,
            4 * stft.frame_length // stft.hop_length,
        )
        chunk_count = max(1, round(sample_count / (frames_per_chunk * stft.hop_length)))
        return max(1, -(-sample_count // chunk_count))


class _DownsampledSignal(Signal):
    """Every `factor`-th sample of a signal."""

    def __init__(self, base: Signal, factor: int) -> None:
        self.base, self.factor = base, factor
        self.channel_count, self.sample_count = base.channel_count, base.sample_count // factor

    def read(self, start: int, stop: int) -> Array:
        return self.base.read(start * self.factor, stop * self.factor)[:, :: self.factor]


def decimate_signal(signal: Signal, factor: int) -> Signal:
    """Divide the sample rate by `factor`, after removing the STFT bins above the new Nyquist frequency."""
    if factor == 1:
        return signal
    stft = Stft(frame_length=1024 * factor, hop_length=512 * factor, max_bin_count=512)
    lowpassed = StftFilteredSignal(signal, stft, lambda spectra: spectra, signal.channel_count)
    return _DownsampledSignal(lowpassed, factor)
