"""The contract of every registered method. A new method needs only an entry in `SOURCE_GENERATORS`."""

import json
import warnings

import jsonschema
import numpy as np
import pytest
from helpers import synthetic

import icasep
from icasep import registry
from icasep.report import storage

# For the methods whose assumptions the default, i.i.d. sources of mixed kurtosis, would violate.
SOURCE_GENERATORS = {
    "amuse": synthetic.generate_autoregressive,
    "sobi": synthetic.generate_autoregressive,
    "nss": synthetic.generate_nonstationary,
    "spectral": synthetic.generate_nonstationary,
    "hj": synthetic.generate_uniform,
}
# The other methods do not fit one square matrix, and have their own accuracy tests.
SQUARE_METHODS = [name for name, method in registry.METHODS.items() if method.reduces_by_pca]
ITERATIVE_METHODS = [name for name in SQUARE_METHODS if "max_iter" in registry.METHODS[name].default_options]
SCHEMA = json.loads(storage.SCHEMA_PATH.read_bytes())


def generate_sources(method, rng):
    return SOURCE_GENERATORS.get(method, synthetic.generate_mixed_kurtosis)(rng)


@pytest.mark.slow
@pytest.mark.parametrize("method", SQUARE_METHODS)
def test_method_separates_sources_and_reports_consistent_matrices(method, rng):
    sources = generate_sources(method, rng)
    mixture = synthetic.mix_sources(rng, sources) + np.array([5, -3, 100])

    result = icasep.separate(mixture, method)

    report = result.report
    assert synthetic.compute_sdr(sources, result.sources).min() > 24
    assert (report["converged"], report["verdict"], report["warnings"]) == (True, "separated", [])
    keys = ("unmixing", "whitened_unmixing", "eigenvalues", "eigenvectors", "mixing")
    w, w_prime, d, u, a = (np.array(report[key]) for key in keys)
    np.testing.assert_allclose(w_prime / np.sqrt(d) @ u.T, w, atol=1e-12)
    np.testing.assert_allclose(u * d @ u.T, np.cov(mixture.T, bias=True), atol=1e-12)
    np.testing.assert_allclose(w @ a, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(result.sources, (mixture - report["mean"]) @ w.T, atol=1e-10)
    np.testing.assert_allclose(result.sources.std(0), 1)
    assert np.all(np.diff([source["variance_explained"] for source in report["sources"]]) <= 0)
    assert np.all(a.max(0) == np.abs(a).max(0))
    assert report["iterations"] == len(report["history"]) > 0
    assert report["history"][-1]["samples"] == len(mixture)


@pytest.mark.slow
@pytest.mark.parametrize("method", SQUARE_METHODS)
def test_method_tolerates_degenerate_data(method, rng):
    sources = generate_sources(method, rng)
    clean = synthetic.mix_sources(rng, sources)
    constant, redundant = np.full(len(clean), 7.0), clean[:, 0] * 1e-13
    mixture = np.c_[constant, clean * [1e-13, 1e-5, 1] + [0, 0, 1e7], redundant]
    mixture[100, 1:4] *= [3000, -3000, 1]
    mixture[200:220, 2] = np.nan
    is_valid = np.isin(np.arange(len(mixture)), [100, *range(200, 220)], invert=True)

    result = icasep.separate(mixture, method)

    assert synthetic.compute_sdr(sources[is_valid], result.sources[is_valid]).min() > 24
    assert np.array_equal(np.isnan(result.sources).any(1), np.isnan(mixture).any(1))
    assert synthetic.get_warning_codes(result) == {"gaps", "outliers", "dead_channel", "redundant_channels"}


@pytest.mark.slow
@pytest.mark.parametrize("method", registry.METHODS)
def test_method_reports_failure_on_white_noise(method, rng):
    with warnings.catch_warnings(action="ignore", category=icasep.ConvergenceWarning):
        result = icasep.separate(rng.normal(size=(9000, 2)), method, sample_rate=8000)

    assert np.isfinite(result.sources).all()
    assert result.report["verdict"] == "failed"
    assert result.report["warnings"]
    jsonschema.validate(json.loads(json.dumps(result.report, allow_nan=False)), SCHEMA)


@pytest.mark.slow
@pytest.mark.parametrize("method", SQUARE_METHODS)
def test_method_reduces_to_n_components(method, rng):
    sources = generate_sources(method, rng)
    mixture = sources @ synthetic.generate_mixing_matrix(rng, 6, 3).T + 1e-3 * rng.normal(
        size=(len(sources), 6)
    )

    result = icasep.separate(mixture, method, n_components=3)

    assert result.unmixing.shape == (3, 6)
    assert synthetic.compute_sdr(sources, result.sources).min() > 24
    assert icasep.separate(mixture, method, n_components=1).report["input"]["rank"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("method", ITERATIVE_METHODS)
def test_method_warns_at_iteration_limit(method, rng):
    mixture = synthetic.mix_sources(rng, generate_sources(method, rng))

    with pytest.warns(icasep.ConvergenceWarning, match=f"{method} did not converge"):
        result = icasep.separate(mixture, method, max_iter=1, tol=1e-14)

    assert not result.report["converged"]
    assert "not_converged" in synthetic.get_warning_codes(result)


@pytest.mark.parametrize("method", ["auto", "fastica", "picard", "sobi", "jade"])
def test_method_output_is_independent_of_thread_count(method, rng, monkeypatch):
    mixture = synthetic.mix_sources(rng, synthetic.generate_nonstationary(rng, 4, 80_000))
    outputs = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("ICASEP_THREADS", thread_count)
        outputs.append(icasep.separate(mixture, method).sources.tobytes())

    assert outputs[0] == outputs[1]


def test_methods_give_distinct_unmixing_matrices(rng):
    modulated = synthetic.generate_nonstationary(rng) * np.sign(synthetic.generate_autoregressive(rng))
    mixture = synthetic.mix_sources(rng, modulated + 0.5 * synthetic.generate_autoregressive(rng))
    methods = [method for method in SQUARE_METHODS if method != "auto"]

    matrices = {icasep.separate(mixture, method).unmixing.round(7).tobytes() for method in methods}

    assert len(matrices) == len(methods)
