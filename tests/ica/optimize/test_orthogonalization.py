"""The three orthogonalisations against their equations."""

import numpy as np
from scipy.linalg import fractional_matrix_power

from icasep.dsp.arrays import normalize_rows, orthogonalize_symmetric
from icasep.ica.optimize.orthogonalization import OrthogonalityConstraint, orthogonalize_iteratively


def test_symmetric_orthogonalization_matches_equation(rng):
    w = rng.normal(size=(3, 3))

    np.testing.assert_allclose(
        orthogonalize_symmetric(w), fractional_matrix_power(w @ w.T, -0.5) @ w, atol=1e-10
    )


def test_iterative_orthogonalization_matches_symmetric(rng):
    w = rng.normal(size=(3, 3))

    np.testing.assert_allclose(orthogonalize_iteratively(w), orthogonalize_symmetric(w), atol=1e-10)


def test_deflation_constraint_matches_gram_schmidt(rng):
    extracted, w = orthogonalize_symmetric(rng.normal(size=(3, 3)))[:2], rng.normal(size=3)
    residual = w - sum((w @ w_j) * w_j for w_j in extracted)

    (constrained,) = OrthogonalityConstraint(extracted, normalize_rows).enforce(w[None])

    np.testing.assert_allclose(constrained, residual / np.linalg.norm(residual))
