"""With many channels and few sources, `n_components` reduces the dimension before the fit."""

import json
import tracemalloc

import numpy as np
import pytest
from helpers.commands import run_command, run_failing_command

import icasep
from icasep.errors import InputError, OptionError


def generate_low_rank_mixture(sample_count=200, channel_count=1500, source_count=3, noise_std=0.1):
    """Return the sources and their noisy mixture, with samples as rows."""
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(sample_count, source_count))
    mixing = rng.normal(size=(source_count, channel_count))
    return sources, 50 + sources @ mixing + noise_std * rng.normal(size=(sample_count, channel_count))


def compute_min_correlation(sources, estimates):
    """Return the lowest correlation of any source with its best estimate."""
    source_count = sources.shape[1]
    return np.abs(np.corrcoef(sources.T, estimates.T)[:source_count, source_count:]).max(1).min()


@pytest.mark.slow
@pytest.mark.parametrize(("sample_count", "channel_count"), [(200, 1500), (200, 150), (2300, 1100)])
def test_truncated_pca_matches_the_full_eigendecomposition(sample_count, channel_count):
    sources, mixture = generate_low_rank_mixture(sample_count, channel_count)
    result = icasep.separate(mixture, "fastica", 3)
    expected_eigenvalues = np.linalg.eigvalsh(np.cov(mixture.T, bias=True))[::-1][:3]

    assert compute_min_correlation(sources, result.sources) > 0.97
    np.testing.assert_allclose(result.report["eigenvalues"], expected_eigenvalues, rtol=1e-6)
    assert np.std(result.sources @ result.mixing.T + result.mean - mixture) < 0.101
    assert "redundant_channels" not in str(result.report["warnings"])


@pytest.mark.slow
def test_truncated_pca_uses_memory_linear_in_the_input_size():
    _, mixture = generate_low_rank_mixture(60, 8000)
    # The first call triggers the lazy imports, which are not to be measured.
    _ = icasep.separate(mixture[:, :200], n_components=3).report
    tracemalloc.start()
    _ = icasep.separate(mixture, n_components=3).report
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    # The covariance matrix alone would be 133 times as large as the input.
    assert peak_bytes < 20 * mixture.nbytes


@pytest.mark.parametrize(("channel_count", "source_count"), [(6, 3), (1500, 3), (600, 20)])
def test_variance_fraction_selects_the_source_count(channel_count, source_count):
    _, mixture = generate_low_rank_mixture(400, channel_count, source_count, noise_std=0.01)

    assert icasep.separate(mixture, "amuse", 0.999).sources.shape[1] == source_count


def test_truncated_pca_excludes_faults():
    sources, mixture = generate_low_rank_mixture(600)
    mixture[5, 7], mixture[9, 8], mixture[:, 0], mixture[-30:] = np.nan, 1e6, 4, 0
    result = icasep.separate(mixture, "fastica", 3)

    assert set(result.report["input"]["left_out"]) == {"gaps", "outliers", "silence"}
    assert compute_min_correlation(sources[10:-30], result.sources[10:-30]) > 0.97
    assert not result.unmixing[:, 0].any()


def test_highpass_fills_gaps_without_ar_interpolation(monkeypatch):
    monkeypatch.delattr("icasep.ica.scan.data_scan.interpolate_autoregressive")
    sources, mixture = generate_low_rank_mixture(600, 400)
    mixture[5, 7] = np.nan
    result = icasep.separate(mixture, "fastica", 3, 100, highpass=2)

    assert compute_min_correlation(sources[10:], result.sources[10:]) > 0.97


def test_quantization_noise_does_not_add_to_the_rank():
    _, mixture = generate_low_rank_mixture(noise_std=0)

    with pytest.raises(InputError, match="5 sources in 3 independent"):
        icasep.separate(mixture.round(2), "fastica", 5)


@pytest.mark.parametrize(
    ("n_components", "error_type", "message"),
    [
        (None, InputError, "transposed.*at most 20 sources with n_components"),
        (30, InputError, "30 sources"),
        (0.99999, InputError, "Too few"),
        (1.5, OptionError, "fraction between 0 and 1"),
    ],
)
def test_n_components_is_rejected_if_invalid_or_too_large_for_the_samples(n_components, error_type, message):
    _, mixture = generate_low_rank_mixture(40, 100)

    with pytest.raises(error_type, match=message):
        icasep.separate(mixture, n_components=n_components)


@pytest.mark.slow
def test_commands_accept_a_transposed_array_with_many_channels(tmp_path):
    sources, mixture = generate_low_rank_mixture(1000, 600)
    np.save("x.npy", np.ascontiguousarray(mixture.T))

    run_command("separate x.npy --transpose -n 0.99 -m fastica --rate 100 --highpass 2 -o fitted")
    run_command("apply fitted x.npy --transpose -o applied")
    estimates = np.load("fitted/sources.npy")
    np.testing.assert_allclose(estimates, np.load("applied/sources.npy"), atol=1e-4)
    assert compute_min_correlation(sources, estimates) > 0.97

    run_command("clean x.npy --transpose --model fitted --remove 1 -o clean.npy")
    mixing = np.array(json.loads((tmp_path / "fitted/report.json").read_text())["mixing"])
    np.testing.assert_allclose(np.load("clean.npy"), mixture.T - mixing[:, :1] * estimates[:, 0], atol=1e-3)

    (tmp_path / "x.wav").write_bytes(b"RIFF\0\0\0\0WAVE")
    assert "for tables" in run_failing_command("separate x.wav --transpose")


def test_eigenvalues_are_finite_when_channel_scales_differ_by_1e30(rng):
    sources = rng.laplace(size=(2000, 3))
    result = icasep.separate(sources @ rng.normal(size=(3, 3)) * [1, 1e30, 1], "fastica")

    assert np.isfinite(result.report["eigenvalues"]).all()
    assert compute_min_correlation(sources, result.sources) > 0.99
