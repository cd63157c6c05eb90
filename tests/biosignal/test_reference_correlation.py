"""Matching of sources to a reference channel."""

import numpy as np
from helpers.eeg import BLINKS, SAMPLE_COUNT, SAMPLE_RATE, TIMES, generate_background, generate_noise

from icasep.biosignal.reference_correlation import match_reference
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal


def test_match_reference_ignores_drift():
    sources = [TIMES / 4 + generate_background(0), generate_background(1)]
    signal = InMemorySignal(np.array([*sources, 100 * TIMES + generate_noise(2)]))
    match = match_reference(signal, ~IntervalSet(SAMPLE_COUNT), SAMPLE_RATE, None, is_scalp=False)

    assert not match.is_match.any()


def test_match_reference_finds_slow_events_under_broadband_noise():
    noise = np.random.default_rng(0).normal(size=SAMPLE_COUNT)
    signal = InMemorySignal(np.array([BLINKS + 0.01 * noise, generate_background(1), BLINKS + 0.25 * noise]))
    match = match_reference(signal, ~IntervalSet(SAMPLE_COUNT), SAMPLE_RATE, None, is_scalp=False)

    assert not match.has_strong_events
    assert match.is_slow_match.tolist() == [True, False]
