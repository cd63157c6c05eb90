"""Synthetic EEG on twelve electrodes: brain sources, artefact time courses and scalp maps."""

import numpy as np
from scipy.signal import butter, lfilter, sosfiltfilt

from icasep.biosignal.positions import compute_scalp_positions
from icasep.dsp.channels import make_channels

SAMPLE_RATE = 200
SAMPLE_COUNT = 8000
TIMES = np.arange(SAMPLE_COUNT) / SAMPLE_RATE
ELECTRODES = ["Fp1", "Fp2", "F7", "F8", "Fz", "T7", "T8", "C3", "C4", "Pz", "O1", "O2"]
POSITIONS = compute_scalp_positions(make_channels(ELECTRODES))


def make_scalp_map(electrode, width=0.6):
    """Make a Gaussian scalp map that is centred on `electrode`."""
    distances = np.linalg.norm(POSITIONS - POSITIONS[ELECTRODES.index(electrode)], axis=1)
    return np.exp(-((distances / width) ** 2))


def apply_bandpass(values, low_hz, high_hz):
    return sosfiltfilt(butter(3, (low_hz, high_hz), "band", fs=SAMPLE_RATE, output="sos"), values, 0)


def generate_noise(seed, low_hz=None, high_hz=None):
    noise = np.random.default_rng(seed).normal(size=SAMPLE_COUNT)
    if low_hz:
        noise = apply_bandpass(noise, low_hz, high_hz)
    return noise / noise.std()


def generate_background(seed):
    """Generate amplitude-modulated AR(1) noise, with unit variance."""
    background = lfilter([1], [1, -0.9], np.random.default_rng(seed).laplace(size=SAMPLE_COUNT))
    background *= np.exp(0.5 * generate_noise(seed + 5, 0.2, 2))
    return background / background.std()


def generate_alpha(seed):
    envelope = np.exp(0.5 * generate_noise(seed + 1, 0.1, 0.5))
    return generate_noise(seed, 9, 11) * envelope + 0.5 * generate_background(seed + 2)


def generate_pulses(center_seconds, width_seconds):
    return np.exp(-(((TIMES[:, None] - center_seconds) / width_seconds) ** 2)).sum(1)


def generate_ecg(rate_per_minute, variability=0.03):
    """Generate an R wave and a T wave for each beat."""
    jitter = variability * np.random.default_rng(rate_per_minute).normal(size=200)
    beat_seconds = np.cumsum(60 / rate_per_minute * (1 + jitter))
    return generate_pulses(beat_seconds, 0.012) + 0.1 * generate_pulses(beat_seconds + 0.2, 0.04)


def generate_brain_activity():
    """Generate artefact-free EEG, of shape (sample_count, electrode_count)."""
    centers = ["Fp1", "F8", "Fz", "C3", "C4", "Pz", "O1", "O2"]
    sources = [(generate_alpha if index % 2 else generate_background)(10 * index) for index in range(8)]
    eeg = 10 * np.transpose(sources) @ [make_scalp_map(electrode, 0.9) for electrode in centers]
    return eeg + 0.05 * np.random.default_rng(0).normal(size=eeg.shape)


BLINKS = generate_pulses(np.array([2, 5.5, 11, 13, 19, 24.5, 31, 37]), 0.1)
SACCADES = np.repeat(np.random.default_rng(0).uniform(-1, 1, 40), SAMPLE_RATE)
EMG_BURSTS = generate_noise(1, 20, 90) * (0.15 + (TIMES % 7 < 2))
OCULAR_MAP = make_scalp_map("Fp1") + make_scalp_map("Fp2")
