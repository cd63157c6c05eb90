from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

import icasep
from icasep.acoustics.channel_screening import find_inconsistent_channels
from icasep.dsp.signal import InMemorySignal
from tests.helpers.rooms import SAMPLE_RATE, generate_speech, generate_turns, simulate_meeting


@cache
def simulate_array(microphone_count=4):
    """Return the channels as rows, and the dry sources."""
    sources = generate_turns([0, 1, 0, 1, 0, 1])
    mixture, _ = simulate_meeting(sources, microphone_count, taps=40)
    return mixture.T / mixture.std(), sources


def find_indices(channels):
    return np.flatnonzero(find_inconsistent_channels(InMemorySignal(channels), SAMPLE_RATE)).tolist()


def add_fault(channels, fault):
    channels, indices = channels.copy(), np.arange(channels.shape[1])
    is_faulty, noise_gain = {
        "noise": (indices > 6 * SAMPLE_RATE, 2),
        "silence": (indices // SAMPLE_RATE == 3, 0),
        "dropouts": (indices % 5000 < 500, 0),
        "crackle": (indices % 2000 < 20, 5),
    }[fault]
    channels[0, is_faulty] = noise_gain * np.random.default_rng(0).standard_normal(is_faulty.sum())
    return channels


@pytest.mark.parametrize("fault", ["noise", "silence", "dropouts", "crackle"])
def test_screening_finds_faulty_microphone(fault):
    assert find_indices(add_fault(simulate_array()[0], fault)) == [0]


def test_screening_finds_processed_channel():
    channels, _ = simulate_array()
    beam = channels.mean(0)
    envelope = np.sqrt(lfilter([1e-3], [1, -0.999], beam**2) + 0.01)
    assert find_indices(np.vstack([beam / envelope**0.7, channels])) == [0]


def test_screening_finds_loopback_channel():
    channels, sources = simulate_array()
    assert find_indices(np.vstack([channels, np.roll(sources[1], -100)])) == [4]


def test_screening_keeps_close_microphone_and_remote_track():
    channels, sources = simulate_array()
    assert find_indices(np.vstack([channels, sources[0] + 0.1 * channels[1]])) == []
    assert find_indices(np.vstack([channels, generate_speech(1, 9, seed=1)])) == []


@pytest.mark.slow
def test_room_excludes_faulty_microphone():
    result = icasep.separate(add_fault(simulate_array()[0], "noise").T, sample_rate=SAMPLE_RATE)
    assert result.sources.shape[1] == 2
    assert 1 not in result.report["details"]["reference_channels"]
    assert "inconsistent_channel" in [warning["code"] for warning in result.report["warnings"]]
