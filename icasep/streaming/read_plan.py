"""Measurement of the input context that a model's outputs need, by tracing its reads."""

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.streaming.sample_buffer import UNBOUNDED_SAMPLE_COUNT

# Far from the start, so that the measurement applies to the steady state.
PROBE_SAMPLE_INDEX = 1 << 30
# Each read also computes its context, so it is at least about this fraction of the lookahead long.
MIN_READ_FRACTION = 1 / 8


class ReadPlan(NamedTuple):
    """How to read a model's outputs with the least delay. The defaults describe a memoryless model."""

    context_length: int = 0
    """The number of input samples that one output sample depends on."""
    lookahead_length: int = 0
    """The number of input samples that a read needs beyond its end."""
    read_length: int = 1
    phase: int = 0
    """Reads end at indices that equal this modulo `read_length`."""


class _ProbeSignal(Signal):
    """Zeros. Records the start and stop of every read."""

    def __init__(self, channel_count: int) -> None:
        self.channel_count = channel_count
        self.sample_count = UNBOUNDED_SAMPLE_COUNT
        self.read_bounds: list[int] = []

    def read(self, start: int, stop: int) -> Array:
        self.read_bounds += [start, stop]
        return np.zeros((self.channel_count, stop - start))


def measure_read_plan(apply_model: Callable[[Signal], Signal], channel_count: int) -> ReadPlan:
    """Plan the reads of `apply_model(mixture)`, for a model that has memory."""
    probe = _ProbeSignal(channel_count)

    def measure_input_stop(output_index: int) -> int:
        probe.read_bounds.clear()
        apply_model(probe).read(output_index, output_index + 1)
        return max(probe.read_bounds)

    input_stop = measure_input_stop(PROBE_SAMPLE_INDEX)
    context_length = input_stop - min(probe.read_bounds)
    probe_lookahead = input_stop - PROBE_SAMPLE_INDEX

    # With frames, the required input grows by a hop at a time. A read should end just before such a step.
    indices = range(PROBE_SAMPLE_INDEX + 1, input_stop + 1)
    if measure_input_stop(indices[0]) > input_stop:
        step_index = indices[0]
    else:
        step_index = indices[bisect_right(indices, input_stop, key=measure_input_stop)]
    hop_length = measure_input_stop(step_index) - input_stop
    read_length = hop_length * max(int(MIN_READ_FRACTION * probe_lookahead / hop_length), 1)
    return ReadPlan(context_length, input_stop - step_index, read_length, step_index % read_length)
