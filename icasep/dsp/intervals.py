"""Sets of sample indices, stored as intervals.

Marking samples instead of deleting them preserves the time axis, on which lags and frames depend.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.signal import Signal


class IntervalSet:
    """A subset of `range(signal_length)`, as sorted intervals [start, stop) that neither touch nor overlap.

    `~`, `|` and `-` give the complement, the union and the difference.

    Parameters
    ----------
    signal_length : int
    ranges : array-like of shape (range_count, 2)
        Rows of [start, stop). They may be unsorted, overlap, or extend past the ends of the signal.

    Attributes
    ----------
    starts, stops : ndarray of shape (interval_count,)
    sample_count : int
        The number of samples in the set.
    """

    def __init__(self, signal_length: int, ranges: ArrayLike = ()) -> None:
        bounds = np.minimum(np.maximum(np.asarray(ranges, np.intp).reshape(-1, 2), 0), signal_length)
        starts, stops = bounds[bounds[:, 0] < bounds[:, 1]].T
        if len(starts) > 1:
            order = np.argsort(starts, kind="stable")
            starts, stops = starts[order], np.maximum.accumulate(stops[order])
            is_disjoint = starts[1:] > stops[:-1]
            starts, stops = starts[np.r_[True, is_disjoint]], stops[np.r_[is_disjoint, True]]
        self.signal_length = signal_length
        self.starts: Array = np.ascontiguousarray(starts)
        self.stops: Array = np.ascontiguousarray(stops)
        self.sample_count = int((stops - starts).sum())

    @classmethod
    def from_indices(cls, signal_length: int, indices: Array) -> IntervalSet:
        return cls(signal_length, indices[:, None] + np.arange(2))

    @classmethod
    def from_predicate(cls, signal: Signal, predicate: Callable[[Array], ArrayLike]) -> IntervalSet:
        """Collect the samples that satisfy `predicate`, which maps a block to one boolean per sample."""

        def find_edges(start: int, stop: int) -> Array:
            mask = predicate(signal.read(start, stop))
            return start + np.flatnonzero(np.diff(mask, prepend=False, append=False))

        return cls(signal.sample_count, np.concatenate(list(map_block_ranges(signal, find_edges))))

    @property
    def ranges(self) -> Array:
        """Rows of [start, stop), of shape (interval_count, 2)."""
        return np.column_stack([self.starts, self.stops])

    def __bool__(self) -> bool:
        return self.sample_count > 0

    def __invert__(self) -> IntervalSet:
        edges = np.concatenate([[0], self.ranges.ravel(), [self.signal_length]])
        return IntervalSet(self.signal_length, edges)

    def __or__(self, other: IntervalSet) -> IntervalSet:
        return IntervalSet(self.signal_length, np.concatenate([self.ranges, other.ranges]))

    def __sub__(self, other: IntervalSet) -> IntervalSet:
        return ~(~self | other)

    def drop_shorter_than(self, min_length: int) -> IntervalSet:
        return IntervalSet(self.signal_length, self.ranges[self.stops - self.starts >= min_length])

    def fill_gaps(self, min_length: int) -> IntervalSet:
        """Join the intervals that are fewer than `min_length` samples apart."""
        gaps = np.column_stack([self.stops[:-1], self.starts[1:]])
        return self | IntervalSet(self.signal_length, gaps[gaps[:, 1] - gaps[:, 0] < min_length])

    def crop(self, start: int, stop: int) -> IntervalSet:
        """Return the samples from `start` to `stop` (exclusive), counted from `start`."""
        return IntervalSet(stop - start, self.ranges - start)

    def dilate(self, margin: int) -> IntervalSet:
        """Extend every interval by `margin` samples on each side."""
        return IntervalSet(self.signal_length, self.ranges + np.array([-margin, margin]))

    def to_boolean_mask(self, start: int, stop: int) -> Array:
        """Return whether each sample from `start` to `stop` (exclusive) is in the set."""
        first, last = np.searchsorted(self.stops, start, "right"), np.searchsorted(self.starts, stop)
        edges = np.column_stack([self.starts[first:last], self.stops[first:last]]).ravel().clip(start, stop)
        return np.repeat(np.arange(len(edges) + 1) % 2 == 1, np.diff(edges, prepend=start, append=stop))
