"""The equations of the local Gaussian model, for a block of time-frequency bins along the last axis.

columns : ndarray of shape (dimension_count, source_count + diffuse_count)
    The source directions a_j, followed by the columns of the diffuse factor.
variances : ndarray of shape (source_count, block_size)
    v_j.
reverb : ndarray of shape (diffuse_count, block_size)
    The variances of the diffuse columns, as fixed fractions of each bin's power.
observations : ndarray of shape (dimension_count, block_size)
    x.
"""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power

# As a fraction of the bin's power. It keeps C invertible in float32.
VARIANCE_FLOOR = 1e-4
EPSILON = np.float32(1e-18)


def fit_to_covariances(
    iteration_count: int, columns: Array, variances: Array, reverb: Array, covariances: Array
) -> Array:
    """Iterate v_j ← v_j · a_jᵀC⁻¹RC⁻¹a_j / a_jᵀC⁻¹a_j for the empirical covariances R."""
    a, v = columns[:, : len(variances)], variances
    power = np.trace(covariances) + EPSILON
    r = covariances / power
    for _ in range(iteration_count):
        v, precision = compute_precision(columns, v, reverb)
        sandwich = np.einsum("ijt,jkt->ikt", np.einsum("ijt,jkt->ikt", precision, r), precision)
        v = (
            v
            * np.maximum(_evaluate_quadratic_forms(a, sandwich), 0)
            / _evaluate_quadratic_forms(a, precision)
        )
    fitted: Array = v * power
    return fitted


def fit_to_observations(
    iteration_count: int, columns: Array, variances: Array, reverb: Array, observations: Array
) -> Array:
    """Iterate the update of `fit_to_covariances` with R = x xᴴ."""
    a, v = columns[:, : len(variances)], variances
    for _ in range(iteration_count):
        v, precision = compute_precision(columns, v, reverb)
        v = (
            v
            * compute_power(_apply_matched_filter(a, precision, observations))
            / _evaluate_quadratic_forms(a, precision)
        )
    return v


def compute_wiener_estimate(columns: Array, variances: Array, reverb: Array, observations: Array) -> Array:
    """s_j = v_j a_jᵀC⁻¹x."""
    v, precision = compute_precision(columns, variances, reverb)
    estimate: Array = v * _apply_matched_filter(columns[:, : len(v)], precision, observations)
    return estimate


def compute_posterior_variances(
    columns: Array, variances: Array, reverb: Array, _observations: Array
) -> Array:
    """v_j (1 - v_j a_jᵀC⁻¹a_j), the expected squared error of the Wiener estimate."""
    v, precision = compute_precision(columns, variances, reverb)
    errors: Array = variances * np.maximum(
        1 - v * _evaluate_quadratic_forms(columns[:, : len(v)], precision), 0
    )
    return errors


def compute_precision(columns: Array, variances: Array, reverb: Array) -> tuple[Array, Array]:
    """Normalise v to sum to about 1, and invert its C by Gauss-Jordan elimination in all bins at once.

    Returns
    -------
    variances : ndarray of shape (source_count, block_size)
    precision : ndarray of shape (dimension_count, dimension_count, block_size)
    """
    dimension_count = len(columns)
    variances = variances / (variances.sum(0) + EPSILON) + np.float32(VARIANCE_FLOOR)
    matrix = _compute_outer_products(columns).T @ np.vstack([variances, reverb])
    matrix = matrix.reshape(dimension_count, dimension_count, -1)
    for pivot in range(dimension_count):
        reciprocal = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1
        matrix[pivot] *= reciprocal
        for row in range(dimension_count):
            if row != pivot:
                factor = matrix[row, pivot].copy()
                matrix[row, pivot] = 0
                matrix[row] -= factor * matrix[pivot]
    return variances, matrix


def _apply_matched_filter(a: Array, precision: Array, x: Array) -> Array:
    """a_jᵀC⁻¹x. The real matrix a is applied to the real and imaginary parts in one product."""
    solved = np.ascontiguousarray((precision * x).sum(1))
    filtered: Array = (a.T @ solved.view(np.float32)).view(np.complex64)
    return filtered


def _compute_outer_products(a: Array) -> Array:
    """a_j a_jᵀ, flattened to one row per column of a."""
    products: Array = (a[:, None] * a).reshape(-1, a.shape[1]).T
    return products


def _evaluate_quadratic_forms(a: Array, matrices: Array) -> Array:
    """a_jᵀ M a_j for each source and bin."""
    forms: Array = _compute_outer_products(a) @ matrices.reshape(len(a) ** 2, -1)
    return forms
