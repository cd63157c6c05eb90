"""Extended Infomax: natural-gradient ascent on the likelihood of sub- and super-Gaussian sources y = W z.

    -log p_i(y) = y²/2 + k_i log cosh y + constant
    ΔW ∝ [I - K E{tanh(y) yᵀ} - E{y yᵀ}] W
    k_i = sign(E{sech² y_i} E{y_i²} - E{y_i tanh y_i})

K is the diagonal matrix of the k_i: 1 for a super-Gaussian source, and -1 for a sub-Gaussian one.

References
----------
T.-W. Lee, M. Girolami and T. J. Sejnowski, "Independent component analysis using an extended infomax
algorithm for mixed subgaussian and supergaussian sources", Neural Computation 11(2), 1999. It extends Bell
and Sejnowski's Infomax (1995).
"""

from collections.abc import Iterator

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean, compute_inner_products, sum_rows
from icasep.dsp.signal import Signal
from icasep.ica.data import PreprocessedData
from icasep.ica.methods import fastica
from icasep.ica.optimize.barzilai_borwein import iterate_gradient_ascent
from icasep.ica.optimize.contrasts import compute_tanh
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.optimize.loss import Loss, LossDerivatives
from icasep.ica.result import MethodResult

# The k of a near-Gaussian source could otherwise alternate indefinitely.
MAX_SIGN_CHANGES = 8
# Factors in [1, 2] that are multiplied before one logarithm is taken.
FACTORS_PER_LOGARITHM = 32


def solve(data: PreprocessedData, runner: IterationRunner) -> MethodResult:
    """Maximise the likelihood from a FastICA warm start. W has shape (dimension_count, dimension_count)."""
    whitened = runner.cache.load(data.whitened)
    unmixing = fastica.compute_warm_start(whitened, runner)
    unmixing, status = runner.run_coarse_to_fine(
        _iterate_infomax, whitened, unmixing, is_near_optimum=True, stage="infomax"
    )
    return MethodResult(unmixing, status)


def _iterate_infomax(whitened: Signal, unmixing: Array) -> Iterator[Iterate[Array]]:
    """Ascend the log-likelihood, which equals Infomax's output entropy, and restart whenever K changes."""
    loss = ExtendedInfomaxLoss(whitened, unmixing)
    unused_hessian = np.zeros_like(unmixing)  # Passing one saves its computation.

    def evaluate_log_likelihood(w: Array) -> tuple[float, Array]:
        derivatives = loss.evaluate(w, unused_hessian)
        return -derivatives.loss, -derivatives.gradient

    while True:
        for iterate in iterate_gradient_ascent(evaluate_log_likelihood, loss.apply_step, unmixing):
            unmixing = iterate.state
            if loss.update_model(unmixing, iterate.change):
                break
            yield iterate


class ExtendedInfomaxLoss(Loss):
    """The negative log-likelihood Σ_i E{y_i²/2 + k_i log cosh y_i} - log |det W|.

    Parameters
    ----------
    whitened : Signal of shape (dimension_count, sample_count)
    unmixing : ndarray of shape (dimension_count, dimension_count)
        The W at which K is first estimated.
    """

    def __init__(self, whitened: Signal, unmixing: Array) -> None:
        self._whitened = whitened
        self._covariance = compute_block_mean(whitened, lambda z: [compute_inner_products(z, z)])[0]
        self._signs = np.ones(len(unmixing))
        self._sign_change_counts = np.zeros(len(unmixing))
        self.evaluate(unmixing)
        self.update_model(unmixing, np.inf)

    def evaluate(self, unmixing: Array, hessian: Array | None = None) -> LossDerivatives:
        mean_tanh_y, mean_tanh2, mean_tanh2_y2, mean_log_cosh = self._compute_moments(
            unmixing, include_hessian=hessian is None
        )
        mean_yy = unmixing @ self._covariance @ unmixing.T
        power, k, identity = np.diag(mean_yy), self._signs[:, None], np.eye(len(unmixing))

        loss = power.sum() / 2 + self._signs @ mean_log_cosh - np.linalg.slogdet(unmixing)[1]
        gradient = k * mean_tanh_y + mean_yy - identity
        if hessian is None:
            hessian = power + k * (power - mean_tanh2_y2) + identity
        self._sign_criterion = (1 - mean_tanh2) * power - np.diag(mean_tanh_y)
        return LossDerivatives(loss, gradient, hessian)

    def update_model(self, unmixing: Array, change: float) -> bool:
        """Give each k_i the sign that makes its source a stable optimum, judged at the last `evaluate`."""
        is_changing = (self._signs * self._sign_criterion < 0) & (self._sign_change_counts < MAX_SIGN_CHANGES)
        self._signs = np.where(is_changing, -self._signs, self._signs)
        self._sign_change_counts += is_changing
        return bool(is_changing.any())

    def _compute_moments(self, unmixing: Array, *, include_hessian: bool) -> list[Array]:
        """Compute E{tanh(y_i) y_j}, E{tanh² y_i}, E{tanh²(y_i) y_j²} if needed, and E{log cosh y_i}."""
        w = unmixing.astype(np.float32)

        def sum_block(z: Array) -> list[Array]:
            y = w @ z
            tanh = compute_tanh(y)
            tanh_y, tanh2 = compute_inner_products(tanh, y), np.vecdot(tanh, tanh)
            abs_y, abs_tanh = np.abs(y, out=y), np.abs(tanh, out=tanh)
            tanh2_y2 = compute_inner_products(abs_tanh * abs_tanh, abs_y * abs_y) if include_hessian else 0
            log_cosh = sum_rows(abs_y) - _sum_log1p(abs_tanh)  # log cosh y = |y| - log(1 + |tanh y|)
            return [tanh_y, tanh2, np.asarray(tanh2_y2), log_cosh]

        return compute_block_mean(self._whitened, sum_block)


def _sum_log1p(values: Array) -> Array:
    """Compute the row sums of log(1 + x) for x in [0, 1] as logarithms of products. Overwrites `values`."""
    values += 1
    end = values.shape[1] // FACTORS_PER_LOGARITHM * FACTORS_PER_LOGARITHM
    products = values[:, :end].reshape(len(values), FACTORS_PER_LOGARITHM, -1).prod(1)
    sums: Array = np.log(products).sum(1) + np.log(values[:, end:]).sum(1)
    return sums
