"""Mixtures of Laplacian sources with a different level of Gaussian noise in each channel."""

from typing import NamedTuple

import numpy as np


class NoisyMixture(NamedTuple):
    mixture: np.ndarray
    """Of shape (sample_count, channel_count)."""
    sources: np.ndarray
    mixing: np.ndarray
    noise_std: np.ndarray


def generate_noisy_mixture(channel_count, source_count, seed=0, sample_count=20_000, max_noise_std=2.0):
    rng = np.random.default_rng(seed)
    sources = rng.laplace(size=(sample_count, source_count)) / np.sqrt(2)
    mixing = rng.normal(size=(channel_count, source_count)) + 2 * np.eye(channel_count, source_count)
    noise_std = np.geomspace(0.3, max_noise_std, channel_count)
    mixture = sources @ mixing.T + noise_std * rng.normal(size=(sample_count, channel_count))
    return NoisyMixture(mixture, sources, mixing, noise_std)
