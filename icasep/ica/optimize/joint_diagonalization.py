"""Orthogonal joint diagonalisation of symmetric matrices, as in SOBI, NSS and JADE.

References
----------
J.-F. Cardoso and A. Souloumiac, "Jacobi angles for simultaneous diagonalization", SIAM Journal on Matrix
Analysis and Applications 17(1), 1996.
"""

from dataclasses import dataclass

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.optimize.iteration import IterationRunner, OptimizeResult
from icasep.ica.optimize.lbfgs import iterate_lbfgs
from icasep.ica.optimize.loss import LossDerivatives, RotationLoss


def diagonalize_jointly(matrices: Array, runner: IterationRunner, sample_count: int) -> OptimizeResult[Array]:
    """Find the rotation W that makes every W M Wᵀ as nearly diagonal as possible.

    Parameters
    ----------
    matrices : ndarray of shape (matrix_count, size, size)
        Symmetric. They are scaled to a total squared norm of `size`, so the objective is relative.
    runner : IterationRunner
    sample_count : int
        The number of samples behind the matrices, for the history.

    Returns
    -------
    OptimizeResult
        Its state is W, of shape (size, size).
    """
    matrices = matrices * np.sqrt(matrices.shape[1] / max(np.sum(matrices**2), 1e-300))
    # Exactly diagonalisable matrices share their eigenvectors with the sum of their squares.
    initial_unmixing = np.linalg.eigh((matrices @ matrices).sum(0))[1].T
    iterates = iterate_lbfgs(OffDiagonalLoss(matrices), initial_unmixing)
    return runner.run(iterates, initial_unmixing, sample_count)


@dataclass
class OffDiagonalLoss(RotationLoss):
    """The sum of the squared off-diagonal entries of every W M Wᵀ.

    The Hessian is chosen so that the Newton step is each pair's Jacobi angle. A step for all pairs costs
    two matrix products, where a Jacobi sweep costs one rotation per pair.
    """

    matrices: Array

    def evaluate(self, unmixing: Array, hessian: Array | None = None) -> LossDerivatives:
        w = unmixing
        rotated = w @ (self.matrices.reshape(-1, len(w)) @ w.T).reshape(self.matrices.shape)
        diagonals = np.einsum("lii->li", rotated)
        squares = np.einsum("lij,lij->ij", rotated, rotated)
        # With a = M_ii - M_jj and b = 2 M_ij, a rotation by θ changes a to a cos 2θ + b sin 2θ.
        weighted = np.einsum("li,lij->ij", diagonals, rotated)
        sum_ab = 2 * (weighted - weighted.T)
        sum_aa_minus_bb = _compute_squared_distances(diagonals.T @ diagonals) - 4 * squares
        theta = np.arctan2(2 * sum_ab, sum_aa_minus_bb) / 4
        curvature = 2 * np.hypot(2 * sum_ab, sum_aa_minus_bb) * np.sinc(4 * theta / np.pi)
        return LossDerivatives(squares.sum() - np.trace(squares), -sum_ab, np.maximum(curvature, 1e-12))


def compute_min_diagonal_distance(matrices: Array, unmixing: Array) -> float:
    """Compute the smallest RMS difference, over the matrices, between two diagonal entries of W M Wᵀ.

    Two sources are identifiable only if their difference exceeds the sampling error.
    """
    diagonals = np.einsum("ij,lij->il", unmixing, unmixing @ matrices)
    squared_distances = _compute_squared_distances(diagonals @ diagonals.T / len(matrices))
    np.fill_diagonal(squared_distances, np.inf)
    return float(np.sqrt(max(squared_distances.min(), 0)))


def _compute_squared_distances(gram: Array) -> Array:
    """Compute ‖x_i - x_j‖² for all pairs of vectors from their Gram matrix."""
    distances: Array = np.diag(gram) + np.diag(gram)[:, None] - 2 * gram
    return distances
