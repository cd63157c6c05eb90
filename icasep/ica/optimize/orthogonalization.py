"""The orthonormality constraint that keeps unmixing vectors from converging to the same source."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from icasep.dsp.arrays import Array, orthogonalize_symmetric, symmetrize_matrix

ORTHOGONALIZATION_MAX_ITER = 200
ORTHOGONALIZATION_TOL = 1e-13


@dataclass(frozen=True)
class OrthogonalityConstraint:
    """The rows of W are orthonormal, and orthogonal to the vectors that deflation has already extracted.

    Attributes
    ----------
    extracted : ndarray of shape (extracted_count, dimension_count)
        Orthonormal rows. There are none under symmetric orthogonalisation.
    orthonormalize : callable
        By default W ← (W Wᵀ)^-1/2 W.
    """

    extracted: Array
    orthonormalize: Callable[[Array], Array] = orthogonalize_symmetric

    def enforce(self, unmixing: Array) -> Array:
        """Map a matrix of shape (source_count, dimension_count) onto the constraint set."""
        return self.orthonormalize(self._deflate_rows(unmixing))

    def project_to_tangent(self, unmixing: Array, direction: Array) -> Array:
        """Project `direction` onto the tangent space of the constraint set at `unmixing`."""
        return self._deflate_rows(direction - symmetrize_matrix(direction @ unmixing.T) @ unmixing)

    def _deflate_rows(self, rows: Array) -> Array:
        """Apply Gram-Schmidt: w ← w - Σ_j (wᵀw_j) w_j over the extracted vectors w_j."""
        return rows - rows @ self.extracted.T @ self.extracted if len(self.extracted) else rows


def orthogonalize_iteratively(unmixing: Array) -> Array:
    """Compute (W Wᵀ)^-1/2 W by repeating W ← 3/2 W - 1/2 W Wᵀ W, from a norm of at most one."""
    w = unmixing / float(np.abs(unmixing @ unmixing.T).sum(1).max()) ** 0.5
    for _ in range(ORTHOGONALIZATION_MAX_ITER):
        gram = w @ w.T
        if np.abs(gram - np.eye(len(w))).max() < ORTHOGONALIZATION_TOL:
            return np.asarray(w)
        w = 1.5 * w - 0.5 * gram @ w
    raise np.linalg.LinAlgError("The unmixing vectors are linearly dependent.")
