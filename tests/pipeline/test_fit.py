"""The fit as `icasep.separate` runs it: textbook cases, options, and invalid or faulty input."""

import multiprocessing
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import synthetic
from helpers.commands import run_failing_command, write_csv
from threadpoolctl import threadpool_info

import icasep
from icasep import InputError, OptionError
from icasep.ica import data


@pytest.fixture
def sources(rng):
    return synthetic.generate_mixed_kurtosis(rng, 4, 8000)


@pytest.fixture
def mixture(rng, sources):
    return synthetic.mix_sources(rng, sources)


def test_fastica_separates_two_uniform_sources_in_few_iterations(rng):
    sources = synthetic.generate_uniform(rng, 2, 5000)
    result = icasep.separate(
        synthetic.mix_sources(rng, sources), "fastica", contrast="kurtosis", units=1, tol=1e-8
    )

    assert 2 <= result.iterations <= 7
    assert result.report["sources"][0]["kurtosis"] == pytest.approx(-1.2, abs=0.05)
    assert synthetic.compute_sdr(sources, result.sources).max() > 30


def test_fastica_deflation_separates_bipolar_sources(rng):
    bits = rng.choice([-1.0, 1.0], (2000, 3))
    result = icasep.separate(synthetic.mix_sources(rng, bits), "fastica", orthogonalization="deflation")

    np.testing.assert_array_equal(np.sort(np.abs(np.sign(result.sources).T @ bits).max(1)), 2000)
    assert {entry["component"] for entry in result.report["history"]} == {1, 2, 3}
    assert result.report["verdict"] == "separated"


@pytest.mark.parametrize("method", ["fastica", "gradient"])
@pytest.mark.parametrize(
    "options",
    [
        {"contrast": "exp"},
        {"contrast": "kurtosis"},
        {"alpha": 1.7},
        {"orthogonalization": "iterative"},
        {"orthogonalization": "deflation"},
        {"whitening": "symmetric"},
    ],
)
def test_projection_pursuit_separates_with_each_option(method, options, sources, mixture):
    assert synthetic.compute_sdr(sources, icasep.separate(mixture, method, **options).sources).min() > 22


@pytest.mark.parametrize("orthogonalization", ["symmetric", "deflation"])
def test_fastica_units_extracts_sources_without_reduction(orthogonalization, sources, mixture):
    result = icasep.separate(mixture, "fastica", units=2, orthogonalization=orthogonalization)

    assert np.shape(result.report["whitened_unmixing"]) == (2, 4)
    assert synthetic.compute_sdr(sources, result.sources).min() > 22
    assert result.report["verdict"] == "separated"


def test_source_order_and_sign_ignore_seed(mixture):
    first, second = (icasep.separate(mixture, "fastica", seed=seed, tol=1e-9).unmixing for seed in (1, 2))

    np.testing.assert_allclose(first, second, atol=1e-3)


def test_amuse_selects_discriminating_lag(rng):
    noise = rng.normal(size=(20_003, 2))
    sources = noise[3:] + noise[:-3] * [0.9, -0.9]
    mixture = synthetic.mix_sources(rng, sources)
    result = icasep.separate(mixture, "amuse")

    assert result.report["details"]["lag"] == 3
    assert synthetic.compute_sdr(sources, result.sources).min() > 30
    assert "close_eigenvalues" in synthetic.get_warning_codes(icasep.separate(mixture, "amuse", lag=1))


