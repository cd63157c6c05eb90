import numpy as np
import pytest
from helpers.rooms import SAMPLE_RATE, generate_speech, generate_turns, simulate_meeting, simulate_room

from icasep.acoustics.detection.diarization import diarize_speakers
from icasep.dsp.signal import InMemorySignal


def diarize_mixture(mixture):
    return diarize_speakers(InMemorySignal(mixture.T), SAMPLE_RATE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("speaker_count", "microphone_count"), [(1, 2), (1, 6), (2, 2), (3, 2), (2, 8), (5, 4)]
)
def test_diarization_counts_speakers(speaker_count, microphone_count):
    round_count = 3 if speaker_count < 3 else 2
    mixture, _ = simulate_meeting(
        generate_turns([*range(speaker_count)] * round_count), microphone_count, taps=60
    )
    assert diarize_mixture(mixture).speaker_count == speaker_count


def test_diarization_counts_swaying_speaker_once():
    source = generate_speech(1, 24)
    first_position, second_position = (simulate_room(source, taps=200, seed=seed)[0] for seed in (1, 2))
    weight = 0.5 + 0.06 * np.sin(2 * np.pi * np.arange(len(first_position)) / SAMPLE_RATE / 8)[:, None]
    assert diarize_mixture(weight * first_position + (1 - weight) * second_position).speaker_count == 1


def test_diarization_returns_none_for_stationary_sources(rng):
    assert diarize_mixture(simulate_room(rng.standard_normal((2, 6 * SAMPLE_RATE)))[0]) is None


@pytest.mark.parametrize("speaker_count", [1, 2])
def test_diarization_counts_simultaneous_speakers_in_short_noisy_clip(speaker_count):
    mixture, _ = simulate_meeting(generate_speech(speaker_count, 4), 4, noise=0.4)
    assert diarize_mixture(mixture).speaker_count == speaker_count
