"""Factor analysis, and the source count that it gives."""

import numpy as np
import pytest
from helpers.noisy_mixtures import generate_noisy_mixture
from sklearn.decomposition import FactorAnalysis

from icasep.ica.statistics.factor_analysis import (
    compute_channel_directions,
    estimate_source_count,
    fit_factor_model,
)


@pytest.mark.slow
def test_factor_model_matches_scikit_learn():
    mixture = generate_noisy_mixture(8, 2, sample_count=3000).mixture
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(mixture.T, bias=True))
    whitening = (eigenvectors / np.sqrt(eigenvalues)).T
    reference = FactorAnalysis(2, tol=1e-6, max_iter=5000, svd_method="lapack").fit(mixture)

    model = fit_factor_model(compute_channel_directions(whitening), 2)

    np.testing.assert_allclose(model.noise / (whitening**2).sum(0), reference.noise_variance_, rtol=0.05)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("channel_count", "source_count"), [(4, 1), (8, 3), (8, 4), (40, 17)])
def test_source_count_is_exact_with_unequal_noise(channel_count, source_count, seed):
    mixture = generate_noisy_mixture(
        channel_count, source_count, seed, sample_count=5000, max_noise_std=1
    ).mixture

    assert estimate_source_count(np.cov(mixture.T), len(mixture)) == source_count


def test_source_count_handles_degenerate_covariances():
    rng = np.random.default_rng(0)
    sources, noise = rng.normal(size=(3, 5000)), rng.normal(size=(5, 5000))
    noiseless = rng.normal(size=(5, 3)) @ sources
    with_constant_channel = np.r_[noiseless + 0.1 * noise, np.zeros((1, 5000))]
    full_rank = rng.normal(size=(5, 5)) @ noise

    assert estimate_source_count(np.cov(noiseless), 5000) == 3
    assert estimate_source_count(np.cov(with_constant_channel), 5000) == 3
    assert estimate_source_count(np.cov(full_rank), 5000) == 5
    assert estimate_source_count(np.cov(noise), 5000) == 5
    assert estimate_source_count(np.zeros((3, 3)), 5000) == 0
