"""Estimation of start offsets and clock drift, and its use by `separate`."""

import numpy as np
import pytest
import soundfile
from helpers.commands import MIXING, SAMPLE_RATE, read_report, read_sources, run_command, run_failing_command
from helpers.multitrack import (
    generate_conversation,
    generate_speech,
    simulate_microphones,
    simulate_recorder,
    write_tracks,
)

from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.synchronization import ClockModel, TimelineMapping, Track, synchronize_tracks


def make_tracks(*tracks, sample_rate=SAMPLE_RATE):
    return [Track(InMemorySignal(np.atleast_2d(track)), sample_rate) for track in tracks]


def get_offset_and_ppm(clock):
    return clock.offset_seconds, (clock.rate_ratio - 1) * 1e6


@pytest.mark.slow
def test_synchronize_tracks_finds_long_offset_and_drift_across_sample_rates():
    mixture, _ = simulate_microphones(generate_conversation(2, 30))
    leading_noise = 1e-4 * np.random.default_rng(0).normal(size=120 * SAMPLE_RATE)
    early = np.r_[leading_noise, mixture[0]]
    late = simulate_recorder(mixture[1], 4, drift_ppm=-63, sample_rate=11025)
    pair = [*make_tracks(early), *make_tracks(late, sample_rate=11025)]

    for order, sign in ((pair, 1), (pair[::-1], -1)):
        (group,) = synchronize_tracks(order)
        offset, ppm = get_offset_and_ppm(group[1])
        assert offset == pytest.approx(sign * 124, abs=0.015)
        assert ppm == pytest.approx(sign * -63, abs=0.5)


def test_synchronize_tracks_ignores_repeated_phrases():
    mixture, _ = simulate_microphones(generate_conversation(2, 24))
    replayed = mixture[1].reshape(-1, 3 * SAMPLE_RATE)[::-1].ravel()
    (group,) = synchronize_tracks(
        make_tracks(np.r_[replayed, np.zeros(10 * SAMPLE_RATE), mixture[0]], mixture[1])
    )

    assert get_offset_and_ppm(group[1]) == (pytest.approx(34, abs=0.01), 0)


def test_synchronize_tracks_chains_through_overlapping_track():
    mixture, _ = simulate_microphones(generate_conversation(3, 30))
    (group,) = synchronize_tracks(
        make_tracks(
            simulate_recorder(mixture[0], 0, 12),
            simulate_recorder(mixture[1], 17, drift_ppm=30),
            simulate_recorder(mixture[2], 3, drift_ppm=-50),
        )
    )

    assert get_offset_and_ppm(group[1]) == (pytest.approx(17, abs=0.01), pytest.approx(30, abs=2))


def test_synchronize_tracks_handles_stereo_with_opposite_polarity():
    mixture, _ = simulate_microphones(generate_conversation(2, 10))
    (group,) = synchronize_tracks(make_tracks(mixture[0], np.array([[1], [-1]]) * mixture[1, SAMPLE_RATE:]))

    assert get_offset_and_ppm(group[1]) == (pytest.approx(1, abs=0.01), 0)


def test_synchronize_tracks_ignores_propagation_delay_and_speaker_change():
    first = generate_speech(0, 10) * (np.arange(10 * SAMPLE_RATE) < 5 * SAMPLE_RATE)
    second = generate_speech(1, 10) * (first == 0)
    tracks = make_tracks(first + second, np.roll(first, 30) + np.roll(second, 31))

    assert synchronize_tracks(tracks) == [{0: ClockModel(), 1: ClockModel()}]


def test_synchronize_tracks_does_not_report_speaker_movement_as_drift():
    speech, indices = generate_speech(0, 10), np.arange(10 * SAMPLE_RATE)
    delay = indices / indices[-1] + 0.25 * np.sin(indices / indices[-1] * 4 * np.pi)
    tracks = make_tracks(speech, np.interp(indices - delay, indices, speech))

    assert synchronize_tracks(tracks) == [{0: ClockModel(), 1: ClockModel()}]


def test_synchronize_tracks_does_not_shift_stationary_tones_by_period():
    times = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    mixture = MIXING @ np.sin(2 * np.pi * np.array([[200], [310], [440]]) * times)

    assert synchronize_tracks(make_tracks(*mixture)) == [dict.fromkeys(range(3), ClockModel())]


def test_synchronize_tracks_does_not_group_by_shared_clip():
    first, second = generate_speech(0, 30).copy(), generate_speech(1, 30).copy()
    clip = generate_speech(2, 10)[: 5 * SAMPLE_RATE]
    first[: 5 * SAMPLE_RATE] = second[3 * SAMPLE_RATE : 8 * SAMPLE_RATE] = clip

    assert synchronize_tracks(make_tracks(first, second)) == [{0: ClockModel()}, {1: ClockModel()}]


def test_timeline_mapping_round_trip_restores_signal():
    tone = np.sin(0.7 * np.arange(100_000))
    (track,) = make_tracks(tone)
    mapping = TimelineMapping.from_clock(track, ClockModel(0.31, 1 + 37e-6), 11025)
    restored = read_all(mapping.from_timeline(mapping.to_timeline(track.signal, mapping.stop + 50)))[0]

    np.testing.assert_allclose(restored[500:-500], tone[500:-500], atol=1e-3)
    assert len(restored) == len(tone)


def test_separate_aligns_late_stereo_file_to_first_clock(true_sources):
    mixture = 0.05 * MIXING @ true_sources.T
    result = run_command("separate -m fastica -o out", *write_tracks([mixture[0], mixture[1:, 1000:-3]]))

    input_record = read_report("out")["input"]
    assert [(each["offset_seconds"], each["clock_ppm"]) for each in input_record["alignment"]] == [
        (0, 0),
        (0.125, 0),
    ]
    assert input_record["channels"] == ["a", "b_1", "b_2"]
    assert input_record["left_out"]["not_recorded"]["samples"] == 1003
    correlations = np.corrcoef(true_sources[1000:].T, read_sources("out")[1000:].T)[:3, 3:]
    assert np.abs(correlations).max(1).min() > 0.99
    assert not result.stderr


def test_separate_reports_partial_or_missing_overlap():
    mixture = 0.05 * MIXING[:2, :2] @ [generate_speech(0, 10), generate_speech(1, 10)]

    file_names = write_tracks([mixture[0], mixture[1, 2 * SAMPLE_RATE :]])
    assert "from 2.0 to 10.0 s" in run_command("separate -m fastica -o out", *file_names).stderr
    write_tracks([mixture[0, : 4 * SAMPLE_RATE], mixture[1], mixture[0, 6 * SAMPLE_RATE :]])
    assert "a.wav ends before c.wav begins" in run_failing_command("separate a.wav b.wav c.wav")


def test_separate_reports_files_without_shared_sound():
    write_tracks([0.05 * generate_speech(0, 10), 0.05 * generate_speech(1, 10)])
    soundfile.write("other.wav", 0.05 * generate_speech(2, 10)[SAMPLE_RATE:], SAMPLE_RATE)

    assert "b.wav shares no sound with a.wav" in run_command("separate a.wav b.wav -m fastica -o out").stderr
    assert "other.wav shares no sound with a.wav" in run_failing_command("separate a.wav other.wav")
