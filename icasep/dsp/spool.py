"""Random access to a signal that is expensive to compute, or can be produced only once or in order."""

import threading
import weakref
from collections.abc import Iterable
from itertools import chain
lazy from tempfile import TemporaryFile

import numpy as np
from numpy.typing import DTypeLike

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import CACHE_BYTES, choose_block_length, map_blocks, read_all
from icasep.dsp.signal import InMemorySignal, Signal

# A larger spool is moved from memory to a temporary file.
SPOOL_BYTES = 48 << 20
# From this channel count on, a linear transform of a block takes longer than reading it from disk.
MIN_DISK_CACHE_CHANNELS = 128


class _TemporaryFileSignal(Signal):
    """Interleaved samples in an unnamed file. It is not mapped, as mapped pages count as resident memory."""

    def __init__(self, blocks: Iterable[Array], channel_count: int, dtype: DTypeLike) -> None:
        self.channel_count, self.sample_count = channel_count, 0
        self._dtype = np.dtype(dtype)
        self._file = TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        for block in blocks:
            self._file.write(np.ascontiguousarray(block.T, dtype).data)
            self.sample_count += block.shape[1]

    def read(self, start: int, stop: int) -> Array:
        interleaved = np.empty((stop - start, self.channel_count), self._dtype)
        with self._lock:
            self._file.seek(start * self.channel_count * self._dtype.itemsize)
            self._file.readinto(interleaved.data)
        return interleaved.T


def spool_blocks(blocks: Iterable[Array], channel_count: int, dtype: DTypeLike = np.float64) -> Signal:
    """Concatenate blocks of shape (channel_count, length): in memory up to `SPOOL_BYTES`, else on disk."""
    blocks = iter(blocks)
    # Integer samples are converted to floats when read, so they count as at least float32.
    bytes_per_value = max(np.dtype(dtype).itemsize, 4)
    buffered, byte_count = [np.empty((channel_count, 0), dtype)], 0
    for block in blocks:
        buffered.append(block.astype(dtype, copy=False))
        byte_count += block.size * bytes_per_value
        if byte_count > SPOOL_BYTES:
            drained = (buffered.pop(0) for _ in range(len(buffered)))
            return _TemporaryFileSignal(chain(drained, blocks), channel_count, dtype)
    return InMemorySignal(np.hstack(buffered))


def spool_signal(signal: Signal, block_length: int, dtype: DTypeLike = np.float64) -> Signal:
    """Compute `signal` once, `block_length` samples at a time, and store it with `spool_blocks`."""
    return spool_blocks(map_blocks(signal, lambda block: block, block_length), signal.channel_count, dtype)


def cache_signal(signal: Signal, max_bytes: float = CACHE_BYTES) -> Signal:
    """Return a float32 copy in memory if it fits in `max_bytes`.

    Otherwise return whichever is faster to read repeatedly: a spooled copy, or `signal` itself.
    """
    if 4 * signal.channel_count * signal.sample_count <= max_bytes:
        return InMemorySignal(read_all(signal, np.float32))
    if signal.channel_count >= MIN_DISK_CACHE_CHANNELS:
        return spool_signal(signal, choose_block_length(signal), np.float32)
    return signal
