"""Views of a signal in which some intervals are omitted, interpolated or replaced with NaN."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal

# A read is split in two if it would fetch more than this many base samples for each one that it returns.
MAX_OVERREAD_RATIO = 4


class MaskedSignal(Signal):
    """The samples in `intervals`, concatenated. x = A s still holds, but time jumps at `segment_starts`."""

    def __init__(self, base: Signal, intervals: IntervalSet) -> None:
        self.base, self.intervals = base, intervals
        self.channel_count, self.sample_count = base.channel_count, intervals.sample_count
        lengths = intervals.stops - intervals.starts
        self.segment_starts: Array = np.cumsum(lengths) - lengths

    def to_base_indices(self, indices: Array) -> Array:
        """Convert sample indices of this signal to those of `base`."""
        segments = np.searchsorted(self.segment_starts, indices, "right") - 1
        base_indices: Array = indices - self.segment_starts[segments] + self.intervals.starts[segments]
        return base_indices

    def read(self, start: int, stop: int) -> Array:
        if start == stop:
            return self.base.read(0, 0)
        base_start, base_stop = (self.to_base_indices(np.array([start, stop - 1])) + np.arange(2)).tolist()
        if base_stop - base_start > MAX_OVERREAD_RATIO * (stop - start):
            middle = (start + stop) // 2
            return np.hstack([self.read(start, middle), self.read(middle, stop)])
        block = self.base.read(base_start, base_stop)
        if base_stop - base_start == stop - start:
            return block
        return block.compress(self.intervals.to_boolean_mask(base_start, base_stop), 1)

    def read_segments(self, starts: Array, length: int) -> Array:
        base_starts = self.to_base_indices(starts)
        values = np.array(self.base.read_segments(base_starts, length))
        crosses_boundary = self.to_base_indices(starts + length - 1) - base_starts >= length
        for index in np.flatnonzero(crosses_boundary).tolist():
            values[:, index * length : (index + 1) * length] = self.read(
                starts[index], starts[index] + length
            )
        return values


def select_intervals(signal: Signal, intervals: IntervalSet) -> Signal:
    """Concatenate the samples in `intervals`. If those are all the samples, return `signal`."""
    return signal if intervals.sample_count == signal.sample_count else MaskedSignal(signal, intervals)


class InterpolatedSignal(Signal):
    """A signal with `gaps` linearly interpolated. Every channel is treated alike, so x = A s still holds."""

    def __init__(self, base: Signal, gaps: IntervalSet) -> None:
        self.base, self.gaps = base, gaps
        self.channel_count, self.sample_count = base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        gaps = self.gaps
        block, is_missing = self.base.read(start, stop), gaps.to_boolean_mask(start, stop)
        if not is_missing.any():
            return block
        # A gap that crosses an end of the block needs the nearest valid sample outside it.
        first, last = np.searchsorted(gaps.stops, [start, stop - 1], "right").tolist()
        before = [gaps.starts[first] - 1] if is_missing[0] and gaps.starts[first] else []
        after = [gaps.stops[last]] if is_missing[-1] and gaps.stops[last] < self.sample_count else []
        valid_indices = np.r_[before, start + np.flatnonzero(~is_missing), after]
        valid_values = np.hstack(
            [
                *(self.base.read(index, index + 1) for index in before),
                block[:, ~is_missing],
                *(self.base.read(index, index + 1) for index in after),
            ]
        )
        missing_indices = start + np.flatnonzero(is_missing)
        interpolated = block.copy()
        interpolated[:, is_missing] = [np.interp(missing_indices, valid_indices, row) for row in valid_values]
        return interpolated


def interpolate_intervals(signal: Signal, gaps: IntervalSet) -> Signal:
    """Interpolate linearly across `gaps`. If there are none, return `signal`."""
    return InterpolatedSignal(signal, gaps) if gaps else signal


class NanFilledSignal(Signal):
    """A signal with NaN in every channel during `gaps`."""

    def __init__(self, base: Signal, gaps: IntervalSet) -> None:
        self.base, self.gaps = base, gaps
        self.channel_count, self.sample_count = base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        return np.where(self.gaps.to_boolean_mask(start, stop), np.nan, self.base.read(start, stop))


def find_gaps(signal: Signal) -> IntervalSet:
    """Find the samples at which any channel is NaN or infinite."""
    return IntervalSet.from_predicate(signal, lambda block: ~np.isfinite(block).all(0))
