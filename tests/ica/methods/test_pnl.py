"""Post-nonlinear ICA."""

import numpy as np
import pytest
from helpers.post_nonlinear import MIXING, generate_sources, mix_and_distort
from helpers.synthetic import compute_sdr, get_warning_codes

import icasep
from icasep.errors import InputError


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_pnl_separates_where_linear_ica_fails(seed):
    sources = generate_sources(seed=seed)
    mixture = mix_and_distort(sources)

    result = icasep.separate(mixture, method="pnl")

    assert compute_sdr(sources, result.sources).min() > 25
    assert compute_sdr(sources, icasep.separate(mixture, method="fastica").sources).mean() < 12
    assert result.report["converged"]
    assert result.report["verdict"] == "separated"


def test_pnl_tolerates_silence_quantization_scaling_and_redundant_channels():
    sources = generate_sources()
    sources[2000:4000] = 0
    mixture = np.round(mix_and_distort(sources) * 20_000) * [1e-15, 1, 1e3]

    result = icasep.separate(np.c_[np.ones(len(mixture)), mixture, mixture[:, 1]], method="pnl")

    assert result.sources.shape == sources.shape
    assert compute_sdr(sources, result.sources).min() > 22


@pytest.mark.slow
def test_pnl_separates_fewer_sources_than_channels():
    sources = generate_sources(5000)
    sources[:, 2] = 0

    result = icasep.separate(mix_and_distort(sources), method="pnl", n_components=2)

    assert result.sources.shape == (5000, 2)
    assert compute_sdr(sources[:, :2], result.sources).min() > 18


@pytest.mark.slow
def test_pnl_warns_of_mixing_after_distortion():
    result = icasep.separate(mix_and_distort(generate_sources()) @ MIXING, method="pnl")

    assert "still_dependent" in get_warning_codes(result)
    assert result.report["verdict"] != "separated"


def test_pnl_does_not_report_gaussian_sources_as_separated():
    mixture = mix_and_distort(np.random.default_rng(0).normal(size=(10_000, 3)))

    assert icasep.separate(mixture, method="pnl").report["verdict"] != "separated"


def test_pnl_rejects_short_input():
    with pytest.raises(InputError, match="at least 200"):
        icasep.separate(mix_and_distort(generate_sources(100)), method="pnl")


def test_pnl_rejects_more_sources_than_channels():
    with pytest.raises(InputError, match="cannot find 4"):
        icasep.separate(mix_and_distort(generate_sources(1000)), method="pnl", n_components=4)
