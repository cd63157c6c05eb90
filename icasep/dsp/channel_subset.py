"""Lazy views that select or replace a subset of a signal's channels."""

from itertools import groupby
from operator import itemgetter

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal


def select_channels(signal: Signal, indices: list[int]) -> Signal:
    """Return a view of the channels at `indices`, in that order."""
    if indices == list(range(signal.channel_count)):
        return signal
    if isinstance(signal, StackedSignal) and indices:
        # Only the parts that hold a selected channel are read.
        origins = [(part, row) for part in signal.signals for row in range(part.channel_count)]
        runs = groupby((origins[index] for index in indices), itemgetter(0))
        subset = StackedSignal([select_channels(part, [row for _, row in run]) for part, run in runs])
        subset.sample_count = signal.sample_count
        return subset
    return MappedSignal(signal, lambda block: block[indices], len(indices))


def replace_channels(signal: Signal, indices: list[int], replacement: Signal) -> Signal:
    """Return a float64 view of `signal` in which the channels at `indices` come from `replacement`.

    Where `replacement` is not finite, the original sample is kept.
    """

    def merge_block(stacked: Array) -> Array:
        merged = stacked[: signal.channel_count].astype(np.float64)
        new_values = stacked[signal.channel_count :]
        is_finite = np.isfinite(new_values)
        merged[indices] = new_values if is_finite.all() else np.where(is_finite, new_values, merged[indices])
        return merged

    return MappedSignal(StackedSignal([signal, replacement]), merge_block, signal.channel_count)
