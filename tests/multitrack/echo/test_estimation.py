"""Call echo and reference channels. Talkers are bursts of noise at 8 kHz, which are quick to generate."""

import numpy as np
import pytest
import soxr
from helpers.multitrack import compute_channel_snr_db

from icasep.dsp.signal import InMemorySignal
from icasep.dsp.threads import limit_blas_threads
from icasep.multitrack.echo import estimation
from icasep.multitrack.echo.estimation import estimate_echo

RATE = 8000


def generate_talkers(rng, talker_count, duration_seconds):
    """Generate talkers who take slightly overlapping turns of 1.5 s, with five syllables a second."""
    times = np.arange(duration_seconds * RATE) / RATE
    is_talking = (times / 1.5 - np.arange(talker_count)[:, None]) % talker_count < 1.15
    syllables = rng.uniform(0.2, 1, (talker_count, 5 * duration_seconds)).repeat(RATE // 5, axis=1)
    return 0.1 * rng.normal(size=is_talking.shape) * syllables * is_talking


def create_path(rng, delay_seconds, gain=0.3):
    """Return a function that delays a signal and adds 50 ms of reverberation."""
    response = rng.normal(size=400) * np.exp(-np.arange(400) / 80)
    response *= gain / np.linalg.norm(response)
    start = RATE - round(delay_seconds * RATE)
    return lambda samples: np.pad(np.convolve(samples, response), RATE)[start:][: len(samples)]


def estimate(channels, references=()):
    with limit_blas_threads():
        return estimate_echo(InMemorySignal(np.array(channels, np.float32)), RATE, references)


def measure_gains_db(channels, targets, references=()):
    """Return the rise in SNR of the first `len(targets)` channels."""
    echo, inputs = estimate(channels, references), np.array(channels[: len(targets)])
    outputs = inputs - echo.read(0, echo.sample_count)[: len(targets)]
    return compute_channel_snr_db(targets, outputs) - compute_channel_snr_db(targets, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("has_feedback", [False, True])
def test_estimate_echo_cancels_both_directions_of_a_call(rng, has_feedback):
    talkers = generate_talkers(rng, 2, 12)
    paths, channels = [create_path(rng, 0.15), create_path(rng, 0.3)], talkers
    for _ in range(5 if has_feedback else 1):
        channels = talkers + np.array([paths[0](channels[1]), paths[1](channels[0])])
    assert measure_gains_db(channels, talkers).min() > 22


@pytest.mark.slow
def test_estimate_echo_cancels_three_parties(rng):
    talkers = generate_talkers(rng, 3, 14)
    channels = [
        talkers[index]
        + sum(create_path(rng, rng.uniform(0.1, 0.9))(talkers[index - step]) for step in (1, 2))
        for index in range(3)
    ]
    assert measure_gains_db(channels, talkers).min() > 18


def generate_changing_echo(rng, source, change):
    path, is_early = create_path(rng, 0.2), np.arange(len(source)) < 7.5 * RATE
    match change:
        case "second echo":
            return path(source) + create_path(rng, 0.95)(source)
        case "drift":
            return path(soxr.resample(source, 1, 1.0004)[: len(source)])
        case "jump":
            half_sample_delays = 1201 * (np.maximum(np.arange(len(source)) - RATE, 0) // (3 * RATE))
            return path(soxr.resample(source, 1, 2)[2 * np.arange(len(source)) - half_sample_delays])
        case "volume":
            return (
                path(source)
                * np.array([1, 2, 1, 2, 1]).repeat(3 * RATE)[np.maximum(np.arange(len(source)) - RATE, 0)]
            )
        case "movement":
            return np.where(is_early, path(source), create_path(rng, 0.2)(source))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["second echo", "drift", "jump", "volume", "movement"])
def test_estimate_echo_follows_the_path(rng, change):
    near, far = generate_talkers(rng, 2, 15)
    far = soxr.resample(soxr.resample(far, 4, 3), 3, 4)
    assert measure_gains_db([near + generate_changing_echo(rng, far, change), far], near[None], [1]) > 22


def test_estimate_echo_finds_long_delay_and_leaves_its_source(rng):
    near, far = generate_talkers(rng, 2, 6)
    echo = estimate([far, near + create_path(rng, 0.9)(far)])
    assert echo.read(0, echo.sample_count)[1].any()
    assert not echo.read(0, echo.sample_count)[0].any()


def test_estimate_echo_cancels_a_late_stereo_reference_across_blocks(rng, monkeypatch):
    monkeypatch.setattr(estimation, "MAX_BLOCK_SECONDS", 5)
    talkers, references = generate_talkers(rng, 2, 7), 0.1 * rng.normal(size=(2, 7 * RATE))
    references[:, :RATE] = 0
    channels = [talker + sum(create_path(rng, -0.1)(side) for side in references) for talker in talkers]
    assert measure_gains_db([*channels, *references], talkers, [2, 3]).min() > 12


def test_estimate_echo_suppresses_distortion_and_keeps_a_solo(rng):
    near, far, _ = generate_talkers(rng, 3, 9)
    microphone = near + create_path(rng, 0.02)(np.tanh(8 * far) / 8)
    output = microphone - estimate([microphone, far], [1]).read(0, len(far))[0]
    pause, solo = slice(2 * RATE, 3 * RATE - RATE // 4), slice(5 * RATE, 5 * RATE + RATE // 2)
    assert output[pause].std() < 0.02 * microphone[pause].std()
    np.testing.assert_allclose(output[solo], near[solo], atol=1e-4)


def test_estimate_echo_accepts_less_than_one_frame(rng):
    reference = rng.normal(size=RATE // 5)
    assert estimate([0.5 * reference, reference], [1]).read(0, len(reference))[0].any()


@pytest.mark.parametrize("kind", ["unrelated", "sparse", "loop", "silent"])
def test_estimate_echo_ignores_an_absent_reference(rng, kind):
    channels = rng.normal(size=(2, 6 * RATE))
    match kind:
        case "sparse":
            channels[0, RATE // 4 :] = channels[1, RATE // 4 :] = 0
        case "loop":
            channels = np.tile(channels[:, : RATE // 8], 48)
        case "silent":
            channels[1] = 0
    assert not estimate(channels, [1]).read(0, channels.shape[1]).any()


@pytest.mark.parametrize("kind", ["reverberation", "loop", "short"])
def test_estimate_echo_finds_no_delayed_path(rng, kind):
    near, far = generate_talkers(rng, 2, 12)
    match kind:
        case "reverberation":
            channels = [near + 0.3 * np.roll(far, 40) + 0.2 * np.roll(far, 500), far]
        case "loop":
            loop = np.tile(near[: RATE // 2], 24)
            channels = [loop, np.roll(loop, RATE // 4)]
        case "short":
            channels = rng.normal(size=(2, RATE // 2))
    assert estimate(channels) is None
