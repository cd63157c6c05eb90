"""The mutual information of y = W g(x), where each channel's curve g_c is increasing and piecewise linear.

    I = Σ_i H(y_i) - log |det W| - Σ_c E{log g_c'(x_c)} + constant

The parameters are one matrix [W | θ] of shape (channel_count, channel_count + piece_count), where θ holds
the logarithm of the slope of each linear piece.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.optimize.iteration import Iterate, StalledError
from icasep.ica.optimize.lbfgs import iterate_lbfgs
from icasep.ica.optimize.loss import Loss, LossDerivatives
from icasep.ica.source_models.kernel_entropy import KernelEntropyEstimator

# The weight of Σ (Δ²θ)² against the log-likelihood of all the samples.
ROUGHNESS_PENALTY = 30.0
HESSIAN_SAMPLES = 4096
HESSIAN_UPDATE_INTERVAL = 8
# Added to the Hessian: for W, for θ per unit of a piece's probability, and relative to the diagonal.
UNMIXING_RIDGE = 0.01
SLOPE_RIDGE = 0.1
RELATIVE_RIDGE = 1e-5
CONVERGENCE_WINDOW_LENGTH = 4


def compute_knot_values(knots: Array, log_slopes: Array) -> Array:
    """Compute g at `knots` of shape (channel_count, piece_count + 1), with g zero at the middle knot."""
    values = np.pad(np.cumsum(np.exp(log_slopes) * np.diff(knots), axis=1), ((0, 0), (1, 0)))
    centered: Array = values - values[:, [log_slopes.shape[1] // 2]]
    return centered


class MutualInformationLoss(Loss):
    """I plus a roughness penalty on θ. Steps are relative in W and additive in θ.

    In place of a pairwise Hessian, its derivatives carry the full inverse Hessian.

    Parameters
    ----------
    mixture : ndarray of shape (channel_count, sample_count)
    knots : ndarray of shape (channel_count, piece_count + 1)
    initial_parameters : ndarray of shape (channel_count, channel_count + piece_count)
        The [W | θ] at which the entropy estimators are fitted.
    bandwidths : sequence of float
        The candidate kernel bandwidths.
    """

    def __init__(
        self, mixture: Array, knots: Array, initial_parameters: Array, bandwidths: Sequence[float]
    ) -> None:
        self._knots = knots
        self._channel_count, self._sample_count = mixture.shape
        self._piece_count = knots.shape[1] - 1
        # The piece that holds each sample, and the sample's distance from that piece's lower knot.
        self._pieces = np.array(
            [np.searchsorted(edges[1:-1], row) for edges, row in zip(knots, mixture, strict=True)]
        )
        self._offsets = mixture - np.take_along_axis(knots, self._pieces, 1)
        counts = np.array([np.bincount(row, minlength=self._piece_count) for row in self._pieces])
        self._probabilities = counts / self._sample_count
        second_difference = np.diff(np.eye(self._piece_count), 2, axis=0)
        self._penalty = 2 * ROUGHNESS_PENALTY / self._sample_count * second_difference.T @ second_difference
        self._estimators = [
            KernelEntropyEstimator.fit(row, bandwidths) for row in self._compute_outputs(initial_parameters)
        ]
        self._iteration = 0
        self._inverse_hessian = np.zeros((initial_parameters.size, initial_parameters.size))

    def evaluate(self, parameters: Array, hessian: Array | None = None) -> LossDerivatives:
        w, theta = np.hsplit(parameters, [self._channel_count])
        y = self._compute_outputs(parameters)
        entropy, score = self._estimate_entropy(y)
        penalty_gradient = theta @ self._penalty
        loss = entropy - np.linalg.slogdet(w)[1] + np.vdot(penalty_gradient / 2 - self._probabilities, theta)

        w_gradient = score @ y.T / self._sample_count - np.eye(self._channel_count)
        entropy_gradient = self._backpropagate_curves(theta, w.T @ score / self._sample_count)
        theta_gradient = entropy_gradient - self._probabilities + penalty_gradient
        return LossDerivatives(float(loss), np.hstack([w_gradient, theta_gradient]), self._inverse_hessian)

    def update_model(self, parameters: Array, change: float) -> bool:
        if self._iteration % HESSIAN_UPDATE_INTERVAL == 0:
            # In place, so that the derivatives which the optimiser already holds are updated too.
            self._inverse_hessian[:] = self._estimate_inverse_hessian(parameters)
        self._iteration += 1
        return False

    def apply_step(self, parameters: Array, step: Array) -> Array:
        w, relative_step = parameters[:, : self._channel_count], step[:, : self._channel_count]
        updated: Array = parameters + step
        updated[:, : self._channel_count] = w + relative_step @ w
        return updated

    def solve_newton_system(self, inverse_hessian: Array, gradient: Array) -> Array:
        solution: Array = (inverse_hessian @ gradient.ravel()).reshape(gradient.shape)
        return solution

    def _compute_outputs(self, parameters: Array) -> Array:
        w, theta = np.hsplit(parameters, [self._channel_count])
        curves = zip(
            compute_knot_values(self._knots, theta), np.exp(theta), self._pieces, self._offsets, strict=True
        )
        g = np.array(
            [values[pieces] + slopes[pieces] * offsets for values, slopes, pieces, offsets in curves]
        )
        outputs: Array = w @ g
        return outputs

    def _estimate_entropy(self, outputs: Array) -> tuple[float, Array]:
        """Estimate Σ H(y_i), and the score of each output."""
        estimates = [
            estimator.estimate_entropy(row) for estimator, row in zip(self._estimators, outputs, strict=True)
        ]
        return sum(entropy for entropy, _ in estimates), np.array([score for _, score in estimates])

    def _backpropagate_curves(self, theta: Array, curve_gradients: Array) -> Array:
        """Convert a gradient by each g_c(x_c), whose sum over the samples is zero, to a gradient by θ."""
        gradient = np.empty_like(theta)
        for c, curve_gradient in enumerate(curve_gradients):
            # A piece's slope moves each of its samples by its offset, and all higher samples by its width.
            piece_sums = np.bincount(self._pieces[c], curve_gradient, self._piece_count)
            offset_sums = np.bincount(self._pieces[c], curve_gradient * self._offsets[c], self._piece_count)
            gradient[c] = np.exp(theta[c]) * (offset_sums - np.diff(self._knots[c]) * np.cumsum(piece_sums))
        return gradient

    def _estimate_inverse_hessian(self, parameters: Array) -> Array:
        """Invert the empirical Fisher information, which equals the Hessian at the true parameters."""
        gradients = self._compute_sample_gradients(parameters).reshape(parameters.size, -1)
        gradients -= gradients.mean(1, keepdims=True)
        n, row_length = parameters.shape
        ridge = np.zeros((n, row_length, n, row_length))
        for c in range(n):
            ridge[c, :n, c, :n] = UNMIXING_RIDGE * np.eye(n)
            ridge[c, n:, c, n:] = self._penalty + np.diag(SLOPE_RIDGE * self._probabilities[c])
        hessian = gradients @ gradients.T / gradients.shape[1] + ridge.reshape(parameters.size, -1)
        inverse: Array = np.linalg.inv(
            hessian + np.diag(RELATIVE_RIDGE * np.diag(hessian) + 1 / self._sample_count)
        )
        return inverse

    def _compute_sample_gradients(self, parameters: Array) -> Array:
        """Compute the gradient of single samples, along a new last axis, for about `HESSIAN_SAMPLES`."""
        w, theta = np.hsplit(parameters, [self._channel_count])
        subsample = slice(None, None, max(self._sample_count // HESSIAN_SAMPLES, 1))
        y = self._compute_outputs(parameters)
        score = self._estimate_entropy(y)[1][:, subsample]
        y = (y - y.mean(1, keepdims=True))[:, subsample]
        piece_indices = np.arange(self._piece_count)[:, None]
        gradients = np.empty((*parameters.shape, y.shape[1]), np.float32)
        for c, curve_gradient in enumerate(w.T @ score):
            is_above = self._pieces[c, subsample] > piece_indices
            is_inside = self._pieces[c, subsample] == piece_indices
            # ∂g_c/∂θ, from the length of each piece that lies below each sample.
            lengths = is_above * np.diff(self._knots[c])[:, None] + is_inside * self._offsets[c, subsample]
            jacobian = (lengths - lengths.mean(1, keepdims=True)) * np.exp(theta[c])[:, None]
            gradients[c] = np.vstack([score[c] * y, curve_gradient * jacobian - is_inside])
        return gradients


def iterate_mutual_information(loss: MutualInformationLoss, parameters: Array) -> Iterator[Iterate[Array]]:
    """Minimise `loss` by L-BFGS. The change is the square root of the loss's recent decrease.

    Binning makes the loss non-smooth, so its gradient need not vanish, and a stall counts as convergence.
    """
    loss.update_model(parameters, 0)
    recent_losses = deque([loss.evaluate(parameters).loss], maxlen=CONVERGENCE_WINDOW_LENGTH)
    with suppress(StalledError):
        for iterate in iterate_lbfgs(loss, parameters):
            yield iterate._replace(change=math.sqrt(max(recent_losses[0] - iterate.objective, 0)))
            recent_losses.append(iterate.objective)
