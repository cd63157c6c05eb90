"""The beat-locked part of synthetic abdominal ECG."""

import numpy as np
import pytest
from helpers.abdominal_ecg import SAMPLE_RATE, generate_heart, generate_sensor_noise

from icasep.biosignal import beat_subtraction
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal

MATERNAL, BEATS = generate_heart(75, 0.014, 40, width_change=0.15)
REST = 0.15 * generate_heart(140, 0.007, 40)[0] + generate_sensor_noise(MATERNAL.shape)
TIMES = np.arange(MATERNAL.shape[1]) / SAMPLE_RATE


def estimate_artifact(leads, beats=BEATS):
    return read_all(beat_subtraction.estimate_beat_artifact(InMemorySignal(leads), beats, SAMPLE_RATE))


def compute_error_db(artifact, expected):
    return 10 * np.log10((artifact - expected).var(1).sum() / expected.var(1).sum())


@pytest.mark.parametrize("scale", [1, 1e-13])
@pytest.mark.parametrize("channel_count", [1, 4])
def test_estimate_beat_artifact_follows_beats_and_keeps_overlapping_heart(channel_count, scale):
    maternal, rest = scale * MATERNAL[:channel_count], scale * REST[:channel_count]
    artifact = estimate_artifact(maternal + rest)

    assert compute_error_db(artifact, maternal) < -21
    assert np.vdot(maternal + rest - artifact, rest) / np.vdot(rest, rest) > 0.85


def test_estimate_beat_artifact_aligns_between_samples(monkeypatch):
    monkeypatch.setattr(
        beat_subtraction, "_estimate_variation", lambda x, _, windows, __: 0 * windows.extract(x)
    )
    maternal, beats = generate_heart(75, 0.01)

    assert compute_error_db(estimate_artifact(maternal, beats), maternal) < -25


def test_estimate_beat_artifact_ignores_drift_gap_and_burst():
    leads = MATERNAL + REST + 5 * np.sin(0.3 * TIMES)
    leads[0, :5000], leads[3] = np.nan, np.nan
    leads[1, 1000:1300] += generate_sensor_noise(300, 20)
    artifact = estimate_artifact(leads)

    assert compute_error_db(artifact[:3, 5500:], MATERNAL[:3, 5500:]) < -17
    assert np.isfinite(artifact).all()
    assert not artifact[3].any()


def test_estimate_beat_artifact_joins_blocks(monkeypatch):
    monkeypatch.setattr(beat_subtraction, "MAX_BLOCK_VALUES", 1)

    assert compute_error_db(estimate_artifact(MATERNAL + REST), MATERNAL) < -18


def test_estimate_beat_artifact_is_zero_with_few_beats():
    assert not estimate_artifact(MATERNAL, BEATS[:3]).any()