@pytest.mark.parametrize(
    ("method", "generate_sources", "code"),
    [
        ("sobi", synthetic.generate_laplacian, "similar_spectra"),
        ("nss", synthetic.generate_uniform, "similar_loudness"),
        ("jade", synthetic.generate_autoregressive, "zero_kurtosis"),
        ("hj", synthetic.generate_mixed_kurtosis, "mixed_kinds"),
    ],
)
def test_method_warns_of_violated_assumption(method, generate_sources, code, rng):
    report = icasep.separate(synthetic.mix_sources(rng, generate_sources(rng)), method).report

    assert method in next(warning["message"] for warning in report["warnings"] if warning["code"] == code)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pca"}, "Unknown method"),
        ({"colour": 1}, "Unknown option"),
        ({"method": "amuse", "tol": 1e-3}, "amuse does not use tol"),
        ({"method": "fastica", "alpha": 3}, "from 1 to 2"),
        ({"method": "fastica", "alpha": 1.5, "contrast": "exp"}, "exp does not use it"),
        ({"method": "hj", "hj_f": "cube", "hj_g": "cube"}, "two different functions"),
        ({"n_components": 0}, "whole number from 1"),
        ({"tol": float("nan")}, "must be a number"),
        ({"highpass": 1}, "needs the sample rate"),
        ({"highpass": 60, "sample_rate": 100}, "below half"),
    ],
)
def test_separate_rejects_invalid_option(options, message, mixture):
    with pytest.raises(OptionError, match=message):
        icasep.separate(mixture, **options)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda mixture: mixture[:, :1], "only one channel"),
        (lambda mixture: mixture[:, [0, 0]], "dual mono"),
        (lambda mixture: 0 * mixture + 3, "silent or constant"),
        (lambda mixture: mixture[:3], "Too few samples"),
        (lambda mixture: mixture[:0], "Too few samples"),
        (lambda mixture: mixture.T, "transposed, pass x.T"),
        (lambda mixture: mixture * np.nan, "missing"),
        (lambda mixture: mixture * 1e200, "too large"),
        (lambda mixture: mixture + 1j, "Complex"),
        (lambda mixture: mixture[None], "samples x channels"),
        (lambda mixture: np.zeros((3000, 1025), np.float32), "limit is 1024"),
    ],
)
def test_separate_rejects_invalid_input_with_cause(corrupt, message, mixture):
    with pytest.raises(InputError, match=message):
        icasep.separate(corrupt(mixture))


def test_limit_errors_name_alternative_method(rng, mixture):
    with pytest.raises(InputError, match=r"at most 64 .* picard"):
        icasep.separate(rng.random((200, 65)), "jade")
    with pytest.raises(InputError, match="method sparse"):
        icasep.separate(mixture, "fastica", n_components=5)


QUANTIZERS = {
    "float64": lambda mixture: mixture,
    "float32": lambda mixture: (mixture + 100).astype(np.float32),
    "four significant digits": np.vectorize(lambda value: float(f"{value:.4g}")),
    "three decimals": lambda mixture: mixture.round(3),
    "converter counts": lambda mixture: np.rint(50 * mixture).astype(int),
    "scaled counts": lambda mixture: np.rint(2000 * mixture) * 0.0223 + 17.1,
}


@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_rank_excludes_quantization_noise(quantizer, rng, sources):
    channels = sources @ synthetic.generate_mixing_matrix(rng, 5, 4).T
    result = icasep.separate(QUANTIZERS[quantizer](channels - channels.mean(1, keepdims=True)), "fastica")

    assert result.sources.shape == sources.shape
    assert synthetic.compute_sdr(sources, result.sources).min() > 20
    assert "redundant_channels" in synthetic.get_warning_codes(result)


def test_rank_includes_weak_source_above_quantization_noise(sources):
    mixture = (sources * [1, 1, 1, 1e-3]) @ (np.eye(4) + 0.3)

    assert (
        synthetic.compute_sdr(sources, icasep.separate(np.rint(5000 * mixture), "fastica").sources).min() > 15
    )


@pytest.mark.parametrize("value", [1e4, -9999, 1e30, 1e308])
@pytest.mark.parametrize("channels", [slice(None), 2])
def test_scan_excludes_and_locates_placeholder_values(value, channels, sources, mixture):
    rows = np.arange(500, 8000, 600)
    mixture[rows, channels] = value
    result = icasep.separate(mixture, "fastica")

    assert result.report["input"]["left_out"]["outliers"]["ranges"] == [[row + 1] * 2 for row in rows]
    assert synthetic.compute_sdr(np.delete(sources, rows, 0), np.delete(result.sources, rows, 0)).min() > 22


def test_scan_keeps_clicks_from_one_direction(rng, sources):
    sources[:, 0] *= 0.01
    sources[400::800, 0] = 30
    result = icasep.separate(synthetic.mix_sources(rng, sources), "fastica")

    assert result.report["input"]["left_out"] == {}
    assert synthetic.compute_sdr(sources, result.sources).min() > 22


def test_scan_keeps_short_sound_in_long_silence(mixture):
    result = icasep.separate(np.r_[np.zeros((150_000, 4)), mixture[:1000]], "fastica")

    assert result.report["input"]["left_out"] == {"silence": {"samples": 150_000, "ranges": [[1, 150_000]]}}


