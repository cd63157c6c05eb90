"""Inputs for the tests that compare an update rule with its equation."""

import pytest
from helpers import synthetic
from helpers.equations import whiten_mixture

from icasep.dsp.arrays import orthogonalize_symmetric


@pytest.fixture
def whitened(rng):
    """A white mixture of two Laplacian sources and a uniform one, of shape (3, 6000)."""
    return whiten_mixture(synthetic.mix_sources(rng, synthetic.generate_mixed_kurtosis(rng, 3, 6000)))


@pytest.fixture
def unmixing(rng):
    """A random orthogonal matrix of shape (3, 3)."""
    return orthogonalize_symmetric(rng.normal(size=(3, 3)))
