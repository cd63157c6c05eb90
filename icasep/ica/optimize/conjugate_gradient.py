"""The preconditioned conjugate gradient method, for a matrix that is known only through its products."""

from collections.abc import Callable

import numpy as np

from icasep.dsp.arrays import Array

MAX_ITER = 100
# Of the squared preconditioned residual, relative to its initial value.
RELATIVE_TOL = 1e-8


def solve_conjugate_gradient(
    multiply: Callable[[Array], Array], target: Array, preconditioner: Array
) -> Array:
    """Solve A x = b for a symmetric positive definite A.

    Parameters
    ----------
    multiply : callable
        Returns A x.
    target : ndarray of shape (size,)
        b.
    preconditioner : ndarray of shape (size,)
        The diagonal of an approximate inverse of A. Where it is zero, x is held at zero.
    """
    x, residual, direction = np.zeros_like(target), target, preconditioner * target
    rho = initial_rho = residual @ direction
    for _ in range(MAX_ITER):
        if rho <= RELATIVE_TOL * initial_rho:
            break
        product = multiply(direction)
        alpha = rho / (direction @ product)
        x = x + alpha * direction
        residual = residual - alpha * product
        previous_rho, rho = rho, residual @ (preconditioner * residual)
        direction = preconditioner * residual + rho / previous_rho * direction
    return x
