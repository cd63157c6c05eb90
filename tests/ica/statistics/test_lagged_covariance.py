"""Time-lagged covariances."""

import numpy as np
from helpers import synthetic
from helpers.equations import to_float32_signal

from icasep.ica.statistics.lagged_covariance import compute_lagged_covariances


def test_lagged_covariance_matches_equation_across_blocks(rng):
    z, lag = synthetic.generate_autoregressive(rng, 3, 150_000).T, 7
    expected = z[:, :-lag] @ z[:, lag:].T / z.shape[1]

    (covariance,) = compute_lagged_covariances(to_float32_signal(z), [lag])

    np.testing.assert_allclose(covariance, (expected + expected.T) / 2, atol=1e-6)
