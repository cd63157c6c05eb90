"""Synthetic abdominal ECG on four leads: a mother's heart, a foetus's, and noise."""

import numpy as np

SAMPLE_RATE = 250
LEAD_NAMES = ["AECG1", "AECG2", "AECG3", "AECG4"]


def generate_heart(rate_per_minute, qrs_seconds, duration_seconds=20, width_change=0.0):
    """Return four leads and the beat times. The QRS width varies by `width_change` with the breath."""
    rng = np.random.default_rng(rate_per_minute)
    beats = np.cumsum(60 / rate_per_minute * rng.normal(1, 0.02, 4 * duration_seconds))
    beats = beats[beats < duration_seconds - 0.2]
    leads = np.zeros((4, duration_seconds * SAMPLE_RATE))
    mixing = rng.uniform(0.5, 1, (4, 3)) * rng.choice([-1, 1], (4, 3))
    for beat in beats:
        indices = np.arange(max(int((beat - 0.2) * SAMPLE_RATE), 0), leads.shape[1])[:SAMPLE_RATE]
        phase = (indices / SAMPLE_RATE - beat) / (qrs_seconds * (1 + width_change * np.sin(1.5 * beat)))
        r_wave = np.exp(-(phase**2))
        leads[:, indices] += mixing @ [r_wave, phase * r_wave, 0.15 * np.exp(-((phase / 4 - 4) ** 2))]
    return leads, beats


def generate_sensor_noise(shape, std=0.01):
    return np.random.default_rng(0).normal(0, std, shape)


def compute_f1(actual_seconds, expected_seconds, tolerance_seconds=0.03):
    distances = np.abs(np.subtract.outer(actual_seconds, expected_seconds))
    return 2 * np.sum(distances.min(0, initial=1) < tolerance_seconds) / sum(distances.shape)
