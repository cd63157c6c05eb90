"""Moments of the nonlinear part of each output's score function, which Gaussian noise does not bias.

By Stein's lemma, Gaussian components of z add nothing to E{z g(y)} - E{g'(y)} w, for y = wᵀz and any g.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean
from icasep.dsp.signal import Signal

GRAM_RIDGE = 1e-5


class GaussianNullLevel(NamedTuple):
    """The χ² that a Gaussian output can reach by sampling, even in a direction chosen to maximise it."""

    base: float = 20
    per_dimension: float = 3


NULL_LEVEL = GaussianNullLevel()


def estimate_stein_moments(whitened: Signal, unmixing: Array) -> tuple[Array, Array]:
    """Fit g, the score function of each output less its linear part, and compute its moments.

    Both results shrink to zero for an output that is not significantly non-Gaussian.

    Parameters
    ----------
    whitened : Signal of shape (dimension_count, sample_count)
    unmixing : ndarray of shape (source_count, dimension_count)

    Returns
    -------
    mean_zg : ndarray of shape (dimension_count, source_count)
        E{z g(y)}.
    gamma : ndarray of shape (source_count,)
        E{g'(y)} = E{g(y)²}: the Fisher information in excess of a Gaussian's.
    """
    w, sample_count = unmixing.astype(np.float32), whitened.sample_count

    def sum_block(z: Array) -> list[Array]:
        f, f_prime = _evaluate_basis(w @ z)
        return [f @ f.mT, f_prime @ f_prime.mT, f @ z.T]

    gram, derivative_gram, mean_fz = compute_block_mean(whitened, sum_block)
    # The rows of `residuals` are the nonlinear basis functions, less their regression on 1 and y.
    identity = np.broadcast_to(np.eye(gram.shape[1] - 2), gram[:, 2:, 2:].shape)
    residuals = np.concatenate([-np.linalg.solve(gram[:, :2, :2], gram[:, :2, 2:]).mT, identity], axis=2)
    mean_derivatives = residuals @ derivative_gram[:, :, [1]]
    gram = residuals @ gram @ residuals.mT + GRAM_RIDGE * identity

    # N times the covariance that the mean derivatives would have if y were Gaussian.
    null_covariance = gram + residuals @ derivative_gram @ residuals.mT
    chi_squared = sample_count * (mean_derivatives * np.linalg.solve(null_covariance, mean_derivatives)).sum(
        (1, 2)
    )
    null_level = NULL_LEVEL.base + NULL_LEVEL.per_dimension * whitened.channel_count
    shrinkage = np.maximum(1 - null_level / (chi_squared + 1e-9), 0)
    weights = np.linalg.solve(gram + NULL_LEVEL.base / sample_count * null_covariance, mean_derivatives)
    weights = weights * shrinkage[:, None, None]
    return (weights.mT @ residuals @ mean_fz)[:, 0].T, (weights * mean_derivatives).sum((1, 2))


def _evaluate_basis(y: Array) -> tuple[Array, Array]:
    """Compute the basis functions, 1 and y first, and their derivatives along a new second axis."""
    one, wide_tanh, narrow_tanh = np.ones_like(y), np.tanh(y), np.tanh(4 * y)
    gaussian, hyperbola = np.exp(-y * y / 2), np.sqrt(1 + y * y)
    functions, derivatives = zip(
        (one, 0 * y),
        (y, one),
        (wide_tanh, 1 - wide_tanh**2),
        (narrow_tanh, 4 - 4 * narrow_tanh**2),
        (gaussian, -y * gaussian),
        (y * gaussian, (1 - y * y) * gaussian),
        (hyperbola, y / hyperbola),
        strict=True,
    )
    return np.stack(functions, 1), np.stack(derivatives, 1)
