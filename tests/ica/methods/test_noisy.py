"""Noisy ICA against the true mixing matrix and its Wiener filter."""

import numpy as np
import pytest
from helpers.noisy_mixtures import generate_noisy_mixture
from helpers.synthetic import compute_sdr, get_warning_codes, match_sources

import icasep
from icasep.errors import InputError


@pytest.mark.slow
@pytest.mark.parametrize(("channel_count", "source_count"), [(8, 3), (16, 5), (6, 3), (4, 3), (3, 1)])
def test_noisy_matches_oracle_wiener_filter_and_mixing(channel_count, source_count):
    mixture, sources, mixing, noise_std = generate_noisy_mixture(channel_count, source_count)
    oracle = mixture @ np.linalg.solve(mixing @ mixing.T + np.diag(noise_std**2), mixing)

    result = icasep.separate(mixture, method="noisy")

    assert result.sources.shape == sources.shape
    sdr, order = match_sources(sources, result.sources)
    assert compute_sdr(sources, oracle).mean() - sdr.mean() < 0.3
    estimated_mixing = result.mixing[:, order]
    signs = np.sign((estimated_mixing * mixing).sum(0))
    assert np.linalg.norm(estimated_mixing * signs - mixing) < 0.04 * np.linalg.norm(mixing)
    assert result.report["converged"]


def test_noisy_reports_noise_std_and_sir():
    mixture, sources, _, noise_std = generate_noisy_mixture(8, 3)

    result = icasep.separate(mixture, method="noisy")

    np.testing.assert_allclose(result.report["details"]["noise_std"], noise_std, rtol=0.15)
    sdr, order = match_sources(sources, result.sources)
    estimated_sir = np.array([source["estimated_sir_db"] for source in result.report["sources"]])
    np.testing.assert_allclose(estimated_sir[order], sdr, atol=1.5)


def test_noisy_is_invariant_to_scaled_duplicate_and_constant_channels():
    mixture, scales = generate_noisy_mixture(8, 3).mixture, np.geomspace(1e-12, 1e3, 8)
    degenerate = np.c_[np.zeros(len(mixture)), mixture * scales, mixture[:, 2]]

    reference, result = icasep.separate(mixture, method="noisy"), icasep.separate(degenerate, method="noisy")

    assert result.sources.shape == reference.sources.shape
    assert compute_sdr(reference.sources, result.sources).min() > 40
    noise_std = reference.report["details"]["noise_std"]
    expected = [0, *(noise_std * scales), noise_std[2]]
    np.testing.assert_allclose(result.report["details"]["noise_std"], expected, rtol=0.02)


def test_noisy_warns_of_too_few_channels():
    result = icasep.separate(generate_noisy_mixture(2, 2, max_noise_std=0.4).mixture, method="noisy")

    assert "noise_not_identified" in get_warning_codes(result)


def test_noisy_warns_of_unexplained_covariance():
    result = icasep.separate(generate_noisy_mixture(8, 3).mixture, method="noisy", n_components=1)

    assert "noise_not_independent" in get_warning_codes(result)


def test_noisy_rejects_more_sources_than_channels():
    with pytest.raises(InputError, match="cannot find 9"):
        icasep.separate(generate_noisy_mixture(8, 3).mixture, method="noisy", n_components=9)


def test_noisy_marks_gaussian_sources_unreliable():
    rng = np.random.default_rng(0)
    mixture = rng.normal(size=(20_000, 3)) @ rng.normal(size=(3, 8)) + 0.05 * rng.normal(size=(20_000, 8))

    report = icasep.separate(mixture, method="noisy").report

    assert [source["reliable"] for source in report["sources"]] == [False, False, False]
