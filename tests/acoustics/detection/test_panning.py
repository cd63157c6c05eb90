import numpy as np
import pytest
from helpers.rooms import SAMPLE_RATE, generate_speech

from icasep.acoustics.detection.panning import estimate_pan_positions, may_have_three_positions
from icasep.dsp.signal import InMemorySignal


def pan_speech(degrees, gains=1):
    radians = np.radians(degrees)
    return InMemorySignal(
        gains * np.array([np.cos(radians), np.sin(radians)]) @ generate_speech(len(degrees))
    )


@pytest.mark.parametrize("degrees", [[20, 70], [10, 45, 80], [5, 30, 55, 85]])
def test_pan_positions_match_sources(degrees):
    positions = estimate_pan_positions(pan_speech(degrees), SAMPLE_RATE)
    assert positions.count_distribution.most_probable_count == len(degrees)
    np.testing.assert_allclose(np.sort(positions.degrees[: len(degrees)]), degrees, atol=1.5)


def test_pan_screening_passes_weak_third_source_and_rejects_pair():
    assert may_have_three_positions(pan_speech([10, 45, 80], [1, 1, 0.3]), SAMPLE_RATE)
    assert not may_have_three_positions(pan_speech([20, 70]), SAMPLE_RATE)
