"""Detection of line noise."""

import numpy as np
import pytest

from icasep.biosignal.line_noise import detect_line_noise
from icasep.dsp.signal import InMemorySignal

SAMPLE_RATE = 2000
TIMES = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
NOISE = np.random.default_rng(0).normal(size=(1, len(TIMES)))


def detect_tones(frequencies_hz, amplitude=1):
    tones = amplitude * np.sin(2 * np.pi * np.outer(frequencies_hz, TIMES)).sum(0)
    return detect_line_noise(InMemorySignal(NOISE + tones), SAMPLE_RATE)


@pytest.mark.parametrize(
    ("frequencies_hz", "expected_hz"), [([50], 50), ([59.85], 60), ([120, 240], 60), ([150, 250, 350], 50)]
)
def test_detect_line_noise_finds_hum_and_buzz(frequencies_hz, expected_hz):
    assert detect_tones(frequencies_hz).frequency_hz == expected_hz


@pytest.mark.parametrize(
    "frequencies_hz",
    [[], [49], [150, 300, 450], [249.19, 498.38, 747.57], [200, 250], [150, 250, 350, 440, 523, 622, 831]],
    ids=["noise", "G1", "third harmonic", "fifth harmonic", "dyad", "chord"],
)
def test_detect_line_noise_ignores_notes(frequencies_hz):
    assert detect_tones(frequencies_hz) is None


def test_detect_line_noise_needs_stronger_peak_far_from_nominal_frequency():
    assert detect_tones([120], 0.15)
    assert detect_tones([120.45], 0.15) is None


def test_detect_line_noise_ignores_negligible_line():
    values = 0.01 * NOISE + 1000 * np.sin(2 * np.pi * 10 * TIMES) + 0.1 * np.sin(2 * np.pi * 100 * TIMES)
    assert detect_line_noise(InMemorySignal(values), SAMPLE_RATE) is None


def test_detect_line_noise_finds_nothing_in_less_than_one_cycle():
    assert detect_line_noise(InMemorySignal(1 + NOISE), 1e9) is None


def test_detect_line_noise_ignores_noise_of_one_loud_section():
    values = np.random.default_rng(0).normal(size=(128, 130 * 250))
    values[:, : 16 * 250] *= 30
    assert detect_line_noise(InMemorySignal(values), 250) is None


def test_detect_line_noise_finds_hum_in_one_section():
    times = np.arange(130 * 250) / 250
    values = np.random.default_rng(0).normal(size=(1, len(times))) + np.sin(2 * np.pi * 50 * times) * (
        times < 16
    )
    assert detect_line_noise(InMemorySignal(values), 250)
