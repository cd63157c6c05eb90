"""The beats of synthetic hearts in noise."""

import numpy as np
import pytest
from helpers.abdominal_ecg import SAMPLE_RATE, compute_f1, generate_heart, generate_sensor_noise

from icasep.biosignal import beat_tracking
from icasep.biosignal.beat_tracking import ADULT, FETAL, find_beats
from icasep.dsp.signal import InMemorySignal

LEADS, BEATS = generate_heart(140, 0.007)


def find_lead_beats(leads, model=FETAL):
    return find_beats(InMemorySignal(leads), SAMPLE_RATE, model)


def test_find_beats_tracks_heart_below_noise_and_hum():
    hum = 10 * np.sin(2 * np.pi * 50 * np.arange(LEADS.shape[1]) / SAMPLE_RATE)

    assert compute_f1(find_lead_beats(LEADS + generate_sensor_noise(LEADS.shape, 0.5) + hum), BEATS) > 0.95


def test_find_beats_skips_gap_and_joins_blocks(monkeypatch):
    monkeypatch.setattr(beat_tracking, "BLOCK_SECONDS", 7)
    leads = LEADS + generate_sensor_noise(LEADS.shape)
    leads[:, 8 * SAMPLE_RATE : 11 * SAMPLE_RATE] = np.nan

    assert compute_f1(find_lead_beats(leads), BEATS[(BEATS < 8) | (BEATS > 11)]) > 0.98


def test_find_beats_follows_irregular_adult_rhythm():
    beats = np.cumsum(np.random.default_rng(0).uniform(0.45, 1.1, 24))
    lead = np.exp(-(((np.arange(5000)[:, None] / SAMPLE_RATE - beats) / 0.014) ** 2)).sum(1)

    assert compute_f1(find_lead_beats(lead + generate_sensor_noise((1, 5000)), ADULT), beats, 0.003) == 1


@pytest.mark.parametrize("model", [ADULT, FETAL], ids=["adult", "fetal"])
@pytest.mark.parametrize("std", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5000), (16, 1000)])
def test_find_beats_finds_none_in_noise(model, std, shape):
    assert not len(find_lead_beats(generate_sensor_noise(shape, std), model))
