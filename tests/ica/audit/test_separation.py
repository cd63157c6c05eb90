"""The audit of `separate` and `apply`: local faults, late channels, and outputs that are not one source."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import synthetic
from helpers.commands import MIXING, read_report, run_command, write_csv, write_wav
from scipy.signal import butter, sosfilt

import icasep
from icasep.dsp.signal import InMemorySignal
from icasep.ica.audit.lagged_crosstalk import estimate_lagged_crosstalk
from icasep.ica.audit.segment_crosstalk import measure_outlier_crosstalk, measure_segment_crosstalk
from icasep.ica.audit.separation import audit_separation
from icasep.ica.quality.assessment_input import AssessmentInput
from icasep.ica.scan.data_scan import DataScan
from icasep.report.fit_warnings import select_fit_warning
from icasep.report.segment_text import format_segment_times
from sample_data.make_samples import synthesize_speech

AUDIO_RATE_HZ = 8000
SENSOR_RATE_HZ = 500
PAN_MIXING = np.array([[1, 0.5], [0.4, 1]])


def generate_voices(rng, count, seconds):
    sample_count = seconds * AUDIO_RATE_HZ
    return np.column_stack(
        [synthesize_speech(rng, sample_count, AUDIO_RATE_HZ, 110 + 45 * index) for index in range(count)]
    )


def mix_with_change(sources, start, stop):
    """Mix three sources, with a slightly different matrix in the samples [start, stop)."""
    mixture = sources @ MIXING.T
    mixture[start:stop] = sources[start:stop] @ (MIXING @ (np.eye(3) + 0.4 * np.eye(3, k=1))).T
    return mixture


def get_segment_seconds(report):
    return [(entry["start_seconds"], entry["end_seconds"]) for entry in report["unreliable_segments"]]


def to_signal(outputs):
    return InMemorySignal(synthetic.standardize(outputs).T.astype(np.float32))


def test_clean_mixture_has_no_unreliable_segments(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_nonstationary(rng, 3, 30_000))
    report = icasep.separate(mixture, sample_rate=SENSOR_RATE_HZ).report

    assert (report["verdict"], report["unreliable_segments"], report["warnings"]) == ("separated", [], [])


def test_short_mixing_change_is_named_although_sources_are_reliable(rng):
    mixture = mix_with_change(synthetic.generate_laplacian(rng, 3, 200_000), 100_000, 103_000)
    report = icasep.separate(mixture, sample_rate=SENSOR_RATE_HZ).report

    assert get_segment_seconds(report) == [(pytest.approx(200, abs=2.1), pytest.approx(206, abs=2.1))]
    assert report["verdict"] == "partial"
    assert all(source["reliable"] for source in report["sources"])
    assert [warning["code"] for warning in report["warnings"]] == ["mixed_segments"]


def test_segment_times_count_excluded_samples(rng):
    mixture = mix_with_change(synthetic.generate_laplacian(rng, 3, 60_000), 40_000, 43_000)
    report = icasep.separate(mixture, sample_rate=SENSOR_RATE_HZ, exclude=[(10, 40)]).report

    assert get_segment_seconds(report) == [(pytest.approx(80, abs=2.1), pytest.approx(86, abs=2.1))]


def test_segments_without_sample_rate_have_samples_and_no_seconds(rng):
    mixture = mix_with_change(synthetic.generate_laplacian(rng, 3, 60_000), 40_000, 43_000)
    (segment,) = icasep.separate(mixture).report["unreliable_segments"]

    assert (segment["start_seconds"], segment["end_seconds"]) == (None, None)
    assert segment["samples"] == pytest.approx([40_001, 43_000], abs=1100)
    assert format_segment_times([segment]).startswith("in samples ")


def test_separate_and_apply_print_the_times_of_a_mixed_segment(rng):
    sources = synthetic.generate_laplacian(rng, 3, 60_000)
    write_csv("steady.csv", sources @ MIXING.T, "abc")
    write_csv("changed.csv", mix_with_change(sources, 16_500, 20_500), "abc")
    run_command("separate steady.csv --rate 500 -o fit")

    for command in ("separate changed.csv --html -o out", "apply fit changed.csv -o applied"):
        output = run_command(f"{command} --rate 500 --strict", exit_codes=(3,)).stdout
        assert "Not separated from 0:33 to 0:41" in output
    output = run_command("clean changed.csv --rate 500 --model fit --remove 1 -o cleaned.csv").stdout
    assert "Not separated from 0:33 to 0:41" in output
    assert read_report("fit")["unreliable_segments"] == []
    assert "--exclude" not in read_report("applied")["warnings"][0]["message"]
    assert "Not separated from 0:33 to 0:41" in Path("out/report.html").read_text("utf-8")


def test_sources_that_are_mixed_throughout_have_one_entry(rng):
    mixture = synthetic.generate_nonstationary(rng, 3, 30_000) @ MIXING[:2].T
    (segment,) = icasep.separate(mixture, sample_rate=SENSOR_RATE_HZ).report["unreliable_segments"]

    assert (segment["code"], segment["start_seconds"], segment["end_seconds"]) == ("throughout", 0, 60)


def test_mixed_segment_is_named_although_the_fit_excluded_it(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 4, 20_000))
    mixture[5000:6500] = 15 * rng.normal(size=(1500, 4)) @ (np.eye(4) + 0.5)
    report = icasep.separate(mixture, sample_rate=100).report

    assert "wild" in report["input"]["left_out"]
    assert get_segment_seconds(report) == [(pytest.approx(50, abs=2), pytest.approx(65, abs=2))]


def test_mixed_outlier_segment_is_named_although_too_short_for_the_phase_test(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng, 4, 30_000))
    mixture[10_000:10_250] = 15 * rng.normal(size=(250, 4)) @ (np.eye(4) + 0.5)
    report = icasep.separate(mixture, sample_rate=250).report

    assert get_segment_seconds(report) == [(pytest.approx(40, abs=1), pytest.approx(41, abs=1))]


def test_burst_of_sensor_noise_is_not_a_mixed_segment(rng):
    mixture = synthetic.generate_laplacian(rng, 4, 20_000) @ (np.eye(4) + 0.5)
    mixture[5000:6500] += 30 * rng.normal(size=(1500, 4))
    report = icasep.separate(mixture, sample_rate=100).report

    assert "wild" in report["input"]["left_out"]
    assert (report["verdict"], report["unreliable_segments"]) == ("separated", [])


@pytest.mark.slow
def test_auto_fits_linear_model_to_audio_with_temporary_mixing_change(rng):
    sources = generate_voices(rng, 2, 30)
    mixture, changed = sources @ PAN_MIXING, slice(20 * AUDIO_RATE_HZ, 24 * AUDIO_RATE_HZ)
    mixture[changed] = sources[changed] @ [[1, -0.6], [0.9, 1]]
    report = icasep.separate(mixture, sample_rate=AUDIO_RATE_HZ).report

    assert report["model"] == "linear"
    assert get_segment_seconds(report) == [(pytest.approx(20, abs=2), pytest.approx(24, abs=2))]


@pytest.mark.slow
def test_auto_gives_briefly_active_third_source_its_own_output(rng):
    sources = generate_voices(rng, 3, 30)
    is_active = np.abs(np.arange(len(sources)) / AUDIO_RATE_HZ - 23) < 3
    sources[:, 1:] *= np.c_[~is_active, 2 * is_active]
    result = icasep.separate(sources @ [*PAN_MIXING, [0.9, 1]], sample_rate=AUDIO_RATE_HZ)

    assert result.sources.shape[1] == 3


def test_segment_crosstalk_detects_rotation_of_equally_strong_sources(rng):
    is_first_louder = np.arange(96_000) // 4000 % 2
    outputs = rng.normal(size=(2, 96_000)) * (0.2 + 1.2 * np.array([is_first_louder, 1 - is_first_louder]))
    outputs[:, 32_000:64_000] = [[0.8, 0.6], [-0.6, 0.8]] @ outputs[:, 32_000:64_000]

    assert measure_segment_crosstalk(to_signal(outputs.T), 16_000)[1].all(1).tolist() == [False, True, False]


def test_segment_crosstalk_ignores_faint_copy_in_a_pause(rng):
    outputs = rng.normal(size=(2, 96_000))
    outputs[1, 32_000:64_000] = 0.02 * outputs[0, 32_000:64_000]

    assert not measure_segment_crosstalk(to_signal(outputs.T), 16_000)[1].any()


def test_segment_crosstalk_ignores_coincident_clicks(rng):
    symbols = rng.choice([-1.0, 1.0], (100, 2)).repeat(200, axis=0)

    assert not measure_segment_crosstalk(to_signal(symbols), None)[1].any()


def test_segment_crosstalk_ignores_shared_held_note(rng):
    time = np.arange(100_000) / AUDIO_RATE_HZ
    outputs = np.sin(2 * np.pi * time[:, None] * [440, 440.1]) + 0.02 * rng.normal(size=(len(time), 2))

    assert not measure_segment_crosstalk(to_signal(outputs), AUDIO_RATE_HZ)[1].any()


def test_long_outlier_segment_ignores_shared_held_note(rng):
    note = np.sin(np.arange(16_000) / 5)

    assert not measure_outlier_crosstalk(15 * note + 0.3 * rng.normal(size=(2, len(note)))).any()


def test_segment_crosstalk_ignores_correlated_noise_in_pauses(rng):
    outputs = synthetic.generate_laplacian(rng, 2, 20_000)
    outputs[5000:9000] = 0.1 * rng.normal(size=(4000, 1))

    assert not measure_segment_crosstalk(to_signal(outputs), None)[1].any()


@pytest.mark.slow
@pytest.mark.parametrize("delay_seconds", [0.2, -0.5, 1])
def test_verdict_is_not_separated_for_late_channel(delay_seconds):
    sources, delay = synthetic.load_audio_sources()[:64_000, :2], int(16_000 * delay_seconds)
    mixture = np.c_[sources @ [1, 0.7], np.roll(sources @ [0.6, -1], delay)][16_000:]

    assert icasep.separate(mixture, sample_rate=16_000).report["verdict"] != "separated"


def test_warning_names_late_channel(rng):
    voices = generate_voices(rng, 2, 6)
    mixture = np.c_[voices @ [1, 0.7], np.roll(voices @ [0.6, 1], AUDIO_RATE_HZ // 2)]
    report = icasep.separate(mixture, "fastica", sample_rate=AUDIO_RATE_HZ).report

    assert [warning["code"] for warning in report["warnings"]] == ["late_channel"]


def test_lagged_crosstalk_measures_delayed_leak(rng):
    outputs = synthetic.generate_laplacian(rng, 3, 30_000)
    outputs[:, 1] += 0.3 * np.roll(outputs[:, 0], 2000)

    assert estimate_lagged_crosstalk(to_signal(outputs), False) == pytest.approx([0.083, 0.083, 0], abs=0.02)


def test_lagged_crosstalk_ignores_isolated_clicks(rng):
    outputs = 0.01 * rng.normal(size=(30_000, 2))
    outputs[[4000, 9000], [0, 1]] = 100

    assert not estimate_lagged_crosstalk(to_signal(outputs), False).any()


def test_nearly_mono_lossy_audio_fails():
    encoded = io.BytesIO()
    mono = synthetic.load_audio_sources()[:, :2].sum(1)
    soundfile.write(encoded, np.outer(mono, [0.05, 0.03]), 16_000, format="MP3")
    encoded.seek(0)
    write_wav("video.wav", soundfile.read(encoded)[0], 16_000)

    for method in ("auto", "fastica"):
        run_command(f"separate video.wav -m {method} -o {method}", exit_codes=(3,))
        assert not any(source["reliable"] for source in read_report(method)["sources"])
        assert [warning["code"] for warning in read_report(method)["warnings"]] == ["nearly_mono"]


def test_sparse_residue_that_follows_the_signal_is_not_a_source(rng):
    voice = generate_voices(rng, 1, 6)[:, 0]
    is_coded_coarsely = np.repeat(rng.random(len(voice) // 400) < 0.1, 400)
    residue = 0.01 * voice * rng.choice([-1, 1], len(voice) // 200).repeat(200) * is_coded_coarsely
    report = icasep.separate(np.c_[voice + residue, voice - residue], sample_rate=AUDIO_RATE_HZ).report

    assert report["verdict"] == "failed"


def test_weak_independent_source_stays_reliable(rng):
    mixture = generate_voices(rng, 2, 6) * [1, 0.01] @ PAN_MIXING

    assert icasep.separate(mixture, sample_rate=AUDIO_RATE_HZ).report["verdict"] == "separated"


def audit_filter_outputs(outputs):
    signal = to_signal(outputs)
    separation = AssessmentInput(
        signal, np.eye(2), np.ones(2), len(outputs), AUDIO_RATE_HZ, True, True, False, np.full(2, 25.0)
    )
    assessment = audit_separation(separation, DataScan(signal), is_count_requested=False)
    return assessment, select_fit_warning(separation, assessment, "room", [])


def split_bands(low_source, high_source):
    low, high = (butter(8, 2000, kind, fs=AUDIO_RATE_HZ, output="sos") for kind in ("low", "high"))
    return np.c_[sosfilt(low, low_source), sosfilt(high, high_source)]


def test_vowels_and_sibilants_of_one_voice_are_not_reliable(rng):
    is_sibilant = np.repeat(np.arange(48) % 6 == 0, 1000)
    word_level = 1.5 + np.sin(np.arange(len(is_sibilant)) / 2500)
    envelopes = np.array([~is_sibilant, is_sibilant]) * word_level + 0.01
    vowels, sibilants = envelopes * rng.normal(size=envelopes.shape)
    assessment, warning = audit_filter_outputs(split_bands(vowels, sibilants))

    assert not assessment.is_reliable.any()
    assert warning.code == "split_source"


def test_simultaneous_sources_with_disjoint_spectra_are_reliable(rng):
    assessment, warning = audit_filter_outputs(
        split_bands(*synthetic.generate_nonstationary(rng, 2, 48_000).T)
    )

    assert assessment.is_reliable.all()
    assert warning is None
