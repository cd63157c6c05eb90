"""Offset removal for a recording that was paused, since amplifiers resume with a new DC offset."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import MaskedSignal
from icasep.dsp.signal import Signal


class OffsetCorrectedSignal(Signal):
    """A signal in which every segment between `discontinuities` is shifted to the overall mean.

    Means are taken over `valid_intervals`. `offsets`, of shape (channel_count, segment_count), is subtracted.
    """

    def __init__(self, base: Signal, discontinuities: Sequence[int], valid_intervals: IntervalSet) -> None:
        self.base, self.discontinuities = base, discontinuities
        self.channel_count, self.sample_count = base.channel_count, base.sample_count
        segments = [
            valid_intervals - ~IntervalSet(base.sample_count, bounds)
            for bounds in pairwise([0, *discontinuities, base.sample_count])
        ]
        means = np.zeros((base.channel_count, len(segments)))
        for index, segment in enumerate(segments):
            if segment:
                samples = MaskedSignal(base, segment)
                means[:, index] = compute_block_mean(samples, lambda block: [block.sum(1, float)])[0]
        lengths = np.array([segment.sample_count for segment in segments])
        overall_mean = means @ lengths[:, None] / lengths.sum()
        self.offsets = np.nan_to_num(means - overall_mean) * (lengths > 0)

    def read(self, start: int, stop: int) -> Array:
        segment_indices = np.searchsorted(self.discontinuities, np.arange(start, stop), "right")
        corrected: Array = self.base.read(start, stop) - self.offsets[:, segment_indices]
        return corrected
