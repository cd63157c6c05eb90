import numpy as np
import pytest
from helpers import synthetic
from scipy.signal import butter, lfilter, sawtooth, sosfilt

import icasep
from icasep.dsp.signal import InMemorySignal
from icasep.ica.optimize.saddle_points import ROTATION_45_DEGREES
from icasep.ica.selection.initialization import escape_saddle_points, refine_with_sobi
from icasep.ica.statistics.autocorrelation import estimate_common_ar1_coefficient


def compare_with_fastica(rng, sources, method="auto", corrupt=lambda mixture: mixture):
    """Return the method's gain in mean SIR over FastICA, in dB, and its result."""
    mixing = synthetic.generate_mixing_matrix(rng, sources.shape[1])
    mixture = corrupt(sources @ mixing.T)
    result = icasep.separate(mixture, method)
    return synthetic.compute_sir(result, mixing).mean() - synthetic.compute_sir(
        icasep.separate(mixture, "fastica"), mixing
    ).mean(), result


@pytest.mark.parametrize("method", ["auto", "spectral"])
def test_temporal_models_outperform_fastica_on_audio(method, rng):
    assert compare_with_fastica(rng, synthetic.load_audio_sources(), method)[0] > 20


@pytest.mark.parametrize("method", ["auto", "spectral"])
def test_temporal_models_tolerate_sensor_noise(method, rng):
    assert (
        compare_with_fastica(
            rng,
            synthetic.load_audio_sources(),
            method,
            lambda mixture: mixture + 0.1 * mixture.std() * rng.normal(size=mixture.shape),
        )[0]
        > 2
    )


@pytest.mark.parametrize(
    "generate_sources",
    [
        lambda rng: rng.exponential(size=(10_000, 4)),
        lambda rng: rng.choice([-1.0, 1.0], (3000, 3)),
        lambda rng: rng.choice([-1, 0.3, 1], (10_000, 4)) + 0.1 * rng.normal(size=(10_000, 4)),
        lambda rng: rng.normal(size=(5000, 3)) * (rng.random((5000, 3)) < 0.05),
    ],
    ids=["skewed", "binary", "three modes", "mostly zero"],
)
def test_adaptive_densities_outperform_fastica(generate_sources, rng):
    gain_db, result = compare_with_fastica(rng, synthetic.standardize(generate_sources(rng)), "adaptive")

    assert gain_db > 6
    assert result.report["verdict"] == "separated"


def test_auto_selects_model_per_source(rng):
    gain_db, result = compare_with_fastica(
        rng,
        np.hstack(
            [
                generate_sources(rng, 2)
                for generate_sources in (
                    synthetic.generate_uniform,
                    synthetic.generate_autoregressive,
                    synthetic.generate_nonstationary,
                )
            ]
        ),
    )
    models = result.report["details"]["models"]

    assert gain_db > 10
    assert (models["density"], models["spectrum"], sum(models.values())) == (2, 2, 6)
    assert result.report["details"]["reason"]


def test_auto_ignores_spectrum_common_to_all_sources(rng):
    sources = synthetic.standardize(
        sosfilt(butter(8, 0.3, output="sos"), synthetic.generate_laplacian(rng, 4) ** 3, axis=0)
    )

    assert compare_with_fastica(rng, sources)[0] > 0


def test_auto_separates_sine_square_and_sawtooth(rng):
    time = np.linspace(0, 8, 2000)
    gain_db, result = compare_with_fastica(
        rng,
        synthetic.standardize(np.c_[np.sin(2 * time), np.sign(np.sin(3 * time)), sawtooth(2 * np.pi * time)]),
    )

    assert gain_db > 15
    assert result.report["verdict"] == "separated"


def test_auto_searches_on_subsample_and_refines_on_all_samples(rng):
    sources = synthetic.generate_nonstationary(rng, 2, 600_000)
    result = icasep.separate(synthetic.mix_sources(rng, sources))
    sample_counts = [entry["samples"] for entry in result.report["history"]]

    assert sample_counts[-1] == len(sources) > sample_counts[-4]
    assert synthetic.compute_sdr(sources, result.sources).min() > 50


@pytest.mark.parametrize(
    "generate_sources",
    [synthetic.generate_laplacian, synthetic.generate_autoregressive, synthetic.generate_eeg_like],
)
def test_auto_ignores_seed(generate_sources, rng):
    mixture = synthetic.mix_sources(rng, generate_sources(rng, 5, 4000))

    assert np.array_equal(
        icasep.separate(mixture, seed=1).unmixing, icasep.separate(mixture, seed=2).unmixing
    )


@pytest.mark.parametrize("seed", [0, 1, 2, 50])
@pytest.mark.parametrize("sample_rate", [200, 16_000])
def test_auto_separates_decaying_vibration_modes(sample_rate, seed):
    rng = np.random.default_rng(seed)
    mixing = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    phase = np.arange(2000)[:, None] * rng.uniform(0.12, 0.25) * np.array([0.35, 1, 1.5, 1.9])
    modes = np.exp(-0.02 * phase) * np.sin(phase + rng.uniform(0, 6, 4))
    result = icasep.separate(modes @ mixing.T + 0.002 * rng.normal(size=modes.shape), sample_rate=sample_rate)

    assert synthetic.compute_sir(result, mixing * modes.std(0)).min() > 22


@pytest.mark.parametrize("seed", range(3))
def test_auto_separates_correlated_held_symbols(seed):
    rng = np.random.default_rng(seed)
    mixing, sources = (
        synthetic.generate_mixing_matrix(rng, 2),
        rng.choice([-1.0, 1.0], (100, 2)).repeat(100, axis=0),
    )
    result = icasep.separate(sources @ mixing.T + 0.01 * rng.normal(size=sources.shape), sample_rate=128)

    assert synthetic.compute_sir(result, mixing).min() > 35


