"""Truncated PCA by randomised subspace iteration.

The covariance matrix is never formed, so time and memory are linear in the size of the recording.

References
----------
Halko et al., "Finding structure with randomness: Stochastic algorithms for constructing approximate matrix
decompositions", arXiv:0909.4061, 2009.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import BLOCK_VALUES, compute_block_mean
from icasep.dsp.signal import Signal, subtract_offset

# Extra components speed up the convergence of the requested ones, and show the verdict what was discarded.
OVERSAMPLING_COUNT = 16
MAX_ITERATIONS = 12
EIGENVALUE_RELATIVE_TOLERANCE = 1e-4
# For shorter blocks, the cost of accumulating their results would dominate.
MIN_BLOCK_SAMPLES = 64


def count_components_for_variance(target_fraction: float, variance_fractions: Array) -> int:
    """Count the leading `variance_fractions` that sum to `target_fraction`, or all if they fall short."""
    count = int(np.searchsorted(variance_fractions.cumsum(), target_fraction)) + 1
    return min(count, len(variance_fractions))


@dataclass(frozen=True)
class ImplicitCovariance:
    """A covariance matrix that supports only `np.diag` and `@`. Each product is one pass over `signal`."""

    signal: Signal
    mean: Array
    variance: Array
    """The diagonal, of shape (channel_count,)."""
    n_components: float
    """The number of principal components required or, if below 1, their fraction of the variance."""

    __array_ufunc__ = None  # Makes NumPy defer `array @ self` to `__rmatmul__`.

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> Any:
        return self.variance if function is np.diag else NotImplemented

    def __matmul__(self, columns: Array) -> Array:
        def compute_sums(block: Array) -> list[Array]:
            centered = subtract_offset(block, self.mean)
            return [centered @ (centered.T @ columns)]

        block_length = max(BLOCK_VALUES // self.signal.channel_count, MIN_BLOCK_SAMPLES)
        (product,) = compute_block_mean(self.signal, compute_sums, block_length=block_length)
        masked: Array = product * (self.variance > 0)[:, None]
        return masked

    def __rmatmul__(self, rows: Array) -> Array:
        return (self @ rows.T).T

    @cached_property
    def principal_components(self) -> tuple[Array, Array]:
        """The leading eigenvalues, in descending order, and eigenvectors, of shape (channel_count, count).

        `count` covers `n_components`, and includes up to `OVERSAMPLING_COUNT` more.
        """
        component_count = int(self.n_components) or OVERSAMPLING_COUNT
        while True:
            eigenvalues, eigenvectors = self._iterate_subspace(component_count)
            has_enough_variance = (
                eigenvalues[:component_count].sum() >= self.n_components * self.variance.sum()
            )
            if self.n_components >= 1 or has_enough_variance or len(eigenvalues) <= component_count:
                return eigenvalues, eigenvectors
            component_count *= 2

    def _iterate_subspace(self, component_count: int) -> tuple[Array, Array]:
        """Compute Ritz values and vectors. Their components are uncorrelated even without convergence."""
        is_active = self.variance > 0
        size = min(component_count + OVERSAMPLING_COUNT, int(is_active.sum()), self.signal.sample_count - 1)
        product = np.random.default_rng(0).standard_normal((len(is_active), size))
        previous_eigenvalues = np.zeros(size)
        for _ in range(MAX_ITERATIONS):
            basis = np.zeros_like(product)
            basis[is_active] = np.linalg.qr(product[is_active])[0]
            product = self @ basis
            eigenvalues, rotation = np.linalg.eigh(basis.T @ product)
            eigenvalues, rotation = eigenvalues[::-1], rotation[:, ::-1]
            tolerance = EIGENVALUE_RELATIVE_TOLERANCE * eigenvalues + 1e-13 * eigenvalues[0]
            if (np.abs(eigenvalues - previous_eigenvalues) <= tolerance)[:component_count].all():
                break
            previous_eigenvalues = eigenvalues
        return eigenvalues, basis @ rotation