def test_scan_excludes_clipped_samples(sources, mixture):
    limit = np.quantile(np.abs(mixture[:, 1]), 0.95)
    is_unclipped = np.abs(mixture[:, 1]) < limit
    mixture[:, 1] = mixture[:, 1].clip(-limit, limit)
    result = icasep.separate(mixture)

    assert result.report["input"]["left_out"]["clipping"]["samples"] == np.sum(~is_unclipped)
    assert synthetic.compute_sdr(sources[is_unclipped], result.sources[is_unclipped]).min() > 20


@pytest.mark.parametrize(("fault", "code"), [(np.nan, "empty_channel"), (187_500.0, "railed_channel")])
def test_scan_excludes_mostly_invalid_channel(fault, code, rng, sources, mixture):
    result = icasep.separate(
        np.c_[mixture, np.where(rng.random(len(mixture)) < 0.9, fault, mixture[:, 0] ** 3)], "fastica"
    )

    assert synthetic.get_warning_codes(result) == {code}
    assert synthetic.compute_sdr(sources, result.sources).min() > 22


def test_infinite_and_masked_values_become_gaps(mixture):
    mixture[5, 0] = np.inf
    masked = np.ma.masked_array(mixture, np.arange(mixture.size).reshape(mixture.shape) == 41)

    assert np.flatnonzero(np.isnan(icasep.separate(masked, "fastica").sources).all(1)).tolist() == [5, 10]


def test_highpass_removes_drift_from_fit_only(rng, sources):
    mixing = synthetic.generate_mixing_matrix(rng, 4)
    mixture = sources @ mixing.T + 20 * np.sin(np.arange(len(sources))[:, None] / rng.uniform(500, 1500, 4))
    result = icasep.separate(mixture, "fastica", highpass=1, sample_rate=250)

    assert (
        synthetic.compute_sir(result, mixing).min()
        > 22
        > synthetic.compute_sir(icasep.separate(mixture, "fastica"), mixing).min()
    )
    np.testing.assert_allclose(result.sources, (mixture - mixture.mean(0)) @ result.unmixing.T, atol=1e-9)
    np.testing.assert_allclose(result.sources.std(0), 1)


def test_separate_preserves_input_and_its_precision(mixture):
    float32_mixture = mixture.astype(np.float32)
    float32_mixture.flags.writeable = False

    assert icasep.separate(float32_mixture).sources.dtype == np.float32
    assert icasep.separate(np.rint(1000 * mixture).astype(np.int16)).sources.dtype == np.float64


@pytest.mark.parametrize("method", ["auto", "picard", "infomax", "adaptive"])
def test_all_stages_share_max_iter(method, rng):
    with pytest.warns(icasep.ConvergenceWarning):
        result = icasep.separate(
            synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 6)), method, max_iter=4, tol=1e-12
        )

    assert result.iterations == 4


@pytest.mark.parametrize("padding_ratio", [0.1, 1, 50])
@pytest.mark.parametrize("method", ["auto", "fastica"])
def test_padding_changes_neither_sources_nor_verdict(method, padding_ratio, rng):
    sources = synthetic.generate_mixed_kurtosis(rng)
    mixture = np.pad(
        synthetic.mix_sources(rng, sources) + 2, ((int(padding_ratio * len(sources)), 0), (0, 0))
    )
    result = icasep.separate(mixture, method)

    assert synthetic.compute_sdr(sources, result.sources[-len(sources) :]).min() > 26
    assert (result.report["verdict"], result.report["warnings"]) == ("separated", [])
    assert result.report["input"]["left_out"]["silence"]["samples"] == pytest.approx(
        padding_ratio * len(sources)
    )
    np.testing.assert_allclose(result.mean, mixture.mean(0))
    np.testing.assert_allclose(result.sources.std(0), 1)


@pytest.mark.slow
@pytest.mark.parametrize("quiet_sample_count", [100_000, 2_000_000])
def test_auto_separates_short_sound_in_long_quiet_recording(quiet_sample_count, rng):
    sources = synthetic.load_audio_sources()
    mixture = np.pad(synthetic.mix_sources(rng, sources), ((quiet_sample_count, 0), (0, 0)))
    result = icasep.separate(mixture + 1e-4 * rng.normal(size=mixture.shape), sample_rate=16_000)

    assert synthetic.compute_sdr(sources, result.sources[quiet_sample_count:]).min() > 35
    assert result.report["verdict"] == "separated"


