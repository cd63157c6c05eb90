"""The quality of crosstalk cancellation for different arrangements of sources and microphones."""

from functools import cache

import numpy as np
import pytest
import soundfile
from helpers.commands import SAMPLE_RATE, read_report, run_command
from helpers.multitrack import (
    SYNTHESIS,
    compute_channel_snr_db,
    generate_conversation,
    generate_speech,
    simulate_microphones,
    simulate_recorder,
    write_tracks,
)
from scipy.signal import fftconvolve, lfilter

from icasep.dsp.signal import InMemorySignal
from icasep.multitrack import canceller, segmentation
from icasep.multitrack.channel_grouping import group_channels
from icasep.multitrack.levels import measure_levels


def run_debleed(tracks):
    """Clean a list of tracks. An array is written as one file, which skips the synchronisation."""
    if isinstance(tracks, np.ndarray):
        return run_debleed([tracks])[0]
    file_names = write_tracks(tracks)
    run_command("debleed -q -o out --overwrite", *file_names)
    return [soundfile.read(f"out/{file_name}")[0].T for file_name in file_names]


def read_channel_values(key):
    return [channel[key] for channel in read_report("out")["tracks"]]


def slice_seconds(start, stop=None):
    return slice(round(start * SAMPLE_RATE), stop and round(stop * SAMPLE_RATE))


