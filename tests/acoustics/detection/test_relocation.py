import numpy as np
import pytest
from helpers.rooms import SAMPLE_RATE, compute_min_sdr, generate_turns, simulate_meeting

import icasep
from icasep.acoustics.detection.relocation import detect_relocations
from icasep.dsp.signal import InMemorySignal

# Source 2 replaces source 1 after 18 s.
RELOCATION_TURNS = [0, 1] * 6 + [0, 2] * 6


@pytest.mark.slow
def test_relocation_warning_gives_time_and_sources_stay_separated():
    mixture, images = simulate_meeting(generate_turns(RELOCATION_TURNS), 3, taps=60)
    result = icasep.separate(mixture, sample_rate=SAMPLE_RATE)
    (warning,) = result.report["warnings"]
    assert "last heard at 18 s" in warning["message"]
    assert compute_min_sdr(images, result.sources) > 20


def test_detect_relocations_ignores_order_of_few_turns():
    assert not detect_relocations(InMemorySignal(generate_turns([0, 1, 0, 2, 0, 2])), SAMPLE_RATE)


@pytest.mark.parametrize(("pitch_hz", "expected_count"), [(125, 1), (200, 0)])
def test_detect_relocations_requires_similar_pitch(pitch_hz, expected_count):
    is_active = generate_turns(RELOCATION_TURNS) != 0
    sawtooth = np.outer([160, 120, pitch_hz], np.arange(is_active.shape[1])) / SAMPLE_RATE % 1 - 0.5
    assert len(detect_relocations(InMemorySignal(is_active * sawtooth), SAMPLE_RATE)) == expected_count
