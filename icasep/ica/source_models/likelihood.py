"""The negative log-likelihood of W when each source has its own model: Σ E{-log p_i(y_i)} - log |det W|.

The rows of W keep unit length, so the outputs y = W z keep the scale to which their models were fitted.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.blocks import choose_block_length, compute_block_mean, compute_inner_products
from icasep.dsp.mdct import MdctSignal
from icasep.dsp.signal import Signal
from icasep.ica.optimize.loss import Loss, LossDerivatives
from icasep.ica.source_models.density import ScoreFunctions
from icasep.ica.source_models.likelihood_terms import LikelihoodTerms
from icasep.ica.source_models.local_variance import MIN_VARIANCE_FLOOR
from icasep.ica.source_models.model_selection import FRAMES_PER_BLOCK, SourceModel
from icasep.ica.source_models.sensor_noise import SensorNoise, estimate_sensor_noise

LOUDNESS_BLOCK_SAMPLES = 1 << 14
# A multiple of the frame length of every loudness model.
LOUDNESS_ALIGNMENT_SAMPLES = 128
MAX_CROSSTALK_STD = 0.25
# A block that gives a variance model fewer bins per variance is skipped.
MIN_AVERAGED_BINS = 3

type ModelGroup = tuple[SourceModel, Array]
"""A model, and the indices of the sources that have it."""


@dataclass
class SourceModelSet:
    """The fitted models of all sources."""

    models: list[SourceModel]
    score_functions: ScoreFunctions | None
    """For the sources that have the density model, in their order."""
    noise: SensorNoise
    frame_length: int | None
    """Of the MDCT."""
    variance_floor: float = MIN_VARIANCE_FLOOR
    """Added to every local variance, besides the noise floor. A source's mean power is one."""

    @classmethod
    def fit(
        cls,
        models: list[SourceModel],
        outputs: Array,
        coefficients: Array | None,
        frame_length: int | None,
        unmixing: Array,
        variance_floor: float = MIN_VARIANCE_FLOOR,
        correlation_time: float = 1,
    ) -> SourceModelSet:
        """Fit the score functions and the sensor noise that `models` need.

        Parameters
        ----------
        models : list of SourceModel, of length source_count
        outputs : ndarray of shape (source_count, sample_count)
            W z.
        coefficients : ndarray of shape (source_count, bin_count), or None
            The MDCT of `outputs`.
        frame_length : int or None
        unmixing : ndarray of shape (source_count, dimension_count)
        variance_floor : float
        correlation_time : float
            In samples. W is taken to be as inaccurate as an estimate from one sample in that many.
        """
        noise = SensorNoise.create_zero(unmixing)
        if coefficients is not None and frame_length and any(map(_is_spectral, models)):
            noise = estimate_sensor_noise(coefficients, unmixing, frame_length)

        score_functions, has_density = None, [model is None for model in models]
        if any(has_density):
            source_count, sample_count = outputs.shape
            crosstalk_std = min(np.sqrt(source_count * correlation_time / sample_count), MAX_CROSSTALK_STD)
            score_functions = ScoreFunctions(
                outputs if all(has_density) else outputs[has_density], crosstalk_std
            )
        return cls(models, score_functions, noise, frame_length, variance_floor)

    @property
    def kinds(self) -> list[str]:
        """The name of each source's model, as in the report."""
        return [model.kind if model else "density" for model in self.models]

    def group_by_model(self, is_spectral: bool) -> Iterator[ModelGroup]:
        """Yield each distinct model of MDCT coefficients, or else of samples, with its sources' indices."""
        for model in dict.fromkeys(self.models):
            if _is_spectral(model) == is_spectral:
                yield model, np.flatnonzero([other == model for other in self.models])

    def compute_terms(
        self, model: SourceModel, rows: Array, outputs: Array, noise_covariance: Array
    ) -> tuple[LikelihoodTerms, Array]:
        """Evaluate one group of `group_by_model`.

        Parameters
        ----------
        model : SourceModel
        rows : ndarray of shape (row_count,)
        outputs : ndarray of shape (source_count, sample_count)
            All the outputs, as MDCT coefficients for a spectral model.
        noise_covariance : ndarray of shape (band_count, source_count, source_count)
            Of the outputs.

        Returns
        -------
        terms : LikelihoodTerms
        noise_bias : ndarray of shape (row_count, source_count)
            What the noise adds to Σ ψ(y) yᵀ.
        """
        selected = outputs if len(rows) == len(outputs) else outputs[rows]
        if model is None:
            assert self.score_functions is not None
            terms = self.score_functions.compute_terms(selected, self._score_function_indices[rows])
        elif model.is_spectral:
            floor = self.variance_floor + self.noise.floor[rows] - noise_covariance[:, rows, rows].T
            terms, band_precision = model.compute_terms(selected, floor)
            return terms, np.einsum("ib,bij->ij", band_precision, noise_covariance[:, rows])
        else:
            terms, _ = model.compute_terms(selected, np.full((len(rows), 1), self.variance_floor))
        return terms, np.zeros((len(rows), len(outputs)))

    @cached_property
    def _score_function_indices(self) -> Array:
        """For each source, the number of earlier sources that have the density model."""
        return np.cumsum([0, *(model is None for model in self.models)])


