"""Resampling without a filter, which keeps sample values and gaps as they are."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal


class ZeroOrderHoldSignal(Signal):
    """`base` at a length of `sample_count`, by repeating or dropping samples."""

    def __init__(self, base: Signal, sample_count: int) -> None:
        self._base = base
        self.channel_count, self.sample_count = base.channel_count, sample_count

    def read(self, start: int, stop: int) -> Array:
        # An empty range still reads one sample, which gives the result its dtype.
        indices = np.arange(start, max(stop, start + 1)).clip(max=self.sample_count - 1)
        base_indices = indices * self._base.sample_count // self.sample_count
        block = self._base.read(int(base_indices[0]), int(base_indices[-1]) + 1)
        return block[:, base_indices[: stop - start] - base_indices[0]]
