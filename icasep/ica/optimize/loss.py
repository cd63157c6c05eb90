"""The interface of a loss over W that is minimised by relative steps W ← (I + E) W."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, compute_cayley_transform

# The floor on the eigenvalues of a pair's Hessian, which bounds the step between two near-Gaussian sources.
MIN_CURVATURE = 1e-2


class LossDerivatives(NamedTuple):
    """A loss and its derivatives by the relative step E, each of shape (source_count, source_count)."""

    loss: float
    gradient: Array
    """∂loss/∂E. For a likelihood, E{ψ(y) yᵀ} - I."""
    hessian: Array
    """h_ij = ∂²loss/∂E_ij². For a likelihood, E{ψ'(y_i) y_j²}, plus one on the diagonal."""


class Loss(ABC):
    """A loss over invertible matrices W of shape (source_count, source_count)."""

    @abstractmethod
    def evaluate(self, unmixing: Array, hessian: Array | None = None) -> LossDerivatives:
        """Compute the loss and its derivatives. A `hessian` from a nearby W may be returned unchanged."""

    def update_model(self, unmixing: Array, change: float) -> bool:
        """Refit any model parameters after a step, and return whether that changed the loss function."""
        return False

    def apply_step(self, unmixing: Array, step: Array) -> Array:
        updated: Array = unmixing + step @ unmixing
        return updated

    def solve_newton_system(self, hessian: Array, gradient: Array) -> Array:
        """Compute H⁻¹ G, where H has a block [[h_ij, 1], [1, h_ji]] for each pair of outputs.

        That is the exact Hessian of a likelihood if the outputs are independent.
        """
        h = np.maximum(hessian, MIN_CURVATURE)
        min_eigenvalue = (h * h.T - 1) / ((h + h.T) / 2 + np.sqrt((h - h.T) ** 2 / 4 + 1))
        h = h + np.maximum(MIN_CURVATURE - min_eigenvalue, 0)
        solution: Array = (h.T * gradient - gradient.T) / (h * h.T - 1)
        np.fill_diagonal(solution, np.diag(gradient) / np.maximum(np.diag(hessian), 1))
        return solution


class RotationLoss(Loss):
    """A loss over orthogonal W. Its gradient is skew-symmetric, and its `hessian` symmetric and positive."""

    def apply_step(self, unmixing: Array, step: Array) -> Array:
        rotated: Array = compute_cayley_transform(step) @ unmixing
        return rotated

    def solve_newton_system(self, hessian: Array, gradient: Array) -> Array:
        solution: Array = gradient / hessian
        return solution
