"""Tests of speech activity detection."""

import numpy as np
import pytest

from icasep.dsp.activity import detect_activity, find_active_segments, measure_speech_power
from icasep.dsp.signal import InMemorySignal

SAMPLE_RATE = 8000


def make_power(*ranges, noise=1e-4):
    """Return 30 s of frame powers, which are `level` in each (start, stop, level)."""
    power = np.full(1500, noise, float)
    for start, stop, level in ranges:
        power[start:stop] += level
    return power


def assert_activity(power, expected, input_power=None):
    activity = detect_activity(power, power if input_power is None else input_power, 0.02)
    np.testing.assert_allclose(activity.ranges, np.reshape(expected, (-1, 2)), atol=1)


def test_detect_activity_fills_short_pauses_and_drops_clicks():
    assert_activity(
        make_power((100, 150, 1), (165, 250, 1), (300, 400, 1), (700, 701, 3)), [100, 250, 300, 400]
    )


def test_detect_activity_ignores_residual_crosstalk():
    power = make_power((100, 200, 1), (500, 600, 0.5))
    assert_activity(power, [100, 200], power + make_power((500, 600, 30)))


def test_detect_activity_ignores_sounds_far_below_the_speech_level():
    assert_activity(make_power((100, 200, 1), (200, 260, 0.01), (500, 600, 0.05)), [100, 200])


def test_detect_activity_ignores_faint_artefacts_in_the_output_of_an_absent_speaker():
    power = make_power((210, 230, 1e-3), noise=1e-7)
    assert_activity(power, [], power + make_power((100, 200, 1), noise=0))


def test_detect_activity_keeps_speech_beside_a_loud_transient():
    assert_activity(make_power((100, 200, 1), (300, 400, 1), (700, 706, 300)), [100, 200, 300, 400, 699, 707])


def test_detect_activity_follows_a_step_of_the_noise_level():
    assert_activity(
        make_power((100, 200, 5), (700, 1500, 0.3), (1000, 1100, 10), noise=0), [100, 200, 1000, 1100]
    )


@pytest.mark.parametrize(("sample_count", "std"), [(0, 1), (100, 1), (400, 1), (40_000, 1), (40_000, 0)])
def test_find_active_segments_finds_none_in_noise_or_silence(rng, sample_count, std):
    (power,) = measure_speech_power(InMemorySignal(std * rng.normal(size=(1, sample_count))), SAMPLE_RATE)
    assert find_active_segments(power, power, SAMPLE_RATE) == []


def test_find_active_segments_ignores_hum_offset_and_gaps(rng):
    times = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
    signal = rng.normal(size=len(times)) * np.where(abs(times - 3) < 1, 1, 0.05)
    signal += 100 + 3 * np.sin(2 * np.pi * 50 * times)
    signal[:160] = np.nan
    (power,) = measure_speech_power(InMemorySignal(signal[None]), SAMPLE_RATE)
    np.testing.assert_allclose(find_active_segments(power, power, SAMPLE_RATE), [[2, 4]], atol=0.03)
