"""Fixtures for the whole suite."""

import numpy as np
import pytest
from helpers.commands import MIXING, generate_sources, write_csv, write_wav


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run every test in an empty temporary directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def true_sources(working_directory):
    """Write mix.wav and mix.csv, and return their sources, of shape (sample_count, 3)."""
    sources = generate_sources()
    write_wav("mix.wav", sources @ MIXING.T)
    write_csv("mix.csv", sources @ MIXING.T + [10, -5, 0], "abc")
    return sources
