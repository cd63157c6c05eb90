"""Crosstalk cancellation in sessions that are processed, interrupted, large or badly miked."""

import numpy as np
import pytest
from helpers.commands import SAMPLE_RATE
from helpers.multitrack import (
    compute_channel_snr_db,
    generate_conversation,
    generate_speech,
    simulate_microphones,
)
from scipy.signal import lfilter, resample_poly

import icasep
from icasep.dsp.blocks import read_all
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.threads import limit_blas_threads
from icasep.multitrack import channel_sets
from icasep.multitrack.crosstalk import ChannelLayout, estimate_crosstalk
from icasep.multitrack.echo.path_search import find_echo_paths
from icasep.multitrack.gap_suppression import EXPECTED_RESIDUAL, estimate_gap_residual

pytestmark = pytest.mark.slow


@limit_blas_threads()
def cancel_crosstalk(mixture, recorded=None, sample_rate=SAMPLE_RATE):
    """Return the output and each channel's state."""
    layout = ChannelLayout(recorded or [~IntervalSet(mixture.shape[1])] * len(mixture))
    signal = InMemorySignal(mixture.astype(np.float32))
    crosstalk, results, _ = estimate_crosstalk(signal, sample_rate, layout, lambda _: None)
    return mixture - (read_all(crosstalk) if crosstalk else 0), [result.state for result in results]


def compute_envelope(signal, seconds):
    pole = np.exp(-1 / (seconds * SAMPLE_RATE))
    return np.sqrt(lfilter([1 - pole], [1, -pole], (signal / signal.std(1, keepdims=True)) ** 2) + 1e-9)


def delay_signal(signal, sample_count):
    return np.pad(signal, (sample_count, 0))[: len(signal)]


@pytest.mark.parametrize(
    "compute_gains",
    [
        lambda x: np.maximum(1, compute_envelope(x, 0.03) / 0.4) ** -0.7,
        lambda x: np.clip(1 / compute_envelope(x, 1), 0.3, 3),
        lambda x: np.where(np.arange(x.shape[1]) < 18 * SAMPLE_RATE, 1, [[0.3], [1]]),
    ],
    ids=["compressor", "automatic gain", "fader"],
)
def test_estimate_crosstalk_follows_varying_gains(compute_gains):
    mixture, targets = simulate_microphones(generate_conversation(2, 20))
    gains = compute_gains(mixture)

    assert compute_channel_snr_db(gains * targets, cancel_crosstalk(gains * mixture)[0]).min() > 29


