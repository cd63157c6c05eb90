"""`icasep.Stream` without a model: refitting, tracking and saving."""

import gc
import threading
import tracemalloc
from functools import cache

import numpy as np
import pytest
from helpers.commands import (
    MIXING,
    compute_correlations,
    compute_snr_db,
    generate_sources,
    read_report,
    read_sources,
    run_command,
    write_csv,
    write_wav,
)
from helpers.rooms import SAMPLE_RATE, compute_min_sdr, generate_speech, generate_turns, simulate_meeting
from helpers.streams import run_stream
from scipy.signal import resample_poly

from icasep import InputError, OptionError, Stream
from icasep.streaming.refit import refit_separator

STEREO_MIXING = np.array([[1, 0.6], [0.5, 1]])


def mix_with_rotation(sources, rotation_degrees):
    """Pan two sources to 15° and 75°, plus one rotation per sample."""
    angles = np.radians([15, 75] + np.asarray(rotation_degrees)[:, None])
    return np.c_[np.vecdot(np.cos(angles), sources), np.vecdot(np.sin(angles), sources)]


def make_segments(first_start, stop, length):
    return [slice(start, start + length) for start in range(first_start, stop, length)]


@cache
def run_meeting_stream():
    """Return the mixture, the source images and the stream's run, for two speakers in a reverberant room."""
    mixture, images = simulate_meeting(generate_turns([0, 1] * 5), 2, taps=1200)
    return mixture, images, run_stream(mixture, SAMPLE_RATE, block_length=160)


def test_stream_passes_through_then_separates_without_delay():
    sources = generate_sources(sample_count=12_000)
    mixture = sources @ MIXING.T + [10, -5, 0]
    outputs, stream, max_lag = run_stream(mixture, block_length=7)

    assert max_lag == stream.delay == 0
    assert (outputs[:1500] == mixture[:1500]).all()
    # Each source has the level and the index of its strongest channel.
    assert compute_snr_db(sources[6000:] * np.diag(MIXING), outputs[6000:]) > 22
    assert stream.verdict()["verdict"] == "separated"


@pytest.mark.slow
def test_tracker_follows_rotating_mixture_without_discontinuity():
    sources = generate_speech(2, 16).T
    outputs = run_stream(mix_with_rotation(sources, np.linspace(0, 28, len(sources))), SAMPLE_RATE).outputs

    for segment in make_segments(4 * SAMPLE_RATE, len(sources), 2 * SAMPLE_RATE):
        assert np.diag(compute_correlations(sources[segment], outputs[segment])).min() > 0.998
    # The gain from a source to its output changes far less per sample than per update block.
    dominant_indices = np.flatnonzero(np.abs(sources[:, 0]) > 30 * np.abs(sources[:, 1]))
    indices = dominant_indices[np.isin(dominant_indices + 1, dominant_indices)]
    gains, next_gains = (outputs[indices + lag, 0] / sources[indices + lag, 0] for lag in (0, 1))
    assert np.abs(next_gains - gains).max() < 0.06


def test_stream_crossfades_to_new_separator():
    mixture = generate_sources(sample_count=6000) @ MIXING.T + 100
    outputs = run_stream(mixture).outputs

    assert np.abs(np.diff(outputs, axis=0)).max() < 1.5 * np.abs(np.diff(mixture, axis=0)).max()


@pytest.mark.slow
def test_stream_recovers_from_abrupt_mixing_change():
    sources = generate_speech(2, 16).T
    mixture = mix_with_rotation(sources, 25 * (np.arange(len(sources)) > 7 * SAMPLE_RATE))
    outputs = run_stream(mixture, SAMPLE_RATE).outputs

    tail = slice(-3 * SAMPLE_RATE, None)
    assert np.diag(compute_correlations(sources[tail], outputs[tail])).min() > 0.998