@dataclass
class SourceLikelihood(Loss):
    """The negative log-likelihood per sample, with fixed source models."""

    whitened: Signal
    model_set: SourceModelSet
    coefficients: Signal | None = None
    """The MDCT of `whitened`, if it has been stored."""

    def apply_step(self, unmixing: Array, step: Array) -> Array:
        return normalize_rows(unmixing + step @ unmixing)

    def evaluate(self, unmixing: Array, hessian: Array | None = None) -> LossDerivatives:
        w = unmixing
        noise_covariance = w @ self.model_set.noise.covariance @ w.T
        domain_means = []
        for is_spectral in (False, True):
            if groups := list(self.model_set.group_by_model(is_spectral)):
                signal, block_length = self._select_domain(is_spectral)
                sum_block = partial(
                    self._sum_block,
                    groups,
                    w.astype(np.float32),
                    noise_covariance,
                    include_hessian=hessian is None,
                )
                domain_means.append(compute_block_mean(signal, sum_block, block_length=block_length))
        loss, mean_score_y, new_hessian = (np.sum(means, axis=0) for means in zip(*domain_means, strict=True))

        gradient = mean_score_y - np.eye(len(w))
        # Remove the part of the gradient that normalising the rows would undo.
        gradient -= np.diag(gradient)[:, None] * (w @ w.T)
        loss = float(loss) - np.linalg.slogdet(w)[1]
        return LossDerivatives(loss, gradient, new_hessian if hessian is None else hessian)

    def _select_domain(self, is_spectral: bool) -> tuple[Signal, int]:
        """Return the samples or their MDCT, and a block length with enough frames for the variances."""
        kinds, frame_length = self.model_set.kinds, self.model_set.frame_length
        if is_spectral and frame_length:
            signal = self.coefficients or MdctSignal(self.whitened, frame_length)
            min_frames = FRAMES_PER_BLOCK
            # A stationary spectrum is averaged over its block. Other models can take the fastest length.
            if "spectrum" not in kinds:
                min_frames = max(min_frames, choose_block_length(signal) // frame_length)
        elif "loudness" in kinds:
            signal, frame_length = self.whitened, LOUDNESS_ALIGNMENT_SAMPLES
            min_frames = LOUDNESS_BLOCK_SAMPLES // frame_length
        else:
            return self.whitened, choose_block_length(self.whitened)
        frame_count = math.ceil(signal.sample_count / frame_length)
        block_count = max(frame_count // min_frames, 1)
        return signal, math.ceil(frame_count / block_count) * frame_length

    def _sum_block(
        self,
        groups: list[ModelGroup],
        unmixing: Array,
        noise_covariance: Array,
        block: Array,
        *,
        include_hessian: bool,
    ) -> list[Array]:
        """Sum -log p(y), ψ(y) yᵀ and ψ'(y) (y²)ᵀ over one block, for the sources in `groups`."""
        y = unmixing @ block
        power = y * y if include_hessian else None
        loss, score_y, hessian = 0.0, np.zeros((len(y), len(y))), np.zeros((len(y), len(y)))
        for model, rows in groups:
            if model is not None and model.count_averaged_bins(y.shape[1]) < MIN_AVERAGED_BINS:
                continue
            terms, noise_bias = self.model_set.compute_terms(model, rows, y, noise_covariance)
            loss += terms.loss
            score_y[rows] = compute_inner_products(terms.score, y) - noise_bias
            if power is not None:
                hessian[rows] = compute_inner_products(terms.compute_score_derivative(), power)
        return [np.asarray(loss), score_y, hessian]


def _is_spectral(model: SourceModel) -> bool:
    return model is not None and model.is_spectral
