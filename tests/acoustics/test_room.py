"""Speakers around a microphone array, separated with the default method."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.commands import (
    REPOSITORY_ROOT,
    read_report,
    read_sources,
    run_command,
    run_failing_command,
    write_wav,
)
from helpers.rooms import (
    SAMPLE_RATE,
    compute_min_sdr,
    generate_speech,
    generate_turns,
    simulate_meeting,
    simulate_room,
)
from helpers.synthetic import get_warning_codes, match_sources
from scipy.signal import fftconvolve, resample_poly

import icasep
from icasep.acoustics import recording, room
from icasep.acoustics.detection import diarization
from icasep.acoustics.detection.diarization import diarize_speakers
from icasep.acoustics.detection.source_count import CountDistribution
from icasep.errors import InputError, OptionError


def separate_mixture(mixture, sample_rate=SAMPLE_RATE, **options):
    return icasep.separate(mixture, sample_rate=sample_rate, **options)


def count_sources(mixture, sample_rate=SAMPLE_RATE):
    return separate_mixture(mixture, sample_rate).sources.shape[1]


@pytest.mark.slow
def test_fdica_separates_simultaneous_speakers_counted_as_one(monkeypatch):
    monkeypatch.setattr(room, "diarize_speakers", lambda signal, rate, _: diarize_speakers(signal, rate, 1))
    assert count_sources(simulate_room(generate_speech(2, 8), taps=30)[0]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("wrong_count", [1, 3])
def test_fdica_overrules_doubtful_speaker_count(monkeypatch, wrong_count):
    mixture, images = simulate_room(generate_speech(2))
    monkeypatch.setattr(
        room, "diarize_speakers", lambda signal, rate, _: diarize_speakers(signal, rate, wrong_count)
    )
    sources = separate_mixture(mixture).sources
    assert compute_min_sdr(images, sources) > 20
    assert sources.shape[1] == 2


@pytest.mark.slow
@pytest.mark.parametrize("source_count", [2, 3])
def test_room_counts_simultaneous_sources_in_short_recording(source_count):
    assert count_sources(simulate_room(generate_speech(source_count, 2.5), 3)[0]) == source_count


@pytest.mark.slow
@pytest.mark.parametrize("source_count", [None, 2])
def test_room_ignores_noise_of_idle_microphone(source_count, rng):
    mixture, images = simulate_room(generate_speech(2, 4))
    result = separate_mixture(
        np.c_[mixture, 1e-3 * rng.standard_normal(len(mixture))], n_components=source_count
    )

    assert result.sources.shape[1] == 2
    assert match_sources(images, result.sources)[0].min() > 5


def test_separate_writes_speakers_and_residual_that_sum_to_reference():
    mixture, images = simulate_meeting(generate_turns([0, 1] * 3), 4)
    write_wav("meeting.wav", mixture)
    stdout = run_command("separate meeting.wav -o out").stdout
    assert "rest.wav" in stdout
    assert "Reference channel for sources 1 and 2:" in stdout
    report, sources, residual = read_report("out"), read_sources("out"), soundfile.read("out/rest.wav")[0]

    assert report["verdict"] == "separated"
    assert compute_min_sdr(images, sources) > 25
    reference = soundfile.read("meeting.wav")[0][:, 0]
    assert {source["channel"] for source in report["sources"]} == {report["input"]["channels"][0]}
    np.testing.assert_allclose(sources.sum(1) + residual, reference - reference.mean(), atol=1e-4)

    run_command("view out")
    run_command("apply out meeting.wav -o applied")
    assert Path("applied/rest.wav").read_bytes() == Path("out/rest.wav").read_bytes()
    assert "rest" not in run_command("score out --reference applied").stdout
    run_command("clean meeting.wav --model out --remove 1 -o cleaned.wav")
    assert match_sources(images, soundfile.read("cleaned.wav")[0][:, [0, 0]])[0].max() > 15
    run_command("separate meeting.wav -m fastica -o out --overwrite", exit_codes=(0, 3))
    assert not Path("out/rest.wav").exists()


def test_separate_attenuates_all_files_equally_to_avoid_clipping():
    mixture, _ = simulate_meeting(generate_turns([0, 1] * 3), 4)
    mixture = 3 * mixture / np.abs(mixture[:, 0]).max()
    soundfile.write("loud.wav", mixture, SAMPLE_RATE, "FLOAT")
    run_command("separate loud.wav -o out")
    total = read_sources("out").sum(1) + soundfile.read("out/rest.wav")[0]

    assert np.corrcoef(total, mixture[:, 0])[0, 1] > 1 - 1e-6


def test_multichannel_wiener_uses_microphone_with_highest_snr(rng):
    mixture, _ = simulate_meeting(generate_turns([0] * 6), 2, noise=0)
    mixture += mixture.std(0) * [0.1, 0.08] * rng.standard_normal(mixture.shape)
    assert separate_mixture(mixture).report["details"]["reference_channels"] == [2]


def test_multichannel_wiener_reduces_noise_and_warns_of_low_snr():
    speech = generate_turns([0] * 4)
    mixture, images = simulate_meeting(speech, 4, noise=0.2)
    result = separate_mixture(mixture)
    assert result.sources.shape[1] == 1
    assert compute_min_sdr(images, result.sources) > compute_min_sdr(images, mixture[:, :1]) + 3
    assert "noise" in get_warning_codes(separate_mixture(simulate_meeting(speech, 4, noise=0.7)[0]))


def test_reference_selection_ignores_microphone_gain():
    sources = generate_turns([0, 0, 1, 0, 0, 0, 1, 0])
    mixture = (sources + 0.15 * np.roll(sources[::-1], 20, 1)).T[:, ::-1] * [10, 1]
    result = separate_mixture(
        mixture + 1e-3 * np.random.default_rng(0).standard_normal(mixture.shape), method="room"
    )
    sdr_db, output_indices = match_sources(sources.T, result.sources)
    assert sdr_db.min() > 25
    channels = [result.report["sources"][index]["channel"] for index in output_indices]
    assert channels == result.report["input"]["channels"][::-1]


@pytest.mark.slow
def test_segment_selection_keeps_speaker_with_single_turn(monkeypatch):
    monkeypatch.setattr(recording, "MAX_FIT_SECONDS", 5)
    mixture, images = simulate_meeting(generate_turns([0, 1] * 11 + [2, 2] + [0, 1] * 8), 4, taps=60)
    result = separate_mixture(mixture)
    assert result.report["details"]["fitted_samples"] < len(mixture) / 4
    assert compute_min_sdr(images, result.sources) > 15


def test_decimated_fit_preserves_high_band(monkeypatch):
    monkeypatch.setattr(recording, "MAX_FIT_VALUES", 1 << 17)
    monkeypatch.setattr(recording, "MIN_FIT_SAMPLES", 1 << 16)
    monkeypatch.setattr(recording, "SPEECH_RATE_HZ", SAMPLE_RATE // 2)
    mixture, images = simulate_meeting(generate_turns([0, 1] * 5), 3, taps=60)
    result = separate_mixture(mixture)
    assert result.model.transform.decimation_factor == 2
    # Half of the sources' power is above the fitted band.
    assert compute_min_sdr(images, result.sources) > 15


@pytest.mark.slow
def test_room_warns_if_requested_count_is_too_low():
    mixture, _ = simulate_meeting(generate_turns([0, 1, 2] * 2), 4)
    assert "more_talkers" in get_warning_codes(separate_mixture(mixture, n_components=2))


@pytest.mark.slow
def test_room_warns_if_requested_count_is_too_high():
    mixture, _ = simulate_meeting(generate_turns([0, 1] * 3), 4)
    result = separate_mixture(mixture, n_components=3)
    assert get_warning_codes(result) == {"fewer_talkers"}
    assert [source["reliable"] for source in result.report["sources"]] == [True, True, False]


def test_auto_names_no_method_in_source_count_error(rng):
    with pytest.raises(InputError, match=r"^Cannot find 10 sources .* at most 9\.$"):
        icasep.separate(rng.laplace(size=(3000, 9)), n_components=10)
    with pytest.raises(InputError, match=r"^Cannot find 20 sources .* at most 2\.$"):
        icasep.separate(rng.laplace(size=(3000, 2)), n_components=20)


@pytest.mark.slow
@pytest.mark.parametrize(("speaker_count", "microphone_count"), [(1, 3), (2, 4), (3, 2)])
def test_variance_explained_equals_variance_that_clean_removes(speaker_count, microphone_count):
    speech = generate_turns([*range(speaker_count)] * 2)
    write_wav("meeting.wav", simulate_meeting(speech, microphone_count, taps=60)[0])
    run_command("separate meeting.wav -o out", exit_codes=(0, 3))
    run_command("clean meeting.wav --model out --remove 1 -o cleaned.wav", exit_codes=(0, 3))
    mixture, cleaned = (soundfile.read(name)[0] for name in ("meeting.wav", "cleaned.wav"))
    removed_fraction = (mixture - cleaned).var(0).sum() / mixture.var(0).sum()
    assert read_report("out")["sources"][0]["variance_explained"] == pytest.approx(removed_fraction, rel=0.05)


def test_room_accepts_auto_component_count_and_highpass():
    mixture, images = simulate_meeting(generate_turns([0, 1] * 3), 5, taps=600)
    sources = separate_mixture(mixture, n_components="auto", highpass=80).sources
    assert sources.shape[1] == 2
    assert compute_min_sdr(images, sources) > 15


@pytest.mark.slow
def test_dereverb_removes_late_reverberation(rng):
    source, lags = generate_turns([0] * 8), np.arange(4000)
    responses = 0.04 * rng.standard_normal((4, 4000)) * np.exp(-lags / 800) * (lags > 500)
    responses[range(4), range(4)] = 1
    mixture = fftconvolve(source, responses, axes=1)[:, : source.shape[1]].T
    result = separate_mixture(mixture, dereverb=True)
    delay = result.report["details"]["reference_channels"][0] - 1
    assert (
        compute_min_sdr(np.roll(source.T, delay), result.sources)
        > compute_min_sdr(source.T, mixture[:, :1]) + 4
    )
    with pytest.raises(OptionError, match="needs audio"):
        separate_mixture(mixture, 250, dereverb=True)
    write_wav("hall.wav", mixture[: 3 * SAMPLE_RATE])
    assert "cannot remove the reverberation" in run_failing_command(
        "clean hall.wav --dereverb --remove 1 -o out.wav", exit_code=2
    )


def test_auto_selects_sparse_for_reverberant_panned_mix(rng):
    sources, angles, lags = generate_speech(3), np.radians([15, 45, 75]), np.arange(4000)
    responses = rng.standard_normal((3, 2, 4000)) * np.exp(-lags / 800) * (lags > 200)
    responses *= 0.15 / np.linalg.norm(responses, axis=2, keepdims=True)
    responses[..., 0] = np.c_[np.cos(angles), np.sin(angles)]
    result = separate_mixture(
        fftconvolve(sources[:, None], responses, axes=2)[..., : sources.shape[1]].sum(0).T
    )
    assert result.model.kind == "panned_with_reverb"
    assert compute_min_sdr(sources.T, result.sources) > 3


def test_auto_distinguishes_codec_noise_from_weak_source():
    sample_rate = 2 * SAMPLE_RATE
    sources = resample_poly(generate_turns([0, 1, 0]), 2, 1, axis=1) / 20
    soundfile.write("voice.mp3", sources[:1].T * [1, 0.6], sample_rate)
    assert count_sources(soundfile.read("voice.mp3")[0], sample_rate) == 1
    assert count_sources(sources.T @ [[1, 0.6], [0.01, -0.02]], sample_rate) == 2


def test_auto_distinguishes_codec_quantization_from_close_pan_angles():
    sample_rate = 2 * SAMPLE_RATE
    speech = soundfile.read(REPOSITORY_ROOT / "sample_data/cocktail_sources/speech.wav")[0][: 5 * sample_rate]
    for gains in ([0.1, 0.02], [0.05, 0.045]):
        soundfile.write("voice.mp3", np.outer(speech / speech.std(), gains), sample_rate)
        assert count_sources(soundfile.read("voice.mp3")[0], sample_rate) == 1
    angles = np.radians([43, 45, 47])
    assert count_sources(generate_turns([0, 1, 2] * 2).T @ np.c_[np.cos(angles), np.sin(angles)]) == 3


def test_room_reports_doubtful_count_unless_count_is_given(monkeypatch):
    distribution = CountDistribution(np.array([0, 0.6, 0.4]))
    monkeypatch.setattr(diarization, "estimate_speaker_count", lambda _: distribution)
    mixture, _ = simulate_meeting(generate_turns([0, 0]), 3, noise=0.002)

    report = separate_mixture(mixture).report
    assert report["verdict"] == "partial"
    assert report["warnings"][0]["code"] == "uncertain_count"
    assert "n_components=2" in report["warnings"][0]["message"]
    assert separate_mixture(mixture, n_components=1).report["verdict"] == "separated"


def test_room_advises_count_of_two_for_two_speakers_found_as_one(monkeypatch):
    monkeypatch.setattr(
        diarization, "estimate_speaker_count", lambda _: CountDistribution(np.array([0, 1.0]))
    )
    report = separate_mixture(simulate_meeting(generate_speech(2, 3), 3, noise=0.3)[0]).report
    assert "n_components=2" in report["warnings"][0]["message"]


@pytest.mark.slow
def test_room_distinguishes_mirror_positions_by_reflections():
    sources = generate_turns([0, 1] * 3, 2.5)
    # A single source always gets the same direct path.
    assert count_sources(sum(simulate_room(sources[[index]], seed=index)[0] for index in (0, 1))) == 2
