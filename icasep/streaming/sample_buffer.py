"""A sliding window over a signal of unbounded length."""

import threading
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal

UNBOUNDED_SAMPLE_COUNT = 1 << 62


class RecentSources(NamedTuple):
    """A copy of a stream's latest sources, for the running verdict."""

    sources: Array
    """Of shape (source_count, sample_count)."""
    is_instantaneous: bool
    method_sir_db: Array | None = None
    """The separator's estimate for each source, if it has one."""


class SampleBuffer(Signal):
    """A growing signal, indexed from the start of the stream.

    At least the last `capacity` samples can be read. Samples from `appended_count` onwards read as zero.
    """

    sample_count = UNBOUNDED_SAMPLE_COUNT

    def __init__(self, channel_count: int, capacity: int) -> None:
        self.channel_count = channel_count
        self.capacity = capacity
        self.appended_count = 0
        self._first_index = 0
        # The extra quarter amortises the cost of shifting the rows.
        self._max_row_count = capacity + capacity // 4 + 1
        self._rows = np.empty((0, channel_count))
        self._lock = threading.Lock()

    def append(self, block: Array) -> None:
        """Append a block of shape (channel_count, sample_count)."""
        with self._lock:
            row_count = self.appended_count - self._first_index
            new_rows = block[:, -self.capacity :].T
            self.appended_count += block.shape[1]
            self._reserve_rows(row_count + block.shape[1])
            if row_count + block.shape[1] > len(self._rows):
                retained_count = self.capacity - len(new_rows)
                self._rows[:retained_count] = self._rows[row_count - retained_count : row_count]
                self._first_index = self.appended_count - self.capacity
                row_count = retained_count
            self._rows[row_count : row_count + len(new_rows)] = new_rows

    def _reserve_rows(self, row_count: int) -> None:
        """Grow geometrically up to `_max_row_count`, so that a short stream allocates little."""
        if len(self._rows) < min(row_count, self._max_row_count):
            rows = np.empty((min(2 * row_count, self._max_row_count), self.channel_count))
            rows[: len(self._rows)] = self._rows
            self._rows = rows

    def read(self, start: int, stop: int) -> Array:
        assert start >= self._first_index or start == stop
        block = self._rows[start - self._first_index : min(stop, self.appended_count) - self._first_index].T
        if stop <= self.appended_count:
            return block
        return np.pad(block, ((0, 0), (0, stop - start - block.shape[1])))

    def copy_latest(self, max_sample_count: int) -> Array:
        """Copy the latest samples. This is thread-safe."""
        with self._lock:
            return self.read(max(self.appended_count - max_sample_count, 0), self.appended_count).copy()