@pytest.mark.slow
def test_tracker_retains_source_during_long_pause(rng):
    sources = generate_speech(2, 18).T
    sources[5 * SAMPLE_RATE : 17 * SAMPLE_RATE, 1] = 0
    noise = 0.05 * rng.standard_normal(sources.shape) @ np.array([[1, -0.9], [0, 0.4]])
    outputs = run_stream(sources @ STEREO_MIXING.T + noise, SAMPLE_RATE).outputs

    after_pause = slice(17 * SAMPLE_RATE, 17 * SAMPLE_RATE + SAMPLE_RATE // 4)
    gains = np.linalg.lstsq(sources[after_pause], outputs[after_pause])[0]
    assert abs(gains[1, 0]) < 0.05


@pytest.mark.parametrize("kind", ["unmixed", "gaussian", "rank-one"])
def test_stream_passes_through_when_no_fit_improves_input(kind, rng):
    mixture = {
        "unmixed": generate_sources(sample_count=9000),
        "gaussian": rng.standard_normal((9000, 3)) @ MIXING,
        "rank-one": rng.laplace(size=(9000, 1)) * [1, 2],
    }[kind]
    outputs, stream, _ = run_stream(mixture)

    assert (outputs == mixture).all()
    assert stream.verdict() is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["silence", "gap", "dead-channel", "missing-channel", "strong-burst", "weak-burst", "spike"]
)
def test_stream_recovers_from_input_fault(fault, rng):
    sources = generate_sources(sample_count=16_000)
    mixture = sources @ MIXING.T
    match fault:
        case "silence" | "gap":
            mixture[6000:10_000] = 0 if fault == "silence" else np.nan
        case "dead-channel" | "missing-channel":
            mixture[6000:10_000, 1] = 0 if fault == "dead-channel" else np.nan
        case "strong-burst" | "weak-burst":
            mixture[6000:6600] += (1e4 if fault == "strong-burst" else 20) * rng.standard_normal((600, 3))
        case "spike":
            mixture[6000, 0], mixture[7000, 1] = 1e300, np.inf
    outputs = run_stream(mixture).outputs

    assert compute_snr_db(sources[11_000:] * np.diag(MIXING), outputs[11_000:]) > 20
    if fault == "dead-channel":
        assert (outputs[6700:7500] == mixture[6700:7500]).all()


@pytest.mark.slow
def test_stream_separates_convolutive_mixture_within_latency():
    mixture, images, (outputs, stream, max_lag) = run_meeting_stream()
    start = 9 * SAMPLE_RATE

    assert max_lag <= stream.delay == 0.128 * SAMPLE_RATE
    assert (outputs[:SAMPLE_RATE] == mixture[:SAMPLE_RATE]).all()
    assert compute_min_sdr(images[start:], outputs[start:]) > 12
    order = np.abs(compute_correlations(images[start:], outputs[start:])).argmax(1)
    for segment in make_segments(start, len(mixture), 3 * SAMPLE_RATE):
        assert compute_snr_db(images[segment], outputs[segment][:, order]) > 10
    assert max(source["estimated_sir_db"] for source in stream.verdict()["sources"]) < 30


@pytest.mark.slow
def test_output_is_independent_of_block_length_and_thread_count(monkeypatch):
    mixture, _, expected_run = run_meeting_stream()
    monkeypatch.setenv("ICASEP_THREADS", "1")
    outputs = run_stream(mixture[: 9 * SAMPLE_RATE], SAMPLE_RATE, block_length=10**6).outputs
    assert (outputs[: 8 * SAMPLE_RATE] == expected_run.outputs[: 8 * SAMPLE_RATE]).all()

    rows = generate_sources(sample_count=5000) @ MIXING.T
    assert (run_stream(rows, block_length=1).outputs == run_stream(rows, block_length=5000).outputs).all()


@pytest.mark.slow
def test_stream_handles_high_rate_extra_microphone_gap_and_low_latency():
    meeting = simulate_meeting(generate_turns([0, 1] * 4), 3, taps=100)
    mixture, images = (resample_poly(signals, 4, 1) for signals in meeting)
    mixture[50_000:50_010], mixture[-1000] = 1e20, np.nan
    outputs, stream, max_lag = run_stream(mixture, 4 * SAMPLE_RATE, block_length=500, latency=40)

    assert max_lag <= stream.delay <= 0.04 * 4 * SAMPLE_RATE
    assert np.flatnonzero(np.isnan(outputs).any(1)).tolist() == [len(mixture) - 1000]
    tail = slice(-12 * SAMPLE_RATE, -2000)
    assert compute_min_sdr(images[tail], outputs[tail]) > 12
    assert outputs[tail].std(0).min() < 0.3 * outputs[tail].std(0).max()
    stream.save("model")
    assert len(read_report("model")["sources"]) == 2


