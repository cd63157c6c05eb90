"""Fixtures for the tests of `mix` and `score`."""

import numpy as np
import pytest
import soundfile
from helpers.commands import generate_sources, write_wav


@pytest.fixture
def source_signals():
    """Write dry/a.wav to dry/c.wav, and return their samples, of shape (sample_count, 3)."""
    for name, source in zip("abc", generate_sources().T, strict=True):
        write_wav(f"dry/{name}.wav", source)
    return np.stack([soundfile.read(f"dry/{name}.wav")[0] for name in "abc"], 1)
