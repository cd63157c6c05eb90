"""Picard: the extended Infomax likelihood of y = W z, maximised by preconditioned L-BFGS.

    ψ_i(y) = y + k_i tanh y    the score function, with k_i = ±1
    G = E{ψ(y) yᵀ} - I         the relative gradient
    h_ij = E{ψ_i'(y_i) y_j²}   the Hessian approximation H, which preconditions L-BFGS
    W ← (I + E) W              where E approximates -H⁻¹ G

The orthogonal variant, Picard-O, keeps the outputs uncorrelated and has the fixed points of FastICA.

References
----------
P. Ablin, J.-F. Cardoso and A. Gramfort, "Faster independent component analysis by preconditioning with
Hessian approximations", IEEE Transactions on Signal Processing 66(15), 2018.
"""

from collections.abc import Iterator

import numpy as np

from icasep.dsp.arrays import Array, symmetrize_matrix
from icasep.dsp.signal import Signal
from icasep.ica.data import PreprocessedData
from icasep.ica.methods import fastica
from icasep.ica.methods.infomax import ExtendedInfomaxLoss
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.optimize.lbfgs import iterate_lbfgs
from icasep.ica.optimize.loss import MIN_CURVATURE, LossDerivatives, RotationLoss
from icasep.ica.result import MethodResult


def solve(data: PreprocessedData, runner: IterationRunner, *, constraint: str) -> MethodResult:
    """Separate sub- and super-Gaussian sources, from a FastICA warm start.

    Parameters
    ----------
    data : PreprocessedData
    runner : IterationRunner
    constraint : {"free", "orthogonal"}

    Returns
    -------
    MethodResult
        With W of shape (dimension_count, dimension_count).
    """
    loss_class = OrthogonalInfomaxLoss if constraint == "orthogonal" else ExtendedInfomaxLoss

    def iterate_picard(signal: Signal, unmixing: Array) -> Iterator[Iterate[Array]]:
        return iterate_lbfgs(loss_class(signal, unmixing), unmixing)

    whitened = runner.cache.load(data.whitened)
    unmixing = fastica.compute_warm_start(whitened, runner)
    unmixing, status = runner.run_coarse_to_fine(
        iterate_picard, whitened, unmixing, is_near_optimum=True, stage="picard"
    )
    return MethodResult(unmixing, status)


class OrthogonalInfomaxLoss(RotationLoss, ExtendedInfomaxLoss):
    """The extended Infomax loss restricted to rotations, whose gradient is the skew-symmetric part of G."""

    def evaluate(self, unmixing: Array, hessian: Array | None = None) -> LossDerivatives:
        loss, gradient, h = super().evaluate(unmixing, hessian)
        if hessian is None:
            # The curvature along a pair's rotation is the mean of h_ij - E{ψ_i(y_i) y_i} and its transpose.
            curvature = symmetrize_matrix(h - np.diag(gradient)[:, None] - 1)
            hessian = np.maximum(np.abs(curvature), MIN_CURVATURE)
        return LossDerivatives(loss, (gradient - gradient.T) / 2, hessian)
