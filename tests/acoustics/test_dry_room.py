import numpy as np
import pytest

import icasep
from icasep.acoustics.projection_back import select_reference_microphones
from tests.helpers.rooms import SAMPLE_RATE, compute_min_sdr, generate_turns


@pytest.mark.parametrize(
    ("power", "is_determined", "expected"),
    [(0.36, True, [0, 0]), (0.05, True, [0, 1]), (0.36, False, [0, 1])],
)
def test_reference_microphone_stays_first_unless_source_is_faint(power, is_determined, expected):
    image_powers = np.array([[1, power], [0.25, 1]])
    indices = select_reference_microphones(image_powers, image_powers.sum(1), is_determined=is_determined)
    assert indices.tolist() == expected


@pytest.mark.slow
def test_room_shortens_filters_for_turns_without_reverberation():
    sources = generate_turns([0, 1, 0, 1, 0, 1, 0])
    sources[1] = np.roll(sources[1], -SAMPLE_RATE // 2)
    sources /= sources.std(1, keepdims=True)
    delayed = np.roll(sources, 5, 1)
    images = np.c_[sources[0], 0.6 * delayed[1]]
    mixture = np.c_[images.sum(1), 0.5 * delayed[0] + sources[1]]
    result = icasep.separate(mixture, sample_rate=SAMPLE_RATE, method="room")
    assert result.report["details"]["frame"] <= 4096
    assert compute_min_sdr(images, result.sources) > 30
