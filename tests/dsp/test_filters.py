from itertools import pairwise

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

from icasep.dsp.blocks import read_all
from icasep.dsp.filters import apply_highpass
from icasep.dsp.signal import InMemorySignal


@pytest.mark.parametrize("cutoff", [0.05, 0.01, 0.002])
def test_highpass_matches_forward_backward_butterworth(cutoff, rng):
    random_walks = rng.normal(size=(16, 100_000)).cumsum(1) + 1e6
    expected = sosfiltfilt(butter(4, cutoff, "high", fs=1, output="sos"), random_walks)
    error = read_all(apply_highpass(InMemorySignal(random_walks), cutoff)) - expected

    assert error[:, 2999:-2999].std() < (0.01 if cutoff > 0.01 else 0.001) * expected.std()


@pytest.mark.parametrize("sample_count", [20_011, 20_026, 130])
def test_highpass_removes_a_ramp_up_to_the_edges_for_any_read_ranges(sample_count):
    ramps = InMemorySignal(np.arange(2.0 * sample_count).reshape(2, -1))
    filtered = apply_highpass(ramps, 1 / 500)
    edges = [0, 3, 3, 70, sample_count - 40, sample_count - 1, sample_count, sample_count]
    concatenated = np.hstack([filtered.read(start, stop) for start, stop in pairwise(edges)])

    np.testing.assert_allclose(concatenated, filtered.read(0, sample_count), atol=1e-9)
    assert np.abs(concatenated).max() < (1e-4 if sample_count > 500 else 0.3) * sample_count
