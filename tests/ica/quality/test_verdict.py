"""The verdict, each source's reliability, and the warning that names the cause of a poor separation."""

import io

import numpy as np
import pytest
import soundfile
from helpers import synthetic
from helpers.commands import SHARED_DATA_DIRECTORY, run_command, write_csv
from scipy.signal import butter, resample_poly, sawtooth, sosfilt

import icasep
from icasep.io.reading import read_recording


def get_reliability(result):
    return [source["reliable"] for source in result.report["sources"]]


def mix_with_delay(sources):
    return sources[3:, :2] + 0.6 * sources[:-3, 1::-1]


def pan_to_stereo(sources):
    angles = np.array([0.2, 0.8, 1.4])
    return sources @ np.c_[np.cos(angles), np.sin(angles)]


def require_public_recording(name):
    path = SHARED_DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"the public recording {name} is not available")
    return path


# Mixtures that are separable.


@pytest.mark.parametrize("seed", range(8))
def test_verdict_is_separated_for_spike_trains(seed):
    rng = np.random.default_rng(seed)
    sources = synthetic.standardize(rng.normal(size=(5000, 3)) * (rng.random((5000, 3)) < 0.05))
    result = icasep.separate(synthetic.mix_sources(rng, sources), "fastica")

    assert synthetic.compute_sdr(sources, result.sources).min() > 25
    assert result.report["verdict"] == "separated"


def test_verdict_is_separated_for_noisy_periodic_waveforms(rng):
    t = np.linspace(0, 8, 2000)
    waveforms = np.c_[np.sin(2 * t), np.sign(np.sin(3 * t)), sawtooth(2 * np.pi * t)]
    sources = waveforms + 0.2 * rng.normal(size=(2000, 3))

    assert icasep.separate(synthetic.mix_sources(rng, sources)).report["verdict"] == "separated"


def test_verdict_is_separated_for_binary_sources_with_a_common_clock(rng):
    mixture = synthetic.mix_sources(rng, rng.choice([-1.0, 1.0], (100, 2)).repeat(40, axis=0))
    result = icasep.separate(mixture + 0.01 * rng.normal(size=mixture.shape), sample_rate=100)

    assert result.report["verdict"] == "separated"


def test_verdict_is_separated_with_a_weak_source(rng):
    result = icasep.separate(synthetic.mix_sources(rng, synthetic.generate_laplacian(rng) * [1, 1, 0.01]))

    assert result.report["verdict"] == "separated"


# Gaussian sources, which are not identifiable.


@pytest.mark.parametrize("method", ["auto", "fastica"])
def test_only_non_gaussian_sources_are_reliable(method, rng):
    sources = np.c_[synthetic.generate_laplacian(rng, 2), rng.normal(size=(10_000, 3))]
    result = icasep.separate(synthetic.mix_sources(rng, sources), method)

    assert result.report["verdict"] == "partial"
    assert all(source["reliable"] == (source["kurtosis"] > 1) for source in result.report["sources"])
    assert synthetic.get_warning_codes(result) == {"gaussian_sources"}


def test_verdict_is_failed_for_gaussian_pairs_with_overfitted_densities():
    # With these seeds, the fitted density has a spurious narrow peak.
    mixtures = (np.random.default_rng(seed).normal(size=(9000, 2)) for seed in (127, 147, 271))

    assert {icasep.separate(mixture, "fastica").report["verdict"] for mixture in mixtures} == {"failed"}


@pytest.mark.slow
@pytest.mark.parametrize(("channel_count", "sample_count"), [(64, 10_000), (128, 1280)])
def test_verdict_is_failed_for_many_channels_of_gaussian_noise(channel_count, sample_count, rng):
    assert icasep.separate(rng.normal(size=(sample_count, channel_count))).report["verdict"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    "generate_sources",
    [
        lambda rng: sosfilt(butter(4, 0.02, output="sos"), rng.normal(size=(20_000, 3)), axis=0),
        lambda rng: rng.normal(size=(5000, 3)).cumsum(0),
        lambda rng: rng.normal(size=(200, 3)).repeat(50, axis=0),
    ],
    ids=["low-pass", "random walk", "sample-and-hold"],
)
@pytest.mark.parametrize("method", ["auto", "fastica"])
def test_autocorrelated_gaussian_sources_are_unreliable(method, generate_sources, rng):
    mixture = synthetic.mix_sources(rng, synthetic.standardize(generate_sources(rng)))

    assert not any(get_reliability(icasep.separate(mixture, method, sample_rate=250)))


