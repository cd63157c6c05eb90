"""Picard against the methods whose optima it shares."""

import numpy as np
from helpers import synthetic

import icasep


def test_picard_reaches_infomax_optimum(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_mixed_kurtosis(rng, 5))

    infomax = icasep.separate(mixture, "infomax", tol=1e-5)
    picard = icasep.separate(mixture, "picard", tol=1e-5)

    np.testing.assert_allclose(infomax.unmixing, picard.unmixing, atol=2e-3)


def test_orthogonal_picard_reaches_fastica_fixed_point(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_mixed_kurtosis(rng, 4))

    picard = icasep.separate(mixture, "picard", constraint="orthogonal", tol=1e-5)
    fastica = icasep.separate(mixture, "fastica", tol=1e-10)

    np.testing.assert_allclose(picard.unmixing, fastica.unmixing, atol=1e-3)
