import numpy as np

from icasep.acoustics.segment_selection import join_with_fades
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal, MappedSignal


def test_join_with_fades_does_not_read_skipped_samples():
    read_sizes = []

    def record_read(block):
        read_sizes.append(block.size)
        return block

    signal = MappedSignal(InMemorySignal(np.ones((1, 3000))), record_read)
    joined = join_with_fades(signal, IntervalSet(3000, np.array([[0, 1000], [2000, 3000]])))
    assert joined.read(0, 2000).shape == (1, sum(read_sizes))
