"""The array type, and the row and matrix operations that many algorithms share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def normalize_rows(matrix: Array) -> Array:
    """Scale each row of a 2-D array to unit Euclidean norm."""
    normalized: Array = matrix / np.sqrt(np.vecdot(matrix, matrix))[:, None]
    return normalized


def standardize_rows(rows: Array) -> Array:
    """Scale each row of a 2-D array to zero mean and unit variance. A constant row becomes zero."""
    centered: Array = rows - rows.mean(1, keepdims=True)
    centered /= np.sqrt(np.vecdot(centered, centered) / rows.shape[1] + 1e-30)[:, None]
    return centered


def split_segments(rows: Array, segment_length: int) -> Array:
    """Reshape rows to (row_count, segment_count, segment_length), dropping any remaining samples."""
    segment_count = rows.shape[1] // segment_length
    return rows[:, : segment_count * segment_length].reshape(len(rows), segment_count, segment_length)


def replace_nonfinite(block: Array) -> Array:
    """Replace NaN and infinities with zero. If there are none, return `block` without a copy."""
    is_finite = np.isfinite(block)
    return block if is_finite.all() else np.where(is_finite, block, 0)


def orthogonalize_symmetric(matrix: Array) -> Array:
    """Compute (W Wᵀ)^-1/2 W, the nearest matrix with orthonormal rows. By SVD, so W may be singular."""
    u, _, v_transposed = np.linalg.svd(matrix, full_matrices=False)
    orthogonal: Array = u @ v_transposed
    return orthogonal


def symmetrize_matrix(matrix: Array) -> Array:
    """Compute (M + Mᵀ) / 2 for matrices of shape (..., size, size)."""
    symmetric: Array = (matrix + matrix.mT) / 2
    return symmetric


def zero_diagonal(matrix: Array) -> Array:
    """Return a copy of matrices of shape (..., size, size) with zeros on their diagonals."""
    return np.where(np.eye(matrix.shape[-1], dtype=bool), 0, matrix)


def compute_cayley_transform(skew: Array) -> Array:
    """Compute (I - S/2)⁻¹ (I + S/2) for a skew-symmetric S: a rotation equal to exp(S) to second order."""
    identity = np.eye(len(skew))
    return np.linalg.solve(identity - skew / 2, identity + skew / 2)


def compute_cosine_distance(current: Array, previous: Array) -> float:
    """Compute the largest 1 - |cos θ| between corresponding unit-norm rows, which ignores their signs."""
    return float(np.abs(1 - np.abs(np.vecdot(current, previous))).max())


def to_decibels(power_ratio: Array) -> Array:
    """Convert to dB, clipped to ±120 dB so that a ratio of zero or infinity gives a finite level."""
    level_db: Array = 10 * np.log10(np.clip(power_ratio, 1e-12, 1e12))
    return level_db