def test_highpass_interpolates_drift_across_gap(rng):
    mixing, sources = synthetic.generate_mixing_matrix(rng, 3), synthetic.generate_laplacian(rng)
    mixture = sources @ mixing.T + 100 * np.sin(np.arange(len(sources))[:, None] / [1500, 2000, 2500])
    mixture[4000:4500, 1] = np.nan
    result = icasep.separate(mixture, "fastica", sample_rate=250, highpass=1)

    assert synthetic.compute_sir(result, mixing).min() > 26
    assert sum(source["variance_explained"] for source in result.report["sources"]) == pytest.approx(1)
    assert max(source["negentropy"] for source in result.report["sources"]) < 0.2


def test_rank_error_names_rank_of_average_reference(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 4))

    with pytest.raises(icasep.InputError, match="4 sources in 3 independent channels"):
        icasep.separate(mixture - mixture.mean(1, keepdims=True), n_components=4)


@pytest.mark.parametrize("method", ["pnl", "noisy"])
def test_verdict_is_not_separated_with_too_few_components(method, rng):
    result = icasep.separate(
        synthetic.mix_sources(rng, synthetic.generate_laplacian(rng)), method, n_components=1
    )

    assert result.report["verdict"] != "separated"


def test_concurrent_calls_restore_blas_thread_count(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng))
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(icasep.separate, [mixture] * 6))

    assert threadpool_info() == before
    assert len({result.sources.tobytes() for result in results}) == 1


def test_pandas_missing_value_becomes_gap(rng):
    frame = pd.DataFrame(synthetic.mix_sources(rng, synthetic.generate_laplacian(rng))).astype("Float64")
    frame.iloc[5, 0] = pd.NA

    assert np.flatnonzero(np.isnan(icasep.separate(frame).sources).any(1)).tolist() == [5]


def test_report_releases_input_array(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng))
    result, recording = icasep.separate(mixture, "fastica"), weakref.ref(mixture)
    del mixture

    assert recording() is not None
    assert result.report["verdict"] == "separated"
    assert recording() is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"n_components": 2}, {"method": "pnl", "tol": 0.1}, {"method": "sobi"}]
)
@pytest.mark.parametrize("gap", [0, np.nan])
def test_report_ignores_later_changes_to_arrays(options, gap, rng, mixture):
    mixture[7, 0] += gap
    options = {"method": "fastica"} | options
    result = icasep.separate(buffer := mixture.copy(), **options)
    buffer[:], result.sources[:] = rng.normal(size=mixture.shape), 0

    assert result.report == icasep.separate(mixture, **options).report


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_during_whitening_does_not_deadlock(mixture, monkeypatch):
    is_whitening, resume, whiten = threading.Event(), threading.Event(), data.compute_whitening

    def pause_and_whiten(*arguments, **options):
        if threading.current_thread() is thread:
            is_whitening.set()
            resume.wait()
        return whiten(*arguments, **options)

    monkeypatch.setattr(data, "compute_whitening", pause_and_whiten)
    (thread := threading.Thread(target=icasep.separate, args=(mixture, "fastica"))).start()
    is_whitening.wait()
    (
        child := multiprocessing.get_context("fork").Process(
            target=icasep.separate, args=(mixture, "fastica")
        )
    ).start()
    resume.set()
    thread.join()
    child.join(30)
    child.kill()

    assert child.exitcode == 0


def test_data_frame_time_column_sets_sample_rate(sources, mixture):
    frame = pd.DataFrame(np.c_[np.arange(len(mixture)) / 250, mixture], columns=["time", *"abcd"])
    result = icasep.separate(frame, "fastica", highpass=0.5)

    assert synthetic.compute_sdr(sources, result.sources).min() > 22
    assert (result.report["input"]["sample_rate"], result.report["input"]["channels"]) == (250, [*"abcd"])
    assert result.report["input"]["skipped"] == [{"what": "time", "why": "time"}]


def test_messages_name_options_as_the_caller_spells_them(mixture):
    write_csv("mixture.csv", mixture, "abcd")

    with pytest.raises(OptionError, match=r"^highpass needs the sample rate\. Set it with sample_rate\.$"):
        icasep.separate(mixture, highpass=1)
    message = run_failing_command("separate mixture.csv --highpass 1", exit_code=2)
    assert "--highpass needs the sample rate. Set it with --rate." in message


def test_convergence_warning_points_to_the_caller(mixture):
    with pytest.warns(icasep.ConvergenceWarning) as records:
        icasep.separate(mixture, "fastica", max_iter=1)

    assert records[0].filename == __file__
