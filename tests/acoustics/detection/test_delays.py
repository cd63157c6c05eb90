"""The two tests for inter-channel delays."""

import numpy as np
import pytest
from helpers.rooms import SAMPLE_RATE, generate_speech, generate_turns

from icasep.acoustics.detection.delays import DELAY_Z_SCORE_THRESHOLD, compute_delay_z_score
from icasep.acoustics.detection.phase import measure_phase_differences
from icasep.dsp.signal import InMemorySignal
from icasep.pipeline.method_selection import DELAY_THRESHOLDS


@pytest.mark.slow
@pytest.mark.parametrize("channel_count", [2, 3, 20])
def test_delay_z_score_distinguishes_delayed_from_instantaneous_mixtures(channel_count):
    sources = generate_speech(channel_count + 1)
    mixing = np.random.default_rng(channel_count).standard_normal((channel_count, channel_count + 1))
    t = np.arange(sources.shape[1])
    tones = np.array([np.sin(t * np.pi / 20), t % 30 - 14.5, np.sign(np.sin(t * np.pi / 25 + 1))])
    for instantaneous in (
        mixing @ sources,
        mixing[:, :3] @ tones,
        mixing @ sources[:, :3000],
        mixing @ sources[:, :50],
        np.zeros_like(sources),
    ):
        assert compute_delay_z_score(InMemorySignal(instantaneous)) < DELAY_Z_SCORE_THRESHOLD
    delayed = mixing[:, :2] @ sources[:2] + mixing[:, 1:3] @ np.roll(sources[:2], 1, axis=1)
    assert compute_delay_z_score(InMemorySignal(delayed)) > DELAY_Z_SCORE_THRESHOLD


def test_phase_differences_detect_opposite_delays(rng):
    first, second = generate_turns([0, 1] * 3)
    delayed = np.array([first + second, np.roll(first, 1) + np.roll(second, -1)])
    instantaneous = rng.standard_normal((3, 2)) @ generate_speech(2)
    threshold = DELAY_THRESHOLDS.min_phase_z_score
    assert measure_phase_differences(InMemorySignal(delayed), SAMPLE_RATE).z_score > threshold
    assert measure_phase_differences(InMemorySignal(instantaneous), SAMPLE_RATE).z_score < threshold
