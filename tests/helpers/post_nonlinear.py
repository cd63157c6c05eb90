"""A post-nonlinear mixture of three sources. Signals have shape (sample_count, 3)."""

import numpy as np

MIXING = np.array([[1, 0.4, -0.5], [-0.35, 1, 0.45], [0.5, 0.3, 1]])


def generate_sources(sample_count=10_000, seed=0):
    """Generate a Laplacian source, a uniform source and a sinusoid, at unit variance."""
    rng = np.random.default_rng(seed)
    sources = np.c_[
        rng.laplace(size=sample_count), rng.uniform(-1, 1, sample_count), np.sin(np.arange(sample_count) / 17)
    ]
    return sources / sources.std(0)


def mix_and_distort(sources):
    """Mix with `MIXING`, then apply a different nonlinearity to each channel."""
    first, second, third = (sources @ MIXING.T).T
    return np.c_[np.tanh(first), second + 0.4 * second**3, np.exp(third / 2)]
