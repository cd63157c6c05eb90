"""Gradient ascent on the non-Gaussianity of each output y = wᵀz.

    γ = E{G(wᵀz)} - E{G(ν)}     for a standard normal ν
    Δw ∝ sign(γ) E{z g(wᵀz)}    for each row w of W, which is then orthonormalised

For G(y) = y⁴/4, γ is a quarter of the kurtosis, so this is gradient ascent on |kurtosis|.

References
----------
A. Hyvärinen, J. Karhunen and E. Oja, "Independent Component Analysis", Wiley, 2001.
"""

from collections.abc import Iterator

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean, compute_inner_products
from icasep.dsp.signal import Signal
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.barzilai_borwein import iterate_gradient_ascent
from icasep.ica.optimize.contrasts import Contrast, create_contrast
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.optimize.orthogonalization import OrthogonalityConstraint
from icasep.ica.optimize.projection_pursuit import draw_initial_unmixing, run_projection_pursuit
from icasep.ica.result import MethodResult


def solve(
    data: PreprocessedData,
    runner: IterationRunner,
    *,
    contrast: str,
    orthogonalization: str,
    units: int | None,
    alpha: float = 1.0,
) -> MethodResult:
    """Separate non-Gaussian sources by gradient ascent. Options and shapes are as in `fastica.solve`."""
    unmixing = draw_initial_unmixing(runner, data.dimension_count, units)
    whitened = runner.cache.load(data.whitened)
    unmixing, status = run_projection_pursuit(
        iterate_gradient_rule, create_contrast(contrast, alpha), whitened, unmixing, runner, orthogonalization
    )
    return MethodResult(unmixing, status)


def compute_gradient(contrast: Contrast, whitened: Signal, unmixing: Array) -> tuple[Array, Array]:
    """Compute γ and the gradient of |γ| for each row w of `unmixing`.

    Parameters
    ----------
    contrast : Contrast
    whitened : Signal of shape (dimension_count, sample_count)
    unmixing : ndarray of shape (source_count, dimension_count)

    Returns
    -------
    gamma : ndarray of shape (source_count,)
        E{G(wᵀz)} - E{G(ν)}.
    gradient : ndarray of shape (source_count, dimension_count)
        sign(γ) E{z g(wᵀz)}.
    """
    w = unmixing.astype(np.float32)

    def sum_block(z: Array) -> list[Array]:
        sum_contrast, g = contrast.compute_sum_and_score(w @ z)
        return [sum_contrast, compute_inner_products(g, z)]

    mean_contrast, mean_zg = compute_block_mean(whitened, sum_block)
    gamma = mean_contrast - contrast.gaussian_mean
    return gamma, np.sign(gamma)[:, None] * mean_zg


def iterate_gradient_rule(
    contrast: Contrast, constraint: OrthogonalityConstraint, whitened: Signal, unmixing: Array
) -> Iterator[Iterate[Array]]:
    """Ascend Σ |γ| within the constraint set, with Barzilai-Borwein step sizes."""

    def evaluate_objective(w: Array) -> tuple[float, Array]:
        gamma, gradient = compute_gradient(contrast, whitened, w)
        objective = np.abs(gamma).sum()
        # The gradient is relative to a large objective, so that one tolerance suits every kurtosis.
        return objective, constraint.project_to_tangent(w, gradient) / max(objective, 1)

    def apply_step(w: Array, step: Array) -> Array:
        return constraint.enforce(w + step)

    def compute_initial_step_size(objective: float) -> float:
        # The inverse curvature: near a source |γ| falls as cos⁴ of the angle, so its curvature is 4 |γ|.
        return max(objective, 1) * len(unmixing) / (4 * objective + 1e-30)

    return iterate_gradient_ascent(evaluate_objective, apply_step, unmixing, compute_initial_step_size)
