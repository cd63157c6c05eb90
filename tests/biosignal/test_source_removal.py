"""The fallback of artefact removal to the input, where a band or a segment would grow."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers.eeg import BLINKS, SAMPLE_RATE, TIMES, apply_bandpass, generate_background, generate_noise

from icasep.biosignal import source_removal
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.threads import limit_blas_threads
from icasep.ica.scan.data_scan import DataScan

BACKGROUND = generate_background(0)
HUM = 30 * np.sin(2 * np.pi * 60 * TIMES)


@limit_blas_threads()
def subtract_arrays(mixture, artifact):
    """Return the output and `is_limited`, for an automatically selected `artifact`."""
    signal, artifact = (InMemorySignal(np.atleast_2d(values)) for values in (mixture, artifact))
    scan = DataScan(signal)
    data = SimpleNamespace(scan=scan, raw_scan=scan)
    decomposition = SimpleNamespace(data=data, sample_rate=SAMPLE_RATE, biosignal_rate=SAMPLE_RATE)
    artifact, is_limited, _ = source_removal._limit_artifact(decomposition, signal, artifact, None)
    return read_all(source_removal._subtract_artifact(signal, artifact, scan)), is_limited


def test_fallback_keeps_only_band_that_would_be_amplified():
    mixture = np.array([BACKGROUND + 20 * BLINKS] * 2)
    output, is_limited = subtract_arrays(mixture, 20 * BLINKS + np.outer([0, 1], generate_noise(1, 16, 26)))

    assert is_limited.tolist() == [False, True]
    assert (output - BACKGROUND).std(1).max() < 0.15


def test_fallback_still_removes_artifact_around_a_gap():
    mixture, artifact = BACKGROUND + 20 * BLINKS, 20 * BLINKS + generate_noise(1, 16, 26)
    mixture[3000] = artifact[3000] = np.nan
    output, _ = subtract_arrays(mixture, artifact)

    assert np.nanstd(output - BACKGROUND) < 0.15


def test_fallback_detects_gain_too_small_for_one_segment():
    output, _ = subtract_arrays(BACKGROUND, 0.12 * generate_noise(1, 16, 26))

    assert (output - BACKGROUND).std() < 0.03


def test_fallback_is_limited_to_amplified_segment():
    beta = generate_noise(2, 16, 26)
    output, _ = subtract_arrays(BACKGROUND + HUM + beta, HUM + beta * np.where(abs(TIMES - 21) < 1, -0.8, 1))

    assert (output[0] - BACKGROUND - beta)[abs(TIMES - 21) < 0.8].std() < 0.2
    assert (output[0] - BACKGROUND)[abs(TIMES - 21) > 2].std() < 0.05


def test_fallback_removes_transient_at_first_sample():
    output, _ = subtract_arrays(BACKGROUND, 50 * np.exp(-100 * TIMES))

    assert np.abs(output[0] - BACKGROUND).max() < 0.5


def test_fallback_detects_gain_beside_line_noise():
    output, _ = subtract_arrays(BACKGROUND + HUM, HUM + generate_noise(1, 33, 42))

    assert (output - BACKGROUND).std() < 0.2


def test_fallback_does_not_leak_drift_into_delta():
    output, _ = subtract_arrays(BACKGROUND, 30 * generate_noise(1, 0.2, 1))

    assert apply_bandpass(output[0], 1, 4).var() < 1.1 * apply_bandpass(BACKGROUND, 1, 4).var()


def test_fallback_does_not_alias_hum_into_drift():
    phase = 2 * np.pi * 25.01 * TIMES
    output, _ = subtract_arrays(BACKGROUND, 10 * (np.sin(phase) + 0.8 * np.cos(2 * phase)))

    assert np.abs(output - BACKGROUND).max() < 0.5


def test_fallback_does_not_ring_on_drift():
    drift = 20 * (TIMES - TIMES.mean())
    output, is_limited = subtract_arrays(drift + BACKGROUND, drift + 5 * np.sin(2 * np.pi * 20 * TIMES))

    assert is_limited.all()
    assert np.abs(output - BACKGROUND).max() < 5


def test_drift_limit_keeps_removal_of_blinks():
    output, is_limited = subtract_arrays(BACKGROUND + 20 * BLINKS, 20 * BLINKS + 2 * TIMES)

    assert not is_limited.any()
    assert (output - BACKGROUND).std() < 0.15 * (20 * BLINKS).std()


def test_drift_limit_prevents_small_variance_increase():
    drift = 2 * (TIMES - TIMES.mean())
    output, _ = subtract_arrays(BACKGROUND + drift, -0.06 * drift)

    assert output.var() < 1.03 * (BACKGROUND + drift).var()


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_fallback_ignores_chance_growth_and_gaps(scale):
    brain = np.array([generate_background(seed) for seed in range(8)])
    artifact = np.outer(np.geomspace(0.1, 3, 8), generate_noise(9))
    mixture = brain + artifact
    mixture[0, 1000:1900] = np.nan

    assert not subtract_arrays(scale * mixture, scale * artifact)[1].any()
