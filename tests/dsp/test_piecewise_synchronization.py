"""Pauses, cuts, speed differences and echoes between tracks, and the timeline that results."""

from functools import cache

import numpy as np
import pytest
from helpers.commands import MIXING, SAMPLE_RATE, read_report, run_command
from helpers.multitrack import (
    generate_conversation,
    simulate_microphones,
    simulate_recorder,
    write_tracks,
)

from icasep.dsp.arrays import normalize_rows
from icasep.dsp.blocks import read_all
from icasep.dsp.gcc_phat import SIGNATURE_RADIUS
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.synchronization import ClockModel, Gap, Track, grouping, probes, synchronize_tracks
from icasep.dsp.synchronization.drift import estimate_drift
from icasep.dsp.synchronization.parts import divide_into_parts
from icasep.multitrack.timeline import Timeline


@cache
def record_conversation(speaker_count=2, duration_seconds=20):
    return simulate_microphones(generate_conversation(speaker_count, duration_seconds))[0]


def make_tracks(*channels):
    return [Track(InMemorySignal(channel[None]), SAMPLE_RATE) for channel in channels]


def synchronize(*channels):
    (group,) = synchronize_tracks(make_tracks(*channels))
    return list(group.values())


def remove_gaps(channel, gaps):
    for position, duration in gaps:
        start = round(position * SAMPLE_RATE)
        channel = np.delete(channel, slice(start, start + round(duration * SAMPLE_RATE)))
    return channel


def delay(channel, seconds):
    return np.pad(channel, (round(seconds * SAMPLE_RATE), 0))[: len(channel)]


def assert_gaps_equal(clock, expected):
    sample_counts = [round(gap.duration_seconds * SAMPLE_RATE) for gap in clock.gaps]
    assert sample_counts == [round(duration * SAMPLE_RATE) for _, duration in expected]
    assert [gap.position_seconds for gap in clock.gaps] == pytest.approx([p for p, _ in expected], abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    "gaps_by_track",
    [
        pytest.param([[(6.2, 7)], []], id="pause in the first track"),
        pytest.param([[], [(1.2, 0.5), (8.6, 0.5), (17.2, 0.5)]], id="cuts near the ends"),
        pytest.param([[(6.2, 0.5)], [(13.3, 0.5)]], id="cuts that cancel"),
        pytest.param([[], [(8.6, 0.004)]], id="dropped buffer"),
        pytest.param([[(6.2, 1)], [], [(13.3, 0.25)]], id="three tracks"),
    ],
)
def test_synchronize_tracks_finds_gaps_to_the_sample(gaps_by_track):
    clocks = synchronize(
        *map(remove_gaps, record_conversation(len(gaps_by_track)), gaps_by_track, strict=True)
    )

    for clock, gaps in zip(clocks, gaps_by_track, strict=True):
        assert clock[:2] == (0, 1)
        assert_gaps_equal(clock, gaps)


