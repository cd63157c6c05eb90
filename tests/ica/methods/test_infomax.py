"""The extended Infomax rule."""

import numpy as np
from helpers.equations import to_float32_signal

from icasep.ica.methods.infomax import ExtendedInfomaxLoss


def test_infomax_gradient_matches_equation(whitened, unmixing):
    y = unmixing @ whitened
    k = np.sign(np.mean(np.cosh(y) ** -2, axis=1) * np.mean(y**2, axis=1) - np.mean(y * np.tanh(y), axis=1))
    expected = np.eye(3) - (k[:, None] * np.tanh(y) @ y.T + y @ y.T) / y.shape[1]

    loss = ExtendedInfomaxLoss(to_float32_signal(whitened), unmixing)

    np.testing.assert_allclose(-loss.evaluate(unmixing).gradient, expected, atol=1e-5)