def test_auto_fits_ar1_residuals_of_common_autocorrelation(rng):
    gain_db, result = compare_with_fastica(
        rng, synthetic.standardize(lfilter([1], [1, -0.95], synthetic.generate_laplacian(rng, 4), axis=0))
    )

    assert gain_db > 15
    assert result.report["verdict"] == "separated"


def test_auto_matches_fastica_and_is_not_overrated_with_few_samples(rng):
    mixing = synthetic.generate_mixing_matrix(rng, 48)
    mixture = synthetic.generate_laplacian(rng, 48, 2400) @ mixing.T
    result = icasep.separate(mixture)
    true_sir_db = synthetic.compute_sir(result, mixing).mean()

    assert true_sir_db > synthetic.compute_sir(icasep.separate(mixture, "fastica"), mixing).mean() - 0.5
    assert np.mean([source["estimated_sir_db"] for source in result.report["sources"]]) < true_sir_db + 3


def test_escape_saddle_points_rotates_only_mixed_pair(rng):
    whitened = InMemorySignal(synthetic.generate_uniform(rng, 2).T.astype(np.float32))

    assert np.abs(escape_saddle_points(whitened, ROTATION_45_DEGREES.T.copy())).max(1).min() > 0.99
    assert escape_saddle_points(whitened, np.eye(2)) is None


def test_escape_saddle_points_finds_pair_among_many(rng):
    unmixing = np.eye(40)
    unmixing[[7, 31]] = ROTATION_45_DEGREES @ unmixing[[7, 31]]

    assert (
        np.abs(
            escape_saddle_points(
                InMemorySignal(synthetic.generate_uniform(rng, 40).T.astype(np.float32)), unmixing
            )
        )
        .max(1)
        .min()
        > 0.99
    )


def count_full_passes(result, sample_count):
    return sum(entry["samples"] == sample_count for entry in result.report["history"])


@pytest.mark.slow
def test_auto_tolerance_saves_passes_without_losing_accuracy(rng):
    mixing = rng.normal(size=(24, 8))
    sources = synthetic.generate_eeg_like(rng, 8, 60_000)
    mixture = sources @ mixing.T + 0.3 * rng.normal(size=(60_000, 24))
    auto_result, explicit_result = (
        icasep.separate(mixture, "adaptive", tol=tol) for tol in ("auto", 0.4 / 60_000**0.5)
    )
    sdr = [synthetic.compute_sdr(sources, result.sources).mean() for result in (auto_result, explicit_result)]

    assert auto_result.converged
    assert count_full_passes(auto_result, len(mixture)) < count_full_passes(explicit_result, len(mixture))
    assert sdr[0] > sdr[1] - 0.3


def test_auto_selects_spectral_models_for_many_sources(rng):
    gain_db, result = compare_with_fastica(rng, synthetic.generate_autoregressive(rng, 18))

    assert gain_db > 10
    assert result.report["details"]["models"] == {"spectrum": 18}


def test_auto_extracts_one_component_from_delayed_audio():
    sources = synthetic.load_audio_sources()[:32_000, :2]
    mixture = np.c_[sources @ [1, 0.6], 0.5 * np.roll(sources[:, 0], 1) + sources[:, 1]]

    assert icasep.separate(mixture, n_components=1, sample_rate=16_000).sources.shape[1] == 1


def test_refine_with_sobi_ignores_correlation_from_noise(rng):
    common_noise = lfilter([1], [1, -0.9], rng.normal(size=10_000))
    outputs = synthetic.standardize(
        synthetic.generate_laplacian(rng, 2) + 0.35 * synthetic.standardize(common_noise)[:, None]
    ).T

    assert refine_with_sobi(outputs.astype(np.float32), np.eye(2)) is None


def test_common_ar1_coefficient_is_zero_under_sensor_noise(rng):
    outputs = synthetic.standardize(lfilter([1], [1, -0.95], synthetic.generate_laplacian(rng, 3), axis=0))

    assert estimate_common_ar1_coefficient(outputs.T) > 0.9
    assert not estimate_common_ar1_coefficient(
        synthetic.standardize(outputs + 0.1 * rng.normal(size=outputs.shape)).T
    )


@pytest.mark.slow
def test_auto_selects_densities_for_many_dependent_sources(rng):
    details = icasep.separate(
        synthetic.generate_nonstationary(rng, 40, 6000) @ rng.normal(size=(40, 18))
    ).report["details"]

    assert details["models"] == {"density": 18}


@pytest.mark.parametrize("seed", range(2))
def test_auto_escapes_saddle_points_of_many_skewed_sources(seed):
    rng = np.random.default_rng(seed)
    skewed = (rng.random((8000, 8)) < 0.25) + 0.15 * rng.normal(size=(8000, 8))
    mixing = synthetic.generate_mixing_matrix(rng, 20)

    assert (
        synthetic.compute_sir(
            icasep.separate(
                np.c_[synthetic.standardize(skewed), synthetic.generate_laplacian(rng, 12, 8000)] @ mixing.T
            ),
            mixing,
        ).min()
        > 20
    )


@pytest.mark.slow
def test_fastica_converges_quickly_on_many_sources_in_few_samples(rng):
    mixing = synthetic.generate_mixing_matrix(rng, 160)
    result = icasep.separate(synthetic.generate_laplacian(rng, 160, 7500) @ mixing.T, "fastica")

    assert synthetic.compute_sir(result, mixing).min() > 10
    assert result.iterations < 40