def test_synchronize_tracks_makes_inserted_silence_a_gap_in_other_tracks():
    *others, last = record_conversation(3)
    clocks = synchronize(*others, np.insert(last, 9 * SAMPLE_RATE, np.zeros(SAMPLE_RATE // 2)))

    for clock, gaps in zip(clocks, [[(9, 0.5)], [(9, 0.5)], []], strict=True):
        assert_gaps_equal(clock, gaps)


@pytest.mark.slow
@pytest.mark.parametrize("drift_ppm", [1000, -41_000])
def test_synchronize_tracks_finds_speed_difference_with_cut(drift_ppm):
    first, second = record_conversation()
    _, clock = synchronize(first, remove_gaps(simulate_recorder(second, 1, drift_ppm=drift_ppm), [(10, 0.5)]))

    assert (clock.rate_ratio - 1) * 1e6 == pytest.approx(drift_ppm, abs=1)
    assert clock.offset_seconds == pytest.approx(1, abs=0.01)
    assert_gaps_equal(clock, [(10, 0.5)])


@pytest.mark.slow
@pytest.mark.parametrize("return_gain", [0.3, 0], ids=["both directions", "one direction"])
def test_synchronize_tracks_does_not_take_echo_for_offset(return_gain):
    near, far = generate_conversation(2, 20)
    noise = 1e-3 * np.random.default_rng(0).normal(size=(2, len(near)))
    tracks = noise + np.array([near + 0.3 * delay(far, 0.9), far + return_gain * delay(near, 0.2)])

    assert synchronize(*tracks) == [ClockModel()] * 2


def test_synchronize_tracks_aligns_equally_long_tracks_that_hear_each_other_late():
    first, second = record_conversation()

    assert synchronize(first, delay(second, 0.2))[1].offset_seconds == pytest.approx(-0.2, abs=0.01)


@pytest.mark.parametrize("bandwidth_hz", [1500, 4000])
def test_synchronize_tracks_does_not_take_change_of_speaker_for_dropped_buffer(bandwidth_hz):
    rng = np.random.default_rng(0)
    source = np.fft.irfft(np.fft.rfft(rng.normal(size=8 * SAMPLE_RATE))[: 8 * bandwidth_hz], 8 * SAMPLE_RATE)
    first, second = source * np.repeat(np.eye(2), 4 * SAMPLE_RATE, 1)
    tracks = [first + 0.3 * delay(second, 0.003), second + 0.3 * delay(first, 0.002)]

    assert synchronize(*tracks + 1e-2 * rng.normal(size=(2, len(source)))) == [ClockModel()] * 2


def test_estimate_drift_ignores_few_collinear_lags_at_same_start():
    times = np.array([1.0, 9.0, 20.0])

    assert estimate_drift(times, 1e-3 + 40e-6 * times) == 0


def test_divide_into_parts_ignores_reflection_in_last_probe():
    signature = normalize_rows(np.random.default_rng(0).normal(size=(1, 2 * SIGNATURE_RADIUS + 1)))[0]
    matches = [probes.Probe(i, i + 1, lag, 12, 0, signature) for i, lag in enumerate([0, 0, 0, 0.02])]

    assert len(divide_into_parts(matches, max_echo_seconds=0)) == 1


def test_synchronize_tracks_groups_noisy_channels_by_phase():
    rng = np.random.default_rng(0)
    spectrum = np.fft.rfft(rng.normal(size=10 * SAMPLE_RATE))
    spectrum[1200:] = 0
    tracks = 2 * np.fft.irfft(spectrum) + rng.normal(size=(2, 10 * SAMPLE_RATE))

    assert synchronize(*tracks) == [ClockModel()] * 2


@pytest.mark.slow
def test_synchronize_tracks_groups_equally_long_tracks_that_share_few_sounds():
    rng = np.random.default_rng(0)
    tracks = rng.normal(size=(2, 60, SAMPLE_RATE))
    tracks[1, [2, 3, 26, 27]] = tracks[0, [2, 3, 26, 27]]

    assert synchronize(*tracks.reshape(2, -1)) == [ClockModel()] * 2


def test_synchronize_tracks_compares_few_pairs_of_unrelated_tracks(monkeypatch):
    pairs = []
    monkeypatch.setattr(grouping, "align_pair", lambda *pair: pairs.append(pair))

    assert len(synchronize_tracks(make_tracks(*np.random.default_rng(0).normal(size=(32, 4000))))) == 32
    assert len(pairs) <= 4 * 32


@pytest.mark.slow
def test_synchronize_tracks_resolves_cuts_between_sparse_probes(monkeypatch):
    monkeypatch.setattr(probes, "PROBES", probes.PROBES._replace(dense_count=4))
    first, second = record_conversation(duration_seconds=40)
    gaps = [(21, 0.5), (23.6, 0.5)]

    assert_gaps_equal(synchronize(first, remove_gaps(second, gaps))[1], gaps)


def test_timeline_interpolates_after_fractional_gap():
    tone = np.sin(0.7 * (np.arange(2 * SAMPLE_RATE) + 10.4))
    (track,) = make_tracks(tone)
    timeline = Timeline([track], [ClockModel(gaps=(Gap(1, 10.4 / SAMPLE_RATE),))])
    mapped = timeline.map_from_track(0, track.signal)

    indices = np.arange(SAMPLE_RATE + 100, 2 * SAMPLE_RATE - 100)
    np.testing.assert_allclose(read_all(mapped)[0, indices], np.sin(0.7 * indices), atol=1e-3)
    np.testing.assert_allclose(
        read_all(timeline.map_to_track(0, mapped))[0, indices], tone[indices], atol=1e-3
    )


def test_clock_model_merges_gap_inserted_into_gap():
    clock = ClockModel(1, 1, (Gap(2, 3),))

    assert clock.insert_gap(4, 1, 10).gaps == (Gap(2, 4),)
    assert clock.insert_gap(7, 1, 10).gaps == (Gap(2, 3), Gap(3, 1))
    assert clock.insert_gap(0.5, 1, 10) == clock.shift(1)
    assert clock.insert_gap(15, 1, 10) == clock


def test_timeline_holds_every_sample_once():
    samples = np.arange(1.0, 3 * SAMPLE_RATE + 1)
    gaps = (Gap(1, 0.5),)
    tracks = make_tracks(remove_gaps(samples, gaps), samples)
    timeline = Timeline(tracks, [ClockModel(gaps=gaps), ClockModel()])
    mapped = timeline.map_from_track(0, tracks[0].signal)

    is_recorded = timeline.get_recorded_intervals(0).to_boolean_mask(0, len(samples))
    np.testing.assert_array_equal(read_all(mapped)[0], samples * is_recorded)
    np.testing.assert_array_equal(read_all(timeline.map_to_track(0, mapped)), read_all(tracks[0].signal))
    assert timeline.to_first_track_index(2 * SAMPLE_RATE) == 1.5 * SAMPLE_RATE


def test_separate_reports_segments_and_skips_gap():
    first, second = 0.05 * MIXING[:2, :2] @ generate_conversation(2, 10)
    run_command("separate -m fastica -o out", *write_tracks([first, remove_gaps(second, [(6, 0.5)])]))

    input_record = read_report("out")["input"]
    before, after = input_record["alignment"][1]["segments"]
    assert (before["offset_seconds"], after["offset_seconds"], after["end_seconds"]) == (0, 0.5, 9.5)
    assert before["end_seconds"] == after["start_seconds"] == pytest.approx(6, abs=0.05)
    assert input_record["left_out"]["not_recorded"]["samples"] == SAMPLE_RATE // 2
