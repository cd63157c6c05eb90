"""The post-nonlinear loss and its entropy estimator."""

import numpy as np
import pytest
from helpers.post_nonlinear import MIXING, generate_sources, mix_and_distort

from icasep.ica.source_models.kernel_entropy import KernelEntropyEstimator
from icasep.ica.source_models.mutual_information import MutualInformationLoss


def test_kernel_entropy_matches_analytic_values():
    rng = np.random.default_rng(0)
    cases = [
        (rng.normal(size=50_000), np.log(2 * np.pi * np.e) / 2),
        (rng.laplace(size=50_000), 1 + np.log(2)),
        (3 * rng.random(50_000), np.log(3)),
    ]
    for samples, expected in cases:
        entropy, _ = KernelEntropyEstimator.fit(samples, (0.2, 0.05, 0.01)).estimate_entropy(samples)

        assert entropy == pytest.approx(expected, abs=0.015)


def test_mutual_information_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    mixture = mix_and_distort(generate_sources(2000)).T
    knots = np.quantile(mixture, np.linspace(0, 1, 9), axis=1).T
    parameters = np.c_[np.linalg.inv(MIXING), 0.2 * rng.normal(size=(3, 8))]
    loss = MutualInformationLoss(mixture, knots, parameters, (0.2,))
    gradient = loss.evaluate(parameters).gradient

    for _ in range(4):
        step = 1e-7 * rng.normal(size=parameters.shape)
        forward = loss.evaluate(loss.apply_step(parameters, step)).loss
        backward = loss.evaluate(loss.apply_step(parameters, -step)).loss

        assert (forward - backward) / 2 == pytest.approx(np.vdot(gradient, step), rel=1e-3)
