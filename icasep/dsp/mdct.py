"""The modified discrete cosine transform (MDCT).

It is real and orthonormal, so the mixing model x = A s and the entropy of the sources are preserved.

References
----------
J. P. Princen and A. B. Bradley, "Analysis/synthesis filter bank design based on time domain aliasing
cancellation", IEEE Transactions on Acoustics, Speech, and Signal Processing 34(5), 1986.
"""

from functools import cache

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal, Signal


class MdctSignal(Signal):
    """The MDCT of a signal in float32, as consecutive frames of `frame_length` coefficients.

    Each window covers 2 · frame_length samples. Frames that would extend past either end are omitted.
    """

    def __init__(self, base: Signal, frame_length: int) -> None:
        self.base, self.frame_length = base, frame_length
        self.channel_count = base.channel_count
        self.sample_count = (base.sample_count // frame_length - 1) * frame_length

    def read(self, start: int, stop: int) -> Array:
        n, half = self.frame_length, self.frame_length // 2
        start_frame, stop_frame = start // n, -(-stop // n)
        x = self.base.read(start_frame * n, (stop_frame + 1) * n).astype(np.float32, copy=False)
        x = x.reshape(self.channel_count, -1, n)
        window, twiddle = _make_window_and_twiddle(n)

        # Time-domain aliasing folds each window of 2n samples into n.
        rising, falling = x[:, :-1] * window, x[:, 1:] * window[::-1]
        folded = np.empty_like(rising, order="C")
        np.subtract(-falling[..., half - 1 :: -1], falling[..., half:], out=folded[..., :half])
        np.subtract(rising[..., :half], rising[..., : half - 1 : -1], out=folded[..., half:])

        # A DCT-IV of n points is a complex FFT of n/2 points, with twiddle factors before and after.
        folded[..., 1::2] = folded[..., ::-2].copy()
        spectrum = np.fft.fft(folded.view(np.complex64) * twiddle, norm="ortho") * twiddle
        coefficients: Array = np.ascontiguousarray(spectrum, np.complex64).view(np.float32)
        coefficients[..., 1::2] = -coefficients[..., ::-2]
        origin = start_frame * n
        return coefficients.reshape(self.channel_count, -1)[:, start - origin : stop - origin]


def compute_mdct(rows: Array, frame_length: int) -> Array:
    """Transform each row, giving coefficients of shape (row_count, frame_count · frame_length)."""
    return read_all(MdctSignal(InMemorySignal(rows), frame_length), np.float32)


@cache
def _make_window_and_twiddle(n: int) -> tuple[Array, Array]:
    """Return the rising half of the Vorbis window, and the twiddle factors, for frames of length `n`."""
    # This window leaks less than the sine window into distant bins, where a weak source is identifiable.
    window = np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(n) + 0.5) / (2 * n)) ** 2)
    twiddle = np.exp(-1j * np.pi * (np.arange(n // 2) + 1 / 8) / n)
    return window.astype(np.float32), twiddle.astype(np.complex64)
