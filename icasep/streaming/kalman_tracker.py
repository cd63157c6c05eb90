"""Tracking of a time-varying unmixing matrix with a Kalman filter.

The state is W, a correction of the fitted matrix, modelled as a random walk. The measurement is one Newton
step on the likelihood of each update block. A pair of sources is rotated only as far as the block
distinguishes them, so W stays constant during a pause. The process noise adapts to successive steps: they
are positively correlated while the estimate lags the mixture, and negatively while it follows noise.

R. E. Kalman, "A New Approach to Linear Filtering and Prediction Problems", Journal of Basic Engineering,
1960.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite, split_segments, zero_diagonal
from icasep.dsp.signal import InMemorySignal
from icasep.ica.source_models.likelihood import SourceLikelihood, SourceModelSet
from icasep.streaming.instantaneous import MatrixSeparator


class TrackerSettings(NamedTuple):
    """Variances are per entry of W. Powers are relative to the source's typical power in the fit."""

    initial_variance: float = 1e-4
    """The error variance after a fit."""
    initial_process_noise: float = 2e-5
    """The variance added per block, before division by the number of sources."""
    min_process_noise: float = 1e-9
    """The lower limit of its adaptation."""
    max_variance: float = 1e-2
    """The upper limit of both the process noise and the error variance."""
    max_step_deviations: float = 3
    """Steps are clipped to this many standard deviations, which bounds the effect of an outlier block."""
    min_active_power: float = 0.1
    """A weaker output may be only noise, which carries no information on its source's direction."""
    max_power: float = 50
    """A stronger output is outside its source model, as with an impulsive noise. The block is skipped."""


SETTINGS = TrackerSettings()


def detrend_blocks(signals: Array, block_length: int) -> Array:
    """Subtract the least-squares line from each block of each row, to remove offsets and drift."""
    blocks = split_segments(signals, block_length)
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, block_length), 2))[0]
    return np.asarray((blocks - blocks @ basis @ basis.T).reshape(len(signals), -1), np.float32)


class KalmanTracker:
    """Updates a fitted linear model after each block.

    Parameters
    ----------
    unmixing : ndarray of shape (source_count, channel_count)
    mixing : ndarray of shape (channel_count, source_count)
    mean : ndarray of shape (channel_count,)
    source_models : SourceModelSet
        The models of the sources after `detrend_blocks`.
    assignment : ndarray of shape (output_count, source_count)
        ±1 where a source goes to an output, and 0 elsewhere.
    """

    def __init__(
        self, unmixing: Array, mixing: Array, mean: Array, source_models: SourceModelSet, assignment: Array
    ) -> None:
        source_count = len(unmixing)
        self.process_noise = SETTINGS.initial_process_noise / source_count
        self._fitted = MatrixSeparator(unmixing, mean)
        self._mixing = mixing
        self._source_models = source_models
        self._assignment = assignment
        self._correction = np.eye(source_count)
        self._error_variance = np.full(self._correction.shape, SETTINGS.initial_variance)
        self._smoothed_step = np.zeros_like(self._correction)

    def build_separator(self) -> MatrixSeparator:
        """Build the current separator. Each source has its level in the channel where it is strongest."""
        gains = np.abs(self._mixing @ np.linalg.inv(self._correction)).max(0)
        unmixing = self._assignment * gains @ self._correction @ self._fitted.unmixing
        return MatrixSeparator(unmixing, self._fitted.mean)

    def update(self, block: Array) -> None:
        """Run one prediction and one measurement step on a block of shape (channel_count, block_length)."""
        sample_count = block.shape[1]
        fitted_sources = replace_nonfinite(self._fitted.read_outputs(InMemorySignal(block), 0, sample_count))
        y = detrend_blocks(self._correction @ fitted_sources, sample_count)
        power = np.vecdot(y, y) / sample_count
        if not power.max() < SETTINGS.max_power:  # Also true for NaN.
            return
        is_active = power > SETTINGS.min_active_power
        likelihood = SourceLikelihood(InMemorySignal(y), self._source_models)
        derivatives = likelihood.evaluate(np.eye(len(y)))
        if not np.isfinite(derivatives.gradient + derivatives.hessian).all():
            return

        # The predicted variance is a Gaussian prior, which regularises the Newton step.
        variance = np.minimum(self._error_variance + self.process_noise, SETTINGS.max_variance)
        hessian = np.maximum(derivatives.hessian, 0) * is_active + 1 / (sample_count * variance)
        gradient = derivatives.gradient * is_active
        step = -zero_diagonal(likelihood.solve_newton_system(hessian, gradient)) * is_active
        limit = SETTINGS.max_step_deviations
        normalized_step = (step / np.sqrt(variance)).clip(-limit, limit)
        self._error_variance = 1 / np.maximum(sample_count * (hessian - 1 / hessian.T), 1 / variance)
        self._adapt_process_noise(normalized_step)

        w = self._correction + normalized_step * np.sqrt(variance) @ self._correction
        self._correction = w * np.linalg.norm(np.linalg.inv(w), axis=0)[:, None]

    def _adapt_process_noise(self, step: Array) -> None:
        """Raise the process noise if `step` is aligned with the previous steps, and lower it if opposed."""
        norm_product = np.linalg.norm(step) * np.linalg.norm(self._smoothed_step) + 1e-30
        # The cosine, relative to its magnitude for random directions.
        alignment = np.vdot(step, self._smoothed_step) / norm_product * len(step) / 2
        process_noise = self.process_noise * np.exp(np.clip(alignment, -1, 1))
        self.process_noise = float(np.clip(process_noise, SETTINGS.min_process_noise, SETTINGS.max_variance))
        self._smoothed_step = self._smoothed_step / 2 + step
