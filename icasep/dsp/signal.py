"""The `Signal` interface and its basic views.

A signal is read one range of samples at a time, so no algorithm needs the whole recording in memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from icasep.dsp.arrays import Array

# For outputs of unit variance, an offset below this can be subtracted after the matrix product, which is
# faster, without losing precision.
MAX_DEFERRED_OFFSET = 4
# A view with fewer channels than its base reads no more than this many of the base's values at a time.
MAX_BASE_READ_VALUES = 1 << 19


class Signal(ABC):
    """Samples of shape (channel_count, sample_count). `read` may be called from several threads at once."""

    channel_count: int
    sample_count: int

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Return floats of shape (channel_count, stop - start), for 0 <= start <= stop <= sample_count.

        The result may be a view, so the caller must not modify it.
        """

    def read_into(self, start: int, stop: int, out: Array) -> None:
        """Write the result of `read` to `out`."""
        np.copyto(out, self.read(start, stop))

    def read_segments(self, starts: Array, length: int) -> Array:
        """Read `length` samples from each start, concatenated as (channel_count, len(starts) · length)."""
        return np.hstack([self.read(start, start + length) for start in starts.tolist()])

    def read_padded(self, start: int, stop: int) -> Array:
        """Read a range that may extend past the ends of the signal, where it is zero."""
        inner_start, inner_stop = (min(max(index, 0), self.sample_count) for index in (start, stop))
        pad_before = min(max(-start, 0), stop - start)
        pad_after = stop - start - pad_before - (inner_stop - inner_start)
        return np.pad(self.read(inner_start, inner_stop), ((0, 0), (pad_before, pad_after)))


class InMemorySignal(Signal):
    """An array of shape (channel_count, sample_count), which is not copied."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.channel_count, self.sample_count = values.shape

    def read(self, start: int, stop: int) -> Array:
        return self.values[:, start:stop]

    def read_segments(self, starts: Array, length: int) -> Array:
        if length < 16:
            indices = (starts[:, None] + np.arange(length)).ravel()
            # `take` is several times faster than indexing, but would first copy an array of any other layout.
            return self.values.take(indices, 1) if self.values.flags.c_contiguous else self.values[:, indices]
        return sliding_window_view(self.values, length, axis=1)[:, starts].reshape(self.channel_count, -1)


def read_mapped(
    base: Signal, function: Callable[[Array], Array], channel_count: int, start: int, stop: int
) -> Array:
    """Compute a memoryless `function`, with `channel_count` outputs, of samples `start` to `stop` of `base`.

    A signal with few channels is read in long blocks, which would take too much memory in a much wider base.
    """
    chunk_length = max(MAX_BASE_READ_VALUES // base.channel_count, 1)
    if 2 * channel_count >= base.channel_count or stop - start <= chunk_length:
        return function(base.read(start, stop))
    chunk_starts = range(start, stop, chunk_length)
    # A view of a chunk would keep all its channels in memory.
    chunks = [function(base.read(first, min(first + chunk_length, stop))).copy() for first in chunk_starts]
    return np.hstack(chunks)


class MappedSignal(Signal):
    """A memoryless function of another signal, computed when read.

    `function` maps a block of `base` to a block of the same length with `channel_count` channels, by default
    as many as `base` has.
    """

    def __init__(
        self, base: Signal, function: Callable[[Array], Array], channel_count: int | None = None
    ) -> None:
        self.base, self.function = base, function
        self.channel_count, self.sample_count = channel_count or base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        return read_mapped(self.base, self.function, self.channel_count, start, stop)

    def read_segments(self, starts: Array, length: int) -> Array:
        return self.function(self.base.read_segments(starts, length))


def scale_channels(signal: Signal, factors: Array) -> Signal:
    """Multiply each channel by its entry of `factors`, of shape (channel_count,)."""
    return signal if (factors == 1).all() else MappedSignal(signal, lambda block: block * factors[:, None])


class StackedSignal(Signal):
    """The channels of several signals, truncated to the length of the shortest."""

    def __init__(self, signals: Sequence[Signal]) -> None:
        self.signals = signals
        self.channel_count = sum(signal.channel_count for signal in signals)
        self.sample_count = min(signal.sample_count for signal in signals)

    def read(self, start: int, stop: int) -> Array:
        return np.vstack([signal.read(start, stop) for signal in self.signals])


def subtract_offset(block: Array, offset: Array, dtype: DTypeLike = np.float64) -> Array:
    """Subtract `offset`, of shape (channel_count,), from every sample of `block`, into a new array."""
    # A few channels are deinterleaved, because NumPy is slow along a short inner axis.
    out = np.empty_like(block, dtype, order="C" if len(block) < 16 else "K")
    difference: Array = np.subtract(block, offset[:, None], out=out)
    return difference


class LinearTransformSignal(Signal):
    """y = M (x - mean), computed when read, in the precision of M.

    Parameters
    ----------
    base : Signal of shape (input_count, sample_count)
    matrix : ndarray of shape (channel_count, input_count)
    mean : ndarray of shape (input_count,), optional
    dtype : dtype, optional
        The result is converted to it after the product.
    """

    def __init__(
        self, base: Signal, matrix: Array, mean: Array | None = None, dtype: DTypeLike | None = None
    ) -> None:
        self.base, self.matrix, self.mean, self.dtype = base, matrix, mean, dtype
        self.channel_count, self.sample_count = len(matrix), base.sample_count
        self._output_offset = None
        if mean is not None and (np.abs(matrix).clip(1e-30) @ np.abs(mean)).max() < MAX_DEFERRED_OFFSET:
            self._output_offset = (matrix @ mean).astype(matrix.dtype)[:, None]

    def read(self, start: int, stop: int) -> Array:
        return read_mapped(self.base, self._transform_block, self.channel_count, start, stop)

    def read_segments(self, starts: Array, length: int) -> Array:
        return self._transform_block(self.base.read_segments(starts, length))

    def read_into(self, start: int, stop: int, out: Array) -> None:
        if out.dtype == self.matrix.dtype:
            self._transform_block(self.base.read(start, stop), out)
        else:
            super().read_into(start, stop, out)

    def _transform_block(self, block: Array, out: Array | None = None) -> Array:
        if self._output_offset is not None:
            out = np.matmul(self.matrix, block.astype(self.matrix.dtype, copy=False), out=out)
            out -= self._output_offset
        else:
            if self.mean is not None:
                block = subtract_offset(block, self.mean.astype(block.dtype), self.matrix.dtype)
            out = np.matmul(self.matrix, block, out=out)
        return out if self.dtype is None else out.astype(self.dtype, copy=False)