def compute_max_error_gain_db(targets, mixture, output):
    """Compute the increase of the error in the worst half second."""
    error_before, error_after = (
        ((signal - targets).reshape(len(mixture), -1, SAMPLE_RATE // 2) ** 2).sum(2)
        for signal in (mixture, output)
    )
    return 10 * np.log10(error_after / error_before).max()


def compute_snr_gain_db(targets, mixture, output):
    return compute_channel_snr_db(targets, output) - compute_channel_snr_db(targets, mixture)


def modulate_delay(signal, amplitude_samples):
    """Apply the slowly varying delay of a speaker who sways."""
    indices = np.arange(len(signal))
    return np.interp(indices + amplitude_samples * np.sin(indices / SAMPLE_RATE), indices, signal)


@cache
def generate_ensemble():
    rng = np.random.default_rng(0)

    def synthesize_part(instrument, tune, key_hz, beat_seconds):
        arguments = SYNTHESIS[f"synthesize_{instrument}"], SYNTHESIS[tune], key_hz, beat_seconds
        return SYNTHESIS["synthesize_melody"](rng, 12 * SAMPLE_RATE, SAMPLE_RATE, *arguments)

    return np.array(
        [
            synthesize_part("flute", "ODE", 261.6, 0.43),
            synthesize_part("guitar", "ARPEGGIO", 130.8, 0.215),
            synthesize_part("guitar", "ODE", 98, 0.33),
        ]
    )


def test_debleed_cancels_crosstalk_at_unequal_gains_and_reports_its_level():
    gains = [[1], [0.02], [2]]
    mixture, targets = (signal * gains for signal in simulate_microphones(generate_conversation(3, 15)))
    output = run_debleed(mixture)

    input_snr_db, output_snr_db = (compute_channel_snr_db(targets, signal) for signal in (mixture, output))
    assert output_snr_db.min() > 28
    assert read_channel_values("bleed_before_db") == pytest.approx(-input_snr_db, abs=1)
    assert max(read_channel_values("bleed_after_db")) < -28
    assert read_report("out")["unreliable_segments"] == []
    assert compute_max_error_gain_db(targets, mixture, output) < 2


def test_debleed_cancels_crosstalk_of_simultaneous_instruments():
    mixture, targets = simulate_microphones(generate_ensemble())

    assert compute_snr_gain_db(targets, mixture, run_debleed(mixture)).min() > 11


def test_debleed_suppresses_swaying_speaker_in_pauses_and_preserves_solo():
    mixture, targets = simulate_microphones(generate_conversation(2, 15))
    mixture[0] = targets[0] + modulate_delay(mixture[0] - targets[0], 0.5)
    pause = slice_seconds(3.3, 4.7)
    output = run_debleed(mixture)

    assert np.var((output - targets)[0, pause]) < 4e-3 * np.var((mixture - targets)[0, pause])
    assert compute_channel_snr_db(targets[1, pause], output[1, pause]) > 44


def test_debleed_degrades_no_segment_when_speakers_sway():
    mixture, targets = simulate_microphones(generate_conversation(2, 15))
    mixture = targets + [modulate_delay(crosstalk, 0.6) for crosstalk in mixture - targets]

    assert compute_max_error_gain_db(targets, mixture, run_debleed(mixture)) < 2


def test_debleed_degrades_no_segment_at_gain_change():
    mixture, targets = simulate_microphones(generate_conversation(2, 20))
    for signal in (mixture, targets):
        signal[0, slice_seconds(11.1)] *= 1.45
    output = run_debleed(mixture)

    assert compute_max_error_gain_db(targets, mixture, output) < 2
    assert compute_channel_snr_db(targets, output).min() > 34


@pytest.mark.slow
def test_debleed_joins_segments_and_fits_brief_speaker_from_other_segments(monkeypatch):
    for module in (segmentation, canceller):
        monkeypatch.setattr(module, "SEGMENT_SECONDS", 10)
    monologue, interjection = slice_seconds(10), slice_seconds(25, 26)
    sources = generate_conversation(2, 30)
    sources[0] = generate_speech(0, 30) * (sources[1] == 0)
    sources[0, monologue] = generate_speech(0, 30)[monologue]
    sources[1, monologue] = 0
    sources[1, interjection] = generate_speech(1, 10)[slice_seconds(1, 2)]
    mixture, targets = simulate_microphones(sources)
    output = run_debleed(mixture)

    assert compute_channel_snr_db(targets, output).min() > 25
    assert compute_snr_gain_db(*(signal[0, interjection] for signal in (targets, mixture, output))) > 8


def test_debleed_synchronizes_recorders_and_copies_non_overlapping_samples():
    mixture, targets = simulate_microphones(generate_conversation(2, 16))
    late_track, late_target = (
        simulate_recorder(signal[1], 4, 15, drift_ppm=70) for signal in (mixture, targets)
    )
    output, late_output = run_debleed([mixture[0], late_track])

    overlap = slice_seconds(5, 14)
    assert compute_channel_snr_db(targets[0, overlap], output[overlap]) > 28
    assert compute_channel_snr_db(late_target, late_output) > 28
    non_overlapping = np.r_[: 4 * SAMPLE_RATE - 100, 15 * SAMPLE_RATE + 100 : 16 * SAMPLE_RATE]
    np.testing.assert_array_equal(output[non_overlapping], soundfile.read("a.wav")[0][non_overlapping])


def test_debleed_cleans_two_tracks_before_third_starts():
    before_start = slice_seconds(0, 12)
    sources = generate_conversation(3, 20)
    sources[2, before_start] = 0
    mixture, targets = simulate_microphones(sources)
    output = run_debleed([mixture[:2], mixture[2, slice_seconds(12)]])[0]

    assert compute_channel_snr_db(targets[:2, before_start], output[:, before_start]).min() > 28


def test_debleed_refits_filters_after_seat_change():
    halves = np.hsplit(generate_conversation(2, 20), 2)
    mixture, targets = np.concatenate(
        [simulate_microphones(half, seed) for seed, half in enumerate(halves)], axis=2
    )

    assert compute_channel_snr_db(targets, run_debleed(mixture)).min() > 24


def test_debleed_excludes_muted_frames_and_keeps_them_silent():
    mixture, targets = simulate_microphones(generate_conversation(2, 16))
    muted, after_mute = slice_seconds(5.25, 7), slice_seconds(8)
    mixture[1, muted] = 0
    output = run_debleed(mixture)

    assert not output[1, muted][1000:-1000].any()
    assert compute_channel_snr_db(targets[:, after_mute], output[:, after_mute]).min() > 30


def test_debleed_does_not_copy_transient_to_other_channel():
    mixture, targets = simulate_microphones(generate_conversation(2, 12))
    transient = slice_seconds(1, 1.25)
    mixture[0, transient] += 0.25 * np.random.default_rng(0).normal(size=SAMPLE_RATE // 4)
    output = run_debleed(mixture)

    assert np.var((output - targets)[1, transient]) < 2 * np.var((mixture - targets)[1, transient])


def test_debleed_preserves_dc_offsets():
    mixture, targets = simulate_microphones(generate_conversation(2, 12))
    offsets = np.array([[0.05], [0.02]])

    assert compute_channel_snr_db(targets, run_debleed(mixture + offsets) - offsets).min() > 28


@pytest.mark.parametrize(
    "generate_sources",
    [lambda: generate_conversation(2, 15), lambda: generate_ensemble()[:2]],
    ids=["speech", "music"],
)
def test_debleed_leaves_channel_without_crosstalk_unchanged(generate_sources):
    mixture, targets = simulate_microphones(generate_sources())
    mixture[0] = targets[0]
    output = run_debleed(mixture)

    assert read_channel_values("state") == ["no_bleed", "cleaned"]
    np.testing.assert_array_equal(output[0], soundfile.read("a.wav")[0][:, 0])
    assert compute_snr_gain_db(targets[1], mixture[1], output[1]) > 6


def test_debleed_preserves_targets_beside_vacant_microphone():
    sources = np.vstack([generate_conversation(2, 12), np.zeros(12 * SAMPLE_RATE)])
    mixture, targets = simulate_microphones(sources)
    mixture[2] *= 10
    output = run_debleed(mixture)

    assert read_channel_values("state") == ["cleaned", "cleaned", "vacant"]
    assert compute_channel_snr_db(targets[:2], output[:2]).min() > 30
    assert output[2].var() < 0.1 * mixture[2].var()


@pytest.mark.parametrize("pole_radius", [0, 0.9])
def test_debleed_leaves_single_speaker_and_idle_microphone_unchanged(pole_radius):
    mixture, _ = simulate_microphones(np.array([generate_speech(0, 12), np.zeros(12 * SAMPLE_RATE)]))
    mixture[1] = lfilter([1 - pole_radius], [1, -2 * pole_radius * np.cos(0.45), pole_radius**2], mixture[1])

    np.testing.assert_allclose(run_debleed([mixture[1], mixture[0]]), mixture[::-1], atol=1e-6)
    assert read_channel_values("state") == ["same_sound"] * 2


def test_group_channels_finds_no_vacant_channel_with_long_turns():
    activity = np.eye(4).repeat(12 * SAMPLE_RATE, axis=1)
    mixture, _ = simulate_microphones(activity * [generate_speech(speaker, 48) for speaker in range(4)])
    signal = InMemorySignal(mixture.astype(np.float32))

    assert group_channels(signal, SAMPLE_RATE, measure_levels(signal, SAMPLE_RATE), []).groups == [
        [0],
        [1],
        [2],
        [3],
    ]


def test_debleed_preserves_target_in_both_stereo_channels():
    sources = generate_conversation(2, 15)
    mixture, targets = simulate_microphones(sources)
    right_mixture, right_targets = simulate_microphones(sources, seed=1)
    outputs = run_debleed([np.array([mixture[0], right_mixture[0]]), mixture[1]])

    expected = np.array([targets[0], right_targets[0], targets[1]])
    assert compute_channel_snr_db(expected, np.vstack(outputs)).min() > 28


def test_debleed_preserves_mixdown_and_silent_channels():
    mixture, targets = simulate_microphones(generate_conversation(2, 15))
    mixdown = 0.5 * mixture[0] + 0.3 * mixture[1]
    output = run_debleed(np.array([mixdown, *mixture, np.zeros_like(mixdown)]))

    assert read_channel_values("state") == ["mix", "cleaned", "cleaned", "silent"]
    np.testing.assert_array_equal(output[[0, 3]], soundfile.read("a.wav")[0].T[[0, 3]])
    assert compute_channel_snr_db(targets, output[1:3]).min() > 28


@pytest.mark.slow
def test_dereverb_removes_late_reverberation_at_any_sample_rate():
    sources, times = generate_conversation(2, 8), np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    tail = 0.012 * np.random.default_rng(0).normal(size=len(times)) * np.exp(-8 * times) * (times > 0.06)
    mixture, _ = simulate_microphones(sources + fftconvolve(sources, tail[None])[:, : sources.shape[1]])
    _, targets = simulate_microphones(sources)
    high_rate = 4 * SAMPLE_RATE
    write_tracks(mixture[:1])
    soundfile.write("b.wav", simulate_recorder(mixture[1], sample_rate=high_rate), high_rate, "PCM_24")
    expected = {"out/a.wav": targets[0], "out/b.wav": simulate_recorder(targets[1], sample_rate=high_rate)}

    def measure_snr_db(*options):
        run_command("debleed b.wav a.wav -o out --overwrite", *options)
        return np.array(
            [compute_channel_snr_db(expected[path], soundfile.read(path)[0]) for path in expected]
        )

    assert (measure_snr_db("--dereverb") - measure_snr_db()).min() > 1.5
