"""Direct transcriptions of textbook equations, against which the update rules are tested."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import fractional_matrix_power

from icasep.dsp.signal import InMemorySignal


class ContrastEquations(NamedTuple):
    contrast: Callable
    g: Callable
    g_prime: Callable


# By the contrast's name and alpha.
CONTRAST_EQUATIONS = {
    ("logcosh", 1): ContrastEquations(lambda y: np.log(np.cosh(y)), np.tanh, lambda y: 1 - np.tanh(y) ** 2),
    ("logcosh", 2): ContrastEquations(
        lambda y: np.log(np.cosh(2 * y)) / 2,
        lambda y: np.tanh(2 * y),
        lambda y: 2 / np.cosh(2 * y) ** 2,
    ),
    ("exp", 1): ContrastEquations(
        lambda y: -np.exp(-(y**2) / 2),
        lambda y: y * np.exp(-(y**2) / 2),
        lambda y: (1 - y**2) * np.exp(-(y**2) / 2),
    ),
    ("kurtosis", 1): ContrastEquations(lambda y: y**4 / 4, lambda y: y**3, lambda y: 3 * y**2),
}


def whiten_mixture(mixture):
    """Compute z = C^-1/2 (x - E{x}). It transposes the shape (sample_count, channel_count)."""
    x = mixture - mixture.mean(0)
    return fractional_matrix_power(x.T @ x / len(x), -0.5) @ x.T


def to_float32_signal(rows):
    return InMemorySignal(rows.astype(np.float32))
