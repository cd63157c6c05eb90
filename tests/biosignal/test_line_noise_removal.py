"""Estimation and subtraction of line noise."""

from dataclasses import replace

import numpy as np
import pytest

from icasep.biosignal import line_noise_removal
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal

SAMPLE_RATE = 320
TIMES = np.arange(40 * SAMPLE_RATE) / SAMPLE_RATE
NOISE = np.random.default_rng(0).normal(size=(3, len(TIMES)))
PHASE = 2 * np.pi * 50.03 * TIMES


def generate_hum(phase=PHASE, harmonics=(1, 2)):
    return sum(10 / k * np.cos(k * phase + k * np.arange(3)[:, None]) for k in harmonics)


def remove_hum(values, sample_rate=SAMPLE_RATE, *, is_first_bad=False, **fields):
    channels = make_channels(list("abc"[: len(values)]))
    channels[0] = replace(channels[0], bad=is_first_bad)
    removal = line_noise_removal.remove_line_noise(
        Mixture(InMemorySignal(values), channels, sample_rate, **fields)
    )
    return removal.signal.read(0, values.shape[1])


def measure_error_db(values, hum, **options):
    return 10 * np.log10(np.nanmean((remove_hum(values + hum, **options) - values) ** 2) / np.mean(hum**2))


@pytest.mark.parametrize(
    ("hum", "max_error_db"),
    [
        pytest.param(generate_hum(), -40, id="steady"),
        pytest.param(generate_hum(harmonics=(1, 5)), -40, id="aliased"),
        pytest.param(generate_hum(PHASE + 2 * np.sin(TIMES / 5)), -33, id="drifting frequency"),
        pytest.param(generate_hum() * (1 + (TIMES > 17)), -28, id="amplitude step"),
        pytest.param(generate_hum() * (TIMES > 26), -20, id="late onset"),
    ],
)
def test_remove_line_noise_leaves_little_error(hum, max_error_db):
    assert measure_error_db(NOISE, hum) < max_error_db


def test_remove_line_noise_has_no_transient_at_ends_or_between_chunks(monkeypatch):
    monkeypatch.setattr(line_noise_removal, "CHUNK_HOPS", 130)
    values = (NOISE + 1e5 + 100 * TIMES)[:, :-7]
    assert np.abs(remove_hum(values + generate_hum()[:, :-7]) - values).max() < 0.5


def test_remove_line_noise_keeps_tone_beside_line():
    assert measure_error_db(NOISE + 3 * np.sin(2 * np.pi * 51 * TIMES), generate_hum()) < -30


def test_remove_line_noise_ignores_gaps_and_glitches():
    values = NOISE.copy()
    values[0, 3000:5000], values[1, 7000], values[2] = np.nan, 1e6, np.nan
    assert measure_error_db(values, generate_hum()) < -38


def test_remove_line_noise_restarts_at_discontinuities():
    hum = generate_hum(PHASE + (TIMES // 2) ** 2)
    assert measure_error_db(NOISE, hum, discontinuities=[*range(640, len(TIMES), 640), len(TIMES) - 5]) < -25


def test_remove_line_noise_keeps_silence_and_bad_channel():
    values = (NOISE + generate_hum()) * (TIMES < 33.03)
    output = remove_hum(values, is_first_bad=True)

    np.testing.assert_array_equal(output[0], values[0])
    assert not output[:, TIMES >= 33.03].any()


def test_remove_line_noise_keeps_average_reference():
    values = NOISE + generate_hum()
    assert np.abs(remove_hum(values - values.mean(0)).sum(0)).max() < 1e-5


def test_remove_line_noise_survives_rounding_of_output():
    output = np.rint(remove_hum(np.rint(3 * NOISE + 0.45 * np.cos(PHASE))))
    assert np.abs(2 * (output * np.exp(1j * PHASE)).mean(1)).max() < 0.1


def test_remove_line_noise_tracks_high_harmonics_of_buzz():
    times = np.arange(40_000) / 4000
    phase = 2 * np.pi * 50.02 * times + 0.2 * np.sin(times / 2)
    buzz = sum(0.3 * np.cos(k * phase + k * k) for k in range(1, 39))[None]
    assert measure_error_db(np.random.default_rng(0).normal(size=buzz.shape), buzz, sample_rate=4000) < -19


@pytest.mark.parametrize(
    "gaps", [np.s_[:, 1000:11_000], np.s_[:, 5::40], np.s_[0, 5::40]], ids=["long", "periodic", "one channel"]
)
def test_remove_line_noise_subtracts_hum_between_gaps(gaps):
    values = NOISE + 1e4
    values[gaps] = np.nan
    assert measure_error_db(values, generate_hum()) < -30