@pytest.mark.slow
def test_new_speaker_reaches_unassigned_output_without_amplification():
    sources = generate_turns([0, 1, 0, 1, 0, 1, 2])
    mixture, _ = simulate_meeting(sources, 3, noise=1e-3)
    outputs = run_stream(mixture, SAMPLE_RATE).outputs

    new_speech = slice(9 * SAMPLE_RATE + 2000, 10 * SAMPLE_RATE)
    assert sources[2, new_speech].any()
    gains = outputs[new_speech].std(0) / mixture[new_speech].std(0)
    assert (gains > 0.1).all()
    assert (gains < 1.6).all()


def test_process_does_not_block_before_refit_is_due(monkeypatch):
    may_refit = threading.Event()
    monkeypatch.setattr(
        "icasep.streaming.adaptive_engine.refit_separator",
        lambda *arguments: may_refit.wait(60) and refit_separator(*arguments),
    )
    mixture, stream = generate_sources() @ MIXING.T, Stream(3, 1000)

    # The first refit starts after 1,536 samples.
    assert len(stream.process(mixture[:3000])) == 3000
    assert not stream.is_separating
    may_refit.set()
    stream.process(mixture[3000:])
    assert stream.is_separating


@pytest.mark.slow
def test_stream_memory_is_bounded(rng):
    stream, traced_bytes = Stream(2, 10), []

    def process_blocks(block_count):
        for _ in range(block_count):
            stream.process(rng.laplace(size=(256, 2)) @ STEREO_MIXING)

    process_blocks(20)
    tracemalloc.start()
    for _ in range(2):
        process_blocks(150)
        if pending_refit := stream._engine._pending_refit:
            pending_refit.future.result()
        gc.collect()
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    input_bytes = 150 * 256 * 2 * 8
    assert traced_bytes[1] - traced_bytes[0] < input_bytes / 2


@pytest.mark.slow
def test_stream_separates_slow_source(rng):
    sources = np.c_[np.sin(np.arange(20_000) / 900), rng.laplace(size=20_000)]
    outputs = run_stream(sources @ STEREO_MIXING.T).outputs

    assert compute_min_sdr(sources[12_000:], outputs[12_000:]) > 20


def test_stream_does_not_amplify_drift(rng):
    sources = np.c_[np.sin(np.arange(3000) / 400), rng.standard_normal(3000).cumsum() / 50]
    mixture = sources @ STEREO_MIXING.T

    assert np.abs(run_stream(mixture, sample_rate=1).outputs).max() < 10 * np.abs(mixture).max()


def test_stream_separates_with_fewer_outputs_than_channels():
    sources = generate_sources(sample_count=9000)[:, :2]
    mixture = sources @ MIXING[:, :2].T + 1e-3 * generate_sources(1, 9000)
    outputs = run_stream(mixture, n_components=2).outputs

    assert compute_min_sdr(sources[6000:], outputs[6000:]) > 22


@pytest.mark.slow
def test_save_stores_latest_tracked_matrix():
    sources = generate_sources(sample_count=30_000)[:, :2]
    mixture = mix_with_rotation(sources, np.linspace(0, 20, len(sources)))
    outputs, stream, _ = run_stream(mixture)
    stream.save("model")
    write_csv("tail.csv", mixture[-500:], ["channel_1", "channel_2"])
    run_command("apply model tail.csv -o out", exit_codes=(0, 3))

    assert compute_snr_db(outputs[-500:], read_sources("out")) > 22


@pytest.mark.slow
def test_save_keeps_output_order_of_convolutive_model():
    mixture, _, (outputs, stream, _) = run_meeting_stream()
    stream.save("model")
    write_wav("tail.wav", mixture[9 * SAMPLE_RATE :])
    run_command("apply model tail.wav -o out", exit_codes=(0, 3))

    assert np.diag(compute_correlations(outputs[9 * SAMPLE_RATE :], read_sources("out"))).min() > 0.95


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        (lambda: Stream(1), InputError, "only one channel"),
        (lambda: Stream(2, n_components=3), OptionError, "from 1 to 2"),
        (lambda: Stream(2, 8000, latency=-1), OptionError, "latency must be"),
        (lambda: Stream(2, remove=1), OptionError, "give .?model"),
        (lambda: Stream(2).process(np.zeros((2, 100))), InputError, "samples x 2 channels"),
        (lambda: Stream(2).save("model"), InputError, "too short"),
        (lambda: run_stream(np.eye(2)).stream.process(np.eye(2)), InputError, "has been flushed"),
    ],
)
def test_stream_rejects_invalid_call(call, error_type, message):
    with pytest.raises(error_type, match=message):
        call()
