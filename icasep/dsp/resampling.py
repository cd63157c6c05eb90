"""Time shifts and sample rate conversion."""

from collections.abc import Iterator

import numpy as np
lazy import soxr

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import BLOCK_VALUES, iterate_block_ranges
from icasep.dsp.signal import Signal
from icasep.dsp.spool import spool_blocks

SINC_RADIUS = 32


class SlicedSignal(Signal):
    """`sample_count` samples of the zero-padded `base`, from index `start`, which may be negative."""

    def __init__(self, base: Signal, start: int, sample_count: int) -> None:
        self.base, self.start = base, start
        self.channel_count, self.sample_count = base.channel_count, sample_count

    def read(self, start: int, stop: int) -> Array:
        start, stop = start + self.start, stop + self.start
        is_in_bounds = start >= 0 and stop <= self.base.sample_count
        return self.base.read(start, stop) if is_in_bounds else self.base.read_padded(start, stop)


class SplicedSignal(Signal):
    """Sorted, disjoint `ranges` of [start, stop), each read from `base` at its shift, with zeros between."""

    def __init__(self, base: Signal, ranges: Array, shifts: Array) -> None:
        self.base, self.ranges, self.shifts = base, ranges, shifts
        self.channel_count, self.sample_count = base.channel_count, int(ranges[-1, 1])
        self._dtype = base.read(0, min(1, base.sample_count)).dtype

    def read(self, start: int, stop: int) -> Array:
        values = np.zeros((self.channel_count, stop - start), self._dtype)
        ranges = self.ranges.clip(start, stop)
        for index in np.flatnonzero(ranges[:, 0] < ranges[:, 1]):
            first, last = ranges[index].tolist()
            values[:, first - start : last - start] = self._read_shifted(
                first, last, float(self.shifts[index])
            )
        return values

    def _read_shifted(self, start: int, stop: int, shift: float) -> Array:
        """Read `base` at `shift`, by windowed sinc interpolation if that is fractional."""
        start, stop, fraction = start + round(shift), stop + round(shift), shift - round(shift)
        if not fraction:
            return self.base.read_padded(start, stop)
        distances = np.arange(-SINC_RADIUS, SINC_RADIUS + 1) - fraction
        taps = np.sinc(distances) * np.cos(np.pi / 2 * distances / (SINC_RADIUS + 1)) ** 2
        rows = self.base.read_padded(start - SINC_RADIUS, stop + SINC_RADIUS)
        return np.array([np.correlate(row, taps.astype(row.dtype)) for row in rows])


def resample_signal(signal: Signal, ratio: float) -> Signal:
    """Multiply the sample rate by `ratio`, in float32. The first sample keeps its time; gaps become zeros."""
    if ratio == 1:
        return signal

    def resample_blocks() -> Iterator[Array]:
        stream = soxr.ResampleStream(1, ratio, signal.channel_count)
        for start, stop in iterate_block_ranges(signal, BLOCK_VALUES):
            interleaved = np.ascontiguousarray(replace_nonfinite(signal.read(start, stop)).T, np.float32)
            yield stream.resample_chunk(interleaved, last=stop == signal.sample_count).T

    return spool_blocks(resample_blocks(), signal.channel_count, np.float32)
