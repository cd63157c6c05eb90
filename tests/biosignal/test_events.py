"""Detection of blinks and other slow transients."""

import numpy as np
import pytest
from helpers.eeg import SAMPLE_COUNT, SAMPLE_RATE, TIMES, generate_noise, generate_pulses

from icasep.biosignal.events import find_events
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal


def find_event_seconds(samples, valid_intervals=None):
    events = find_events(InMemorySignal(samples[None]), SAMPLE_RATE, valid_intervals)
    return events.find_peak_indices() / SAMPLE_RATE


@pytest.mark.parametrize("noise_level", [0, 1])
def test_find_events_times_blinks_on_drift(noise_level):
    expected = np.array([2, 5.5, 11, 13, 19, 31])
    samples = 20 * generate_pulses(expected, 0.1) + noise_level * generate_noise(0) + 3 * TIMES

    np.testing.assert_allclose(find_event_seconds(samples), expected, atol=0.02)


def test_find_events_detects_frequent_blinks():
    expected = np.arange(1, 39, 1.2)
    samples = 12 * generate_pulses(expected, 0.1) + generate_noise(0)

    np.testing.assert_allclose(find_event_seconds(samples), expected, atol=0.03)


def test_find_events_ignores_alpha_bursts():
    assert not len(
        find_event_seconds(
            generate_noise(0) + 5 * generate_noise(1, 9, 11) * generate_pulses(np.arange(4, 40, 8), 0.7)
        )
    )


def test_find_events_sets_threshold_on_valid_intervals():
    samples = 20 * generate_pulses(np.array([5.0]), 0.1) + generate_noise(0) * np.where(TIMES > 37, 5000, 1)
    seconds = find_event_seconds(samples, IntervalSet(SAMPLE_COUNT, (0, 35 * SAMPLE_RATE)))

    assert seconds[0] == pytest.approx(5, abs=0.02)