def test_first_principal_component_of_gaussians_is_separated_only_if_dominant(rng):
    sources = rng.normal(size=(10_000, 3))
    equal, dominant = (
        icasep.separate(synthetic.mix_sources(rng, sources * [1, gain, gain]), n_components=1)
        for gain in (1, 0.03)
    )

    assert equal.report["verdict"] != "separated"
    assert dominant.report["verdict"] == "separated"


def test_warning_names_the_single_retained_gaussian_source(rng):
    mixture = np.c_[2 * synthetic.generate_laplacian(rng, 1), rng.normal(size=(10_000, 2))]
    (warning,) = icasep.separate(mixture, n_components=2).report["warnings"]

    assert warning["message"].startswith(
        "No statistic distinguishes source 2 from the dimensions that n_components"
    )


# Mixtures that are not square and instantaneous.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mix_sources", "expected_method", "expected_code"),
    [(mix_with_delay, "room", "delays"), (pan_to_stereo, "sparse", "more_sources")],
)
def test_auto_changes_the_mixing_model_where_fastica_warns(mix_sources, expected_method, expected_code):
    mixture = mix_sources(synthetic.load_audio_sources())
    fastica_result = icasep.separate(mixture, "fastica", sample_rate=16_000)

    assert fastica_result.report["verdict"] != "separated"
    assert expected_code in synthetic.get_warning_codes(fastica_result)
    assert icasep.separate(mixture, sample_rate=16_000).report["details"]["chosen"] == expected_method


def test_auto_keeps_a_linear_model_at_a_low_sample_rate():
    mixture = mix_with_delay(synthetic.load_audio_sources())

    assert icasep.separate(mixture, sample_rate=250).report["model"] == "linear"


def test_delays_are_detected_at_a_high_sample_rate_after_long_silence(rng):
    upsampled = resample_poly(mix_with_delay(synthetic.load_audio_sources())[:40_000], 3, 1)
    mixture = np.pad(upsampled, ((800_000, 0), (0, 0)))
    result = icasep.separate(mixture + 1e-4 * rng.normal(size=mixture.shape), "fastica", sample_rate=48_000)

    assert "delays" in synthetic.get_warning_codes(result)


@pytest.mark.parametrize("sign", [1, -1], ids=["in phase", "cancelling"])
def test_sources_are_unreliable_if_a_channel_is_delayed_by_half_a_second(sign):
    mixture = synthetic.load_audio_sources()[:, :2] @ [[1, 0.8 * sign], [0.8, 1]]
    result = icasep.separate(np.c_[mixture[8000:, 0], mixture[:-8000, 1]], "fastica", sample_rate=16_000)

    assert not any(get_reliability(result))


def test_verdict_is_not_separated_for_one_tone_at_two_phases(rng):
    mixture = np.sin(np.arange(5000)[:, None] / 100 + [0, 1]) + 0.01 * rng.normal(size=(5000, 2))

    assert icasep.separate(mixture).report["verdict"] != "separated"


def test_extra_source_is_detected_without_temporal_structure(rng):
    result = icasep.separate(pan_to_stereo(synthetic.generate_laplacian(rng, 3, 30_000)), "fastica")

    assert result.report["verdict"] != "separated"
    assert "dependent_sources" in synthetic.get_warning_codes(result)


@pytest.mark.parametrize(("method", "n_components"), [("auto", 2), ("fastica", 1)])
def test_warning_suggests_more_components_if_too_few_were_requested(method, n_components, rng):
    mixture = synthetic.mix_sources(rng, synthetic.load_audio_sources()[:20_000])
    (warning,) = icasep.separate(mixture, method, n_components).report["warnings"]

    assert warning["message"].endswith("Give a larger n_components.")


# Other causes of a poor separation.


def test_warning_reports_too_few_samples(rng):
    result = icasep.separate(synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 6, 150)))

    assert result.report["verdict"] != "separated"
    assert "too_few_samples" in synthetic.get_warning_codes(result)


def test_warning_reports_a_method_unsuited_to_the_sources(rng):
    result = icasep.separate(synthetic.mix_sources(rng, synthetic.generate_autoregressive(rng)), "picard")

    assert result.report["verdict"] != "separated"
    assert "poor_fit" in synthetic.get_warning_codes(result)


