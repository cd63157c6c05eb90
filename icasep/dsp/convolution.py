"""Multichannel FIR filtering by FFT convolution."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal


class ConvolvedSignal(Signal):
    """y_c(t) = Σ_s Σ_k h[c, s, k] x_s(t - k), computed by overlap-save for each block that is read.

    Parameters
    ----------
    signal : Signal
        x, of shape (input_count, sample_count). It is zero before its first sample.
    filters : ndarray of shape (output_count, input_count, tap_count)
        The impulse responses h.
    """

    def __init__(self, signal: Signal, filters: Array) -> None:
        self._signal, self._filters = signal, filters
        self.channel_count, self.sample_count = len(filters), signal.sample_count

    def read(self, start: int, stop: int) -> Array:
        overlap = self._filters.shape[2] - 1
        block = self._signal.read_padded(start - overlap, stop).astype(np.float64)
        fft_size = 1 << block.shape[1].bit_length()
        spectra = np.einsum("csf,sf->cf", np.fft.rfft(self._filters, fft_size), np.fft.rfft(block, fft_size))
        return np.fft.irfft(spectra, fft_size)[:, overlap : block.shape[1]]
