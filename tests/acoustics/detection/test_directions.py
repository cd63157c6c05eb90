import numpy as np
import pytest
from helpers.panned_mixes import SAMPLE_RATE, create_pan_matrix, generate_voices

from icasep.acoustics.detection.directions import count_directions
from icasep.dsp.signal import InMemorySignal


@pytest.mark.slow
@pytest.mark.parametrize("source_count", [2, 3, 4, 5])
def test_count_directions_finds_panned_sources(source_count):
    mixture = create_pan_matrix(source_count) @ generate_voices(source_count, 8 * SAMPLE_RATE).T
    assert count_directions(InMemorySignal(mixture)) == source_count


def test_count_directions_finds_no_extra_source_in_determined_mixtures():
    rng = np.random.default_rng(0)
    sources, time = generate_voices(2).T, np.arange(5 * SAMPLE_RATE)
    mixing = np.array([[1, 0.9], [0.8, 1]])
    mixtures = {
        "anisotropic noise": mixing @ sources + [[0.1], [0.001]] * rng.normal(size=sources.shape),
        "square waves": mixing @ np.sign(np.sin(np.outer([0.05, 0.15], time))),
        "white sources": mixing @ rng.laplace(size=sources.shape),
        "delays": sources + 0.6 * np.roll(sources[::-1], 5, axis=1),
        "duplicate channels": sources[[0, 0]],
        "silence": np.zeros_like(sources),
    }
    counts = {name: count_directions(InMemorySignal(mixture)) for name, mixture in mixtures.items()}
    assert counts == dict.fromkeys(mixtures, 2)