def test_warning_reports_drift_and_auto_removes_it(rng):
    mixing, sources = synthetic.generate_mixing_matrix(rng, 3), synthetic.generate_mixed_kurtosis(rng)
    drift = 3 * synthetic.standardize(rng.normal(size=sources.shape).cumsum(0).cumsum(0))
    mixture = sources @ mixing.T + drift
    auto_result = icasep.separate(mixture, sample_rate=250)

    assert synthetic.get_warning_codes(icasep.separate(mixture, "fastica", sample_rate=250)) == {"drift"}
    assert auto_result.report["verdict"] == "separated"
    assert synthetic.compute_sir(auto_result, mixing).min() > 26


def test_several_causes_give_one_warning(rng):
    sources = np.c_[synthetic.generate_eeg_like(rng, 5, 600), rng.normal(size=(600, 3))]
    mixture = sources @ synthetic.generate_mixing_matrix(rng, 6, 8).T

    assert len(icasep.separate(mixture, "fastica").report["warnings"]) == 1


# Outputs that contain only noise.


def test_sensor_noise_output_is_unreliable(rng):
    mixture = synthetic.generate_laplacian(rng, 2) @ synthetic.generate_mixing_matrix(rng, 3, 2).T
    result = icasep.separate(mixture + 0.003 * rng.normal(size=mixture.shape))

    assert get_reliability(result) == [True, True, False]
    assert [warning["message"] for warning in result.report["warnings"]] == [
        "There is only faint noise in source 3. To leave it out, give n_components=2."
    ]


def test_codec_noise_output_is_unreliable():
    encoded = io.BytesIO()
    soundfile.write(
        encoded, np.outer(synthetic.load_audio_sources()[:, 0], [0.05, 0.03]), 16_000, format="MP3"
    )
    encoded.seek(0)
    result = icasep.separate(soundfile.read(encoded)[0], sample_rate=16_000)

    assert sum(get_reliability(result)) <= 1


def test_one_source_in_stereo_is_separated_with_one_component(rng):
    source = synthetic.load_audio_sources()[:40_000, 0]
    mixture = np.outer(source, [1, 0.6]) + 0.02 * rng.normal(size=(40_000, 2))

    assert synthetic.get_warning_codes(icasep.separate(mixture, "fastica", sample_rate=16_000)) == {
        "nearly_mono"
    }
    assert icasep.separate(mixture, n_components=1, sample_rate=16_000).report["verdict"] == "separated"


# Biosignals, whose sources are inherently dependent.


@pytest.mark.parametrize("name", ["ecg/foetal_ecg.dat", "eeg/eeglab_sample.edf"])
def test_verdict_is_partial_for_real_biosignals(name):
    recording = read_recording([require_public_recording(name)])
    mixture = recording.signal.read(0, recording.signal.sample_count).T
    result = icasep.separate(mixture, "fastica", sample_rate=recording.sample_rate)

    assert result.report["verdict"] == "partial"


@pytest.mark.slow
def test_summary_lists_the_stable_sources_of_a_dependent_mixture(rng):
    sources = synthetic.generate_eeg_like(rng, 14, 20_000)
    sources[:, 0] = 3 * synthetic.standardize(np.convolve(rng.random(20_000) < 0.004, np.hanning(30), "same"))
    write_csv("eeg.csv", sources @ rng.normal(size=(14, 6)), "abcdef")
    output = run_command("separate", "eeg.csv").output

    assert "stable: source" in output
    assert "Warning" not in output


def test_summary_lists_the_stable_sources_of_a_real_foetal_ecg():
    output = run_command("separate", str(require_public_recording("ecg/foetal_ecg.dat"))).output

    assert "stable: sources" in output
    assert "Warning" not in output


def test_white_sources_with_a_long_noise_burst_are_not_inherently_dependent(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 3, 6000))
    mixture[2000:4000] += 20 * rng.normal(size=(2000, 3))
    report = icasep.separate(mixture, sample_rate=100).report

    assert not report["overlapping"]
    assert report["warnings"]


@pytest.mark.slow
def test_apply_suggests_a_new_fit_for_a_different_mixing_matrix():
    rng = np.random.default_rng(4)
    sources = synthetic.generate_eeg_like(rng, 14, 6000)
    for name in ("first.csv", "second.csv"):
        write_csv(name, sources @ rng.normal(size=(14, 8)), "abcdefgh")
    run_command("separate first.csv -o fitted", exit_codes=(0, 3))
    output = " ".join(run_command("apply fitted second.csv -o applied", exit_codes=(3,)).output.split())

    assert "no source is stable" in output
    assert "Fit a new model to it." in output
