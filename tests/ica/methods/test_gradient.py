"""The batch gradient rule."""

import numpy as np
import pytest
from helpers import synthetic
from helpers.equations import CONTRAST_EQUATIONS, to_float32_signal

import icasep
from icasep.ica.methods.gradient import compute_gradient
from icasep.ica.optimize.contrasts import create_contrast


@pytest.mark.parametrize(("name", "alpha"), CONTRAST_EQUATIONS)
def test_gradient_matches_equation(name, alpha, whitened, unmixing):
    contrast, g, _ = CONTRAST_EQUATIONS[name, alpha]
    z, y = whitened, unmixing @ whitened
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    expected_gamma = contrast(y).mean(1) - contrast(nodes) @ weights / weights.sum()
    expected_gradient = np.sign(expected_gamma)[:, None] * g(y) @ z.T / z.shape[1]

    gamma, gradient = compute_gradient(create_contrast(name, alpha), to_float32_signal(z), unmixing)

    np.testing.assert_allclose(gamma, expected_gamma, atol=1e-5)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5)


def test_gradient_initial_step_size_needs_no_adaptation(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 24, 8000))

    assert icasep.separate(mixture, "gradient").iterations <= 14
