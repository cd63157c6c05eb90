"""Synthetic panned mixes. Sources and mixtures have one row per sample."""

import numpy as np
from scipy.signal import fftconvolve

SAMPLE_RATE = 16_000


def generate_voices(source_count, sample_count=5 * SAMPLE_RATE, seed=0):
    """Generate harmonic syllables of gliding pitch, separated by pauses."""
    rng = np.random.default_rng(seed)
    sources, harmonic_numbers = np.zeros((sample_count, source_count)), np.arange(1, 16)
    for source in sources.T:
        start = 0
        while True:
            start += rng.integers(200, 2000)
            length = rng.integers(1500, 4000)
            if start + length >= sample_count:
                break
            pitch = rng.uniform(100, 300) * np.linspace(1, rng.uniform(0.9, 1.1), length)
            phase = 2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE
            syllable = np.sin(np.outer(phase, harmonic_numbers)) @ rng.exponential(1 / harmonic_numbers)
            source[start : start + length] = np.hanning(length) * syllable
            start += length
    return sources / sources.std(0)


def create_pan_matrix(source_count):
    """Create a mixing matrix of shape (2, source_count), with evenly spaced pan angles."""
    angles = np.radians(np.linspace(10, 80, source_count))
    return np.array([np.cos(angles), np.sin(angles)])


def mix_with_reverb(sources, reverb_gain=0.25):
    """Pan the sources, and add reverberation that is uncorrelated between the channels."""
    rng, lags = np.random.default_rng(0), np.arange(6000)
    responses = rng.normal(size=(sources.shape[1], 2, 6000)) * np.exp(-lags / 1500) * (lags > 300)
    responses *= reverb_gain / np.linalg.norm(responses, axis=2, keepdims=True)
    responses[..., 0] = create_pan_matrix(sources.shape[1]).T
    return fftconvolve(sources.T[:, None], responses, axes=2)[..., : len(sources)].sum(0).T