def test_estimate_crosstalk_mutes_crosstalk_in_gap_of_other_recorder():
    sources = generate_conversation(2, 24)
    mixture, targets = simulate_microphones(sources)
    start, stop = round(13.5 * SAMPLE_RATE), round(17 * SAMPLE_RATE)
    mixture[1, start:stop] = 0
    recorded = [~IntervalSet(mixture.shape[1]), ~IntervalSet(mixture.shape[1], [start, stop])]
    output, _ = cancel_crosstalk(mixture, recorded)

    before, after = ((signal - targets)[0, start:stop] for signal in (mixture, output))
    assert after.var() < 0.5 * before.var()
    is_solo = np.convolve(sources[1, start:stop] != 0, np.ones(SAMPLE_RATE // 2), "same") == 0
    assert compute_channel_snr_db(targets[0, start:stop][is_solo], output[0, start:stop][is_solo]) > 40
    assert not output[1, start:stop].any()


def test_estimate_gap_residual_counts_only_interior_gaps_of_other_channels():
    recorded = [IntervalSet(100, [0, 100]), IntervalSet(100, [[50, 70], [80, 100]])]

    assert estimate_gap_residual(recorded) == pytest.approx([0.2 * EXPECTED_RESIDUAL, 0])


@pytest.mark.parametrize("order", [1, -1])
def test_estimate_crosstalk_preserves_steady_source(rng, order):
    timecode = 0.5 * resample_poly(np.repeat(rng.choice([-1.0, 1], 48_000), 48), 1, 4)
    other = 0.2 * np.diff(timecode, prepend=0)
    other[500_000:503_000] += rng.uniform(-0.5, 0.5, 3000)
    mixture = np.array([timecode, other]) + 1e-4 * rng.normal(size=(2, len(other)))
    output = cancel_crosstalk(mixture[::order], sample_rate=48_000)[0][::order]

    assert compute_channel_snr_db(timecode, output[0]) > 50
    assert output[1, :400_000].var() < 0.3 * other[:400_000].var()


def test_estimate_crosstalk_cancels_dc_of_source_and_keeps_dc_of_recorder():
    sources = generate_conversation(2, 16)
    sources[:, : SAMPLE_RATE * 3 // 2] = 0
    mixture, targets = simulate_microphones(sources)
    steps = 0.02 * lfilter([0.01], [1, -0.99], sources[0] != 0)
    offsets = np.array([[0.01], [-0.03]])
    targets += np.outer([1, 0], steps) + offsets
    mixture += np.outer([1, 0.3], steps) + offsets

    assert np.abs((cancel_crosstalk(mixture)[0] - targets).mean(1)).max() < 2e-4


def test_estimate_crosstalk_preserves_compressed_mixdown():
    mixture, _ = simulate_microphones(generate_conversation(2, 10))
    mixdown = mixture.mean(0, keepdims=True)
    mixdown *= np.maximum(1, compute_envelope(mixdown, 0.05)) ** -0.5
    output, states = cancel_crosstalk(np.vstack([mixdown, mixture]))

    assert states == ["mix", "cleaned", "cleaned"]
    np.testing.assert_array_equal(output[0], mixdown[0])


def test_estimate_crosstalk_preserves_overhead_microphone(rng):
    sources = np.vstack([generate_conversation(2, 12), np.zeros(12 * SAMPLE_RATE)])
    mixture, _ = simulate_microphones(sources)
    mixture[2] += 0.3 * mixture[2].std() * rng.normal(size=mixture.shape[1])
    output, states = cancel_crosstalk(mixture)

    assert states == ["cleaned", "cleaned", "ambient"]
    np.testing.assert_array_equal(output[2], mixture[2])


def test_debleed_accepts_timecode_that_no_microphone_hears(rng):
    mixture, _ = simulate_microphones(generate_conversation(2, 6))
    timecode = np.repeat(rng.choice([-0.05, 0.05], mixture.shape[1] // 4), 4)
    report = icasep.debleed([*mixture, timecode], SAMPLE_RATE).report

    assert [track["state"] for track in report["tracks"]] == ["cleaned", "cleaned", "no_bleed"]
    assert report["verdict"] == "separated"


def test_debleed_leaves_distant_microphones_unchanged(rng):
    sources = 0.03 * generate_conversation(2, 12)
    responses = (
        rng.normal(size=(2, 2, 1500))
        * np.exp(-np.arange(1500) / 300)
        / 12
        * np.array([[1, 0.65], [0.65, 1]])[..., None]
    )
    mixture = np.array(
        [sum(lfilter(h, 1, s) for h, s in zip(row, sources, strict=True)) for row in responses]
    )
    with pytest.warns(UserWarning, match="icasep.separate"):
        result = icasep.debleed(mixture.T, SAMPLE_RATE)

    np.testing.assert_array_equal(result.tracks, mixture.T)
    assert [track["state"] for track in result.report["tracks"]] == ["not_close"] * 2


def test_estimate_crosstalk_divides_large_session_into_clusters(rng, monkeypatch):
    monkeypatch.setattr(channel_sets, "MAX_INPUT_COUNT", 5)
    monkeypatch.setattr(channel_sets, "MAX_CLUSTER_SIZE", 3)
    sizes, split = [], channel_sets.split_channel_set

    def record_sizes(*arguments):
        clusters = split(*arguments)
        sizes.extend(len(cluster.inputs) for cluster in clusters)
        return clusters

    monkeypatch.setattr("icasep.multitrack.segmentation.split_channel_set", record_sizes)
    sources = 0.03 * generate_conversation(6, 18)
    seats = rng.permutation(6)
    distances = np.abs(seats[:, None] - seats)
    mixture = np.array(
        [
            sum(0.15**d * delay_signal(s, 40 * d) for s, d in zip(sources, row, strict=True))
            for row in distances
        ]
    )
    output, _ = cancel_crosstalk(mixture + 1e-5 * rng.normal(size=mixture.shape))

    assert len(sizes) == 2
    assert max(sizes) <= 5
    assert compute_channel_snr_db(sources, output).min() > 27


@limit_blas_threads()
def test_find_echo_paths_ignores_inaudible_copy():
    first, second = (
        generate_speech(0, 30),
        generate_speech(1, 30) * (np.arange(30 * SAMPLE_RATE) > 20 * SAMPLE_RATE),
    )
    mixture = np.array([first, second + 1e-7 * delay_signal(first, 3000)], np.float32)

    assert find_echo_paths(InMemorySignal(mixture), SAMPLE_RATE, [0, 1]) == []
