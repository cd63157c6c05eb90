"""The `sparse` method and its local Gaussian model."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from helpers.commands import read_report, read_sources, run_command, write_wav
from helpers.panned_mixes import SAMPLE_RATE, create_pan_matrix, generate_voices, mix_with_reverb
from helpers.synthetic import get_warning_codes, load_audio_sources, match_sources

import icasep
from icasep.acoustics.local_gaussian.model import FeatureExponents, create_stft_pair
from icasep.acoustics.local_gaussian.separation import separate_sources
from icasep.acoustics.local_gaussian.updates import compute_precision
from icasep.acoustics.local_gaussian.variance_estimation import VarianceEstimator
from icasep.acoustics.transforms.panned import (
    DirectionalTransform,
    PannedTransform,
    ReverberantPannedTransform,
)
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError, OptionError


def pan_sources(sources):
    return sources @ create_pan_matrix(sources.shape[1]).T


def create_transform(transform_class=PannedTransform):
    """Create the true model of three panned sources."""
    return transform_class(np.eye(2), create_pan_matrix(3), create_pan_matrix(3), np.array(2048))


def apply_transform(transform, mixture):
    return separate_sources(mixture.T.astype(np.float32), transform.model).T


@pytest.mark.slow
@pytest.mark.parametrize(("source_count", "min_sdr_db"), [(3, 14), (4, 9)])
def test_sparse_counts_locates_and_separates_stereo_sources(source_count, min_sdr_db):
    sources = generate_voices(source_count)
    result = icasep.separate(pan_sources(sources), method="sparse", sample_rate=SAMPLE_RATE)
    assert result.sources.shape == sources.shape
    sdr_db, order = match_sources(sources, result.sources)
    assert sdr_db.mean() > min_sdr_db
    mixing = result.mixing[:, order]
    np.testing.assert_allclose(
        mixing / np.linalg.norm(mixing, axis=0), create_pan_matrix(source_count), atol=0.005
    )
    estimated_sir_db = np.array([source["estimated_sir_db"] for source in result.report["sources"]])[order]
    assert np.median(np.abs(estimated_sir_db - sdr_db)) < 4
    assert result.report["history"]


def test_sparse_sources_reconstruct_mixture():
    mixture = pan_sources(generate_voices(3))
    result = icasep.separate(mixture, method="sparse")
    np.testing.assert_allclose(result.sources @ result.mixing.T + result.mean, mixture, atol=0.01)


def test_sparse_tolerates_silence_mixed_units_and_redundant_channels():
    sources = generate_voices(4, seed=1)
    sources[20_000:30_000] = 0
    mixing = np.array([[1, 0.2, 0.3, -0.7], [0.1, 1, -0.4, 0.6], [0.3, 0.2, 1, 0.5]])
    mixture = sources @ mixing.T * [1e-12, 1, 1e4]
    result = icasep.separate(np.c_[np.zeros(len(mixture)), mixture, mixture[:, 1]], method="sparse")
    assert result.sources.shape == sources.shape
    assert match_sources(sources, result.sources)[0].min() > 15


def test_sparse_returns_matrix_for_determined_mixture():
    sources = generate_voices(2)
    result = icasep.separate(pan_sources(sources), method="sparse")
    assert result.unmixing.shape == (2, 2)
    assert match_sources(sources, result.sources)[0].min() > 40


def test_sparse_separates_stationary_tones():
    sources = np.sin(np.outer(np.arange(SAMPLE_RATE), [0.11, 0.47, 1.3]))
    result = icasep.separate(pan_sources(sources), method="sparse")
    assert result.sources.shape == sources.shape
    assert match_sources(sources, result.sources)[0].min() > 25


def test_sparse_reports_failure_for_dense_sources():
    mixture = pan_sources(np.random.default_rng(0).laplace(size=(30_000, 3)))
    result = icasep.separate(mixture, method="sparse", n_components=3)
    assert "unclear_directions" in get_warning_codes(result)
    assert result.report["verdict"] == "failed"


def test_sparse_rejects_options_beyond_limits():
    mixture = pan_sources(generate_voices(3, SAMPLE_RATE))
    with pytest.raises(InputError, match="at most"):
        icasep.separate(mixture, method="sparse", n_components=40)
    with pytest.raises(OptionError, match="at most"):
        icasep.separate(mixture, method="sparse", frame=65_536)
    with pytest.raises(InputError, match="too few"):
        icasep.separate(mixture, method="sparse", frame=16_384)


@pytest.mark.slow
def test_sparse_moves_reverberation_to_residual():
    sources = generate_voices(3)
    write_wav("mix.wav", mix_with_reverb(sources))
    run_command("separate mix.wav -o out", exit_codes=(0, 3))
    mixture, outputs = soundfile.read("mix.wav")[0], read_sources("out")
    assert read_report("out")["model"] == "panned_with_reverb"
    dry_model_outputs = apply_transform(create_transform(), mixture)
    assert (
        match_sources(sources, outputs)[0].mean() > match_sources(sources, dry_model_outputs)[0].mean() + 1.5
    )
    regressors = np.c_[outputs, soundfile.read("out/rest.wav")[0], np.ones(len(outputs))]
    assert np.linalg.lstsq(regressors, mixture)[1].min() < 1e-6 * np.sum(mixture**2)


def test_sparse_fits_no_reverberation_to_overlapping_dry_sources():
    rng = np.random.default_rng(0)
    sources = generate_voices(5, 2 * SAMPLE_RATE) + 0.3 * rng.normal(size=(2 * SAMPLE_RATE, 5))
    result = icasep.separate(sources @ rng.normal(size=(5, 3)), method="sparse", n_components=5)
    assert result.model.kind == "panned"


def test_auto_keeps_clear_directions_despite_weak_reflection():
    mixture = pan_sources(generate_voices(3))
    result = icasep.separate(
        mixture + 0.06 * np.roll(mixture[:, ::-1], 3, 0) * [1, -1], sample_rate=SAMPLE_RATE
    )
    assert result.sources.shape[1] == 3
    assert "delayed_directions" not in get_warning_codes(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source_indices", "reverb_gain", "expected_kind"), [([1, 0], 0.55, "linear"), ([1, 2], 0.2, "voices")]
)
def test_auto_keeps_filters_for_panned_pair_only_if_reliable(source_indices, reverb_gain, expected_kind):
    mixture = mix_with_reverb(load_audio_sources()[:48_000, source_indices], reverb_gain)

    assert icasep.separate(mixture, sample_rate=SAMPLE_RATE).model.kind == expected_kind


@pytest.mark.slow
def test_apply_rates_saved_model_no_higher_than_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav("mix.wav", pan_sources(0.1 * generate_voices(5)), SAMPLE_RATE)
    run_command("separate mix.wav -m sparse -n 5 -o fitted")
    run_command("apply fitted mix.wav -o applied")
    fitted, applied = read_report("fitted"), read_report("applied")
    assert applied["verdict"] == fitted["verdict"] == "partial"
    assert [warning["code"] for warning in applied["warnings"]] == ["fewer_channels"]
    for applied_source, fitted_source in zip(applied["sources"], fitted["sources"], strict=True):
        assert applied_source["estimated_sir_db"] <= fitted_source["estimated_sir_db"]


@pytest.mark.parametrize(("exponent", "min_variance", "max_variance"), [(0, 0.4, 0.6), (0.8, 0, 0.3)])
def test_transient_feature_suppresses_sustained_note_in_drum(exponent, min_variance, max_variance):
    rng, time = np.random.default_rng(0), np.arange(4 * SAMPLE_RATE)
    note, drum = np.sin(0.1 * time), 3 * rng.normal(size=len(time)) * np.exp(-(time % 6000) / 300)
    sources = np.array([note, drum + note], np.float32)
    stft, _ = create_stft_pair(2048)
    estimator = VarianceEstimator(
        stft, stft.compute_stft(InMemorySignal(sources[[1, 1]])), create_transform().model
    )
    variances = estimator.predict_variances(sources, FeatureExponents(local=0.4, transient=exponent))
    note_bin = 33
    assert min_variance < np.median(variances[1, note_bin]) < max_variance


@pytest.mark.slow
def test_repetition_feature_improves_separation_of_repeated_sounds():
    phrases = generate_voices(3, 3 * SAMPLE_RATE)
    shifted = np.stack([np.roll(phrase, 7000 * index) for index, phrase in enumerate(phrases.T)], 1)
    sources = np.vstack([phrases, shifted])
    sdr_db, baseline_sdr_db = (
        match_sources(sources, apply_transform(create_transform(transform_class), pan_sources(sources)))[0]
        for transform_class in (PannedTransform, DirectionalTransform)
    )
    assert sdr_db.mean() > baseline_sdr_db.mean() + 5


@pytest.mark.slow
def test_separated_signal_is_continuous_across_reads():
    mixing = create_pan_matrix(3)
    transform = ReverberantPannedTransform(np.eye(2), mixing, mixing, np.array(512), 0.2 * np.eye(2))
    separated = transform.apply(InMemorySignal(mixing @ generate_voices(3).T))
    concatenated = np.hstack([separated.read(0, 33_333), separated.read(33_333, separated.sample_count)])
    np.testing.assert_allclose(concatenated, separated.read(0, separated.sample_count), atol=0.03)


@pytest.mark.parametrize("channel_count", [2, 3, 5])
def test_compute_precision_inverts_every_covariance(channel_count):
    rng = np.random.default_rng(channel_count)
    directions = rng.normal(size=(channel_count, channel_count + 2))
    variances, precision = compute_precision(directions, rng.random((channel_count + 2, 7)), np.empty((0, 7)))
    covariances = np.einsum("ik,kt,jk->tij", directions, variances, directions)
    np.testing.assert_allclose(precision.T, np.linalg.inv(covariances), atol=1e-8)


def test_panned_transform_accepts_any_length_and_validates_shapes():
    transform = create_transform()
    for mixture in (np.ones((2, 1)), np.zeros((2, 5000))):
        outputs = transform.apply(InMemorySignal(mixture))
        np.testing.assert_allclose(
            transform.inverse_transform(outputs).read(0, mixture.shape[1]), mixture, atol=0.01
        )
    for key, change in {
        "frame": {"frame_length": np.array(3)},
        "mixing": {"mixing": np.eye(2)},
        "whitening": {"whitening": np.ones(2)},
    }.items():
        with pytest.raises(ValueError, match=f"^{key} must"):
            replace(transform, **change)
