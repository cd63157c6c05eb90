"""Contrast functions G, whose mean measures non-Gaussianity. The score is g = G'.

    logcosh     G(y) = log cosh(a y) / a    g(y) = tanh(a y)
    exp         G(y) = -exp(-y²/2)          g(y) = y exp(-y²/2)
    kurtosis    G(y) = y⁴/4                 g(y) = y³

References
----------
A. Hyvärinen, "Fast and robust fixed-point algorithms for independent component analysis", IEEE Transactions
on Neural Networks 10(3), 1999.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.introspect import opt_func_info

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import sum_rows

# A quadrature rule for expectations over a standard normal variable.
_NORMAL_NODES = np.linspace(-9, 9, 145)
_NORMAL_WEIGHTS = np.exp(-(_NORMAL_NODES**2) / 2) / np.exp(-(_NORMAL_NODES**2) / 2).sum()
# NumPy's tanh uses lookup tables. On a CPU limited to AVX2, computing it from exp is faster.
_TANH_SIMD_TARGET = opt_func_info("^tanh$", "float32")["tanh"]["ff"]["current"]
_IS_TANH_SLOW = "X86_V3" in _TANH_SIMD_TARGET or "AVX2" in _TANH_SIMD_TARGET


def compute_tanh(y: Array, scale: float = 1.0, out: Array | None = None) -> Array:
    """Compute tanh(scale y), as 1 - 2 / (1 + exp(2 scale y)) where that is faster. Overflow gives 1."""
    if not _IS_TANH_SLOW:
        return np.asarray(np.tanh(y if scale == 1 else scale * y, out=out))
    result: Array = np.multiply(y, 2 * scale, out=out)
    np.exp(result, out=result)
    result += 1
    np.divide(-2, result, out=result)
    result += 1
    return result


class Contrast(ABC):
    """A contrast function G of outputs y, which have shape (source_count, sample_count)."""

    @abstractmethod
    def evaluate(self, y: Array) -> Array:
        """Compute G(y)."""

    @abstractmethod
    def compute_score(self, y: Array) -> tuple[Array, Array]:
        """Compute g(y) and the row sums of g'(y). This is the hot path, so it may overwrite `y`."""

    @abstractmethod
    def compute_score_derivative(self, y: Array) -> Array:
        """Compute g'(y)."""

    def compute_sum_and_score(self, y: Array) -> tuple[Array, Array]:
        """Compute the row sums of G(y), and g(y). This may overwrite `y`."""
        return self.evaluate(y).sum(1), self.compute_score(y)[0]

    @cached_property
    def gaussian_mean(self) -> float:
        """E{G(ν)} for a standard normal ν."""
        return float(self.evaluate(_NORMAL_NODES) @ _NORMAL_WEIGHTS)

    @cached_property
    def gaussian_std(self) -> float:
        """The standard deviation of G(ν) after regression on ν², whose mean is fixed by whitening."""
        deviation = self.evaluate(_NORMAL_NODES) - self.gaussian_mean
        variance = deviation**2 @ _NORMAL_WEIGHTS
        covariance = deviation * (_NORMAL_NODES**2 - 1) @ _NORMAL_WEIGHTS
        return float(np.sqrt(variance - covariance**2 / 2))


@dataclass
class LogCoshContrast(Contrast):
    """G(y) = log cosh(a y) / a, from log cosh u = |u| - log(1 + tanh |u|), which cannot overflow."""

    alpha: float = 1.0

    def evaluate(self, y: Array) -> Array:
        magnitude = np.abs(self.alpha * y)
        value: Array = (magnitude - np.log(1 + compute_tanh(magnitude))) / self.alpha
        return value

    def compute_score(self, y: Array) -> tuple[Array, Array]:
        g = compute_tanh(y, self.alpha, out=y)
        return g, self.alpha * (g.shape[1] - np.vecdot(g, g))

    def compute_score_derivative(self, y: Array) -> Array:
        return np.asarray(self.alpha * (1 - compute_tanh(y, self.alpha) ** 2))

    def compute_sum_and_score(self, y: Array) -> tuple[Array, Array]:
        buffer = np.abs(y)
        magnitude_sums = buffer.sum(1)
        g = compute_tanh(y, self.alpha, out=y)
        np.abs(g, out=buffer)
        buffer += 1
        return magnitude_sums - np.log(buffer, out=buffer).sum(1) / self.alpha, g


class ExpContrast(Contrast):
    """G(y) = -exp(-y²/2)."""

    def evaluate(self, y: Array) -> Array:
        return np.asarray(-np.exp(-(y**2) / 2))

    def compute_score(self, y: Array) -> tuple[Array, Array]:
        gaussian = np.exp(-0.5 * y * y)
        g = y * gaussian
        return g, sum_rows(gaussian) - np.vecdot(g, y)

    def compute_score_derivative(self, y: Array) -> Array:
        derivative: Array = (1 - y**2) * np.exp(-(y**2) / 2)
        return derivative


class KurtosisContrast(Contrast):
    """G(y) = y⁴/4."""

    def evaluate(self, y: Array) -> Array:
        return np.asarray(np.square(y * y) / 4)

    def compute_score(self, y: Array) -> tuple[Array, Array]:
        derivative_sums = 3 * np.vecdot(y, y)
        return np.multiply(y, y * y, out=y), derivative_sums

    def compute_score_derivative(self, y: Array) -> Array:
        return np.asarray(3 * y * y)


def create_contrast(name: str, alpha: float = 1.0) -> Contrast:
    """Create the contrast for a value of the `contrast` option. Only logcosh uses `alpha`."""
    return {"logcosh": LogCoshContrast(alpha), "exp": ExpContrast(), "kurtosis": KurtosisContrast()}[name]
