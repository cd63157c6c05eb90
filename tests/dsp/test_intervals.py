"""Interval sets, and the signal views that are built on them, against boolean masks."""

import numpy as np
import pytest

from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import InterpolatedSignal, MaskedSignal
from icasep.dsp.signal import InMemorySignal

SAMPLE_COUNT = 300


def generate_intervals(rng):
    """Return a random `IntervalSet` and the equivalent boolean mask."""
    starts = rng.integers(-10, SAMPLE_COUNT, 12)
    ranges = np.c_[starts, starts + rng.choice([0, 1, 2, 9, 60], 12)]
    indices = np.arange(SAMPLE_COUNT)
    return IntervalSet(SAMPLE_COUNT, ranges), ((ranges[:, :1] <= indices) & (indices < ranges[:, 1:])).any(0)


@pytest.mark.parametrize("seed", range(10))
def test_interval_set_operations_match_boolean_masks(seed):
    rng = np.random.default_rng(seed)
    (a, mask_a), (b, mask_b) = generate_intervals(rng), generate_intervals(rng)

    for intervals, mask in ((a, mask_a), (~a, ~mask_a), (a | b, mask_a | mask_b), (a - b, mask_a & ~mask_b)):
        from_mask = IntervalSet.from_predicate(InMemorySignal(mask[None]), lambda block: block[0])
        np.testing.assert_array_equal(intervals.to_boolean_mask(17, 250), mask[17:250])
        np.testing.assert_array_equal(from_mask.ranges, intervals.ranges)
        assert intervals.sample_count == mask.sum()


@pytest.mark.parametrize("seed", range(10))
def test_masked_and_interpolated_signals_read_any_range(seed):
    rng = np.random.default_rng(seed)
    values, (intervals, mask) = rng.random((2, SAMPLE_COUNT)), generate_intervals(rng)
    interpolated = [np.interp(np.arange(SAMPLE_COUNT), np.flatnonzero(mask), row[mask]) for row in values]

    for signal, expected in (
        (MaskedSignal(InMemorySignal(values), intervals), values[:, mask]),
        (InterpolatedSignal(InMemorySignal(values), ~intervals), np.array(interpolated)),
    ):
        for start, stop in np.sort(rng.integers(signal.sample_count + 1, size=(30, 2))):
            np.testing.assert_allclose(signal.read(start, stop), expected[:, start:stop])
        starts = rng.integers(signal.sample_count - 4, size=9)
        indices = np.add.outer(starts, range(5)).ravel()
        np.testing.assert_allclose(signal.read_segments(starts, 5), expected[:, indices])
