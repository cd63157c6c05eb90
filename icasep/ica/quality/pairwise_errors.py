"""The crosstalk between each pair of outputs, if they are a square linear mixture of independent sources.

One Newton step on the likelihood gives the distance from the outputs to its optimum, and the curvature gives
the sampling variance of that optimum. The step is measured on the outputs, so it applies to every method.

With score functions ψ, the relative gradient is g_ij = E{ψ_i(y_i) y_j}. The Hessian is approximated as one
2 × 2 block per pair, [[h_ij, 1], [1, h_ji]], with curvature h_ij = E{ψ_i'(y_i) y_j²}.

References
----------
P. Ablin, J.-F. Cardoso and A. Gramfort, "Faster independent component analysis by preconditioning with
Hessian approximations", IEEE Transactions on Signal Processing, 2018, for that approximation.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, standardize_rows, zero_diagonal
from icasep.dsp.mdct import compute_mdct
from icasep.dsp.threads import map_parallel
from icasep.ica.schedule import select_schedule
from icasep.ica.source_models.likelihood import SourceModelSet
from icasep.ica.source_models.local_variance import GAUSSIAN_ENTROPY, MIN_VARIANCE_FLOOR
from icasep.ica.source_models.model_selection import SourceModel, list_frame_lengths, select_source_models
from icasep.ica.source_models.spacing_entropy import estimate_entropy
from icasep.ica.statistics.autocorrelation import estimate_correlation_time, is_iid


class IdentifiabilityThresholds(NamedTuple):
    """How much curvature Gaussian outputs show by chance. N is the sample count."""

    null_determinant: int = 20
    """h_ij h_ji - 1 for two Gaussians, in units of 1/N, before the schedule's term for each output."""
    temporal_standard_errors: float = 2
    """Subtracted from the curvature of a temporal model, in units of 1/√N relative to it."""
    density_standard_errors: float = 9
    """Subtracted from that of a density, since a fitted score function also fits sampling error."""
    mixing_standard_errors: float = 4
    """By how much E{ψ'(y_i) y_j²} must be below E{ψ'(y_i)} to show that i.i.d. outputs are mixed."""
    even_inflation: float = 4.5
    odd_inflation: float = 3.3
    """The null level of the even and odd statistics is about the order of its leading Hermite polynomial."""
    null_slow_information: float = 12
    """The non-Gaussianity of an autocorrelated Gaussian signal, times its number of independent values."""
    null_negentropy_per_output: float = 2
    """The negentropy that optimisation gives a Gaussian, in units of 1/N for each unmixing weight."""
    null_negentropy_margin: float = 1.2
    """Added to that, in units of 1/√N."""


IDENTIFIABILITY_THRESHOLDS = IdentifiabilityThresholds()
# The gradient's variance between this many segments shows its error even if samples are not independent.
SEGMENT_COUNT = 16
MAX_MDCT_FRAME_LENGTH = 512
ROWS_PER_CHUNK = 16


class PairwiseErrors(NamedTuple):
    """Arrays of shape (output_count, output_count). Entry (i, j) concerns source j in output i."""

    newton_step: Array
    """The amplitude that the optimum removes."""
    split_half_difference: Array
    """What one half of the samples adds to that step, and the other half subtracts."""
    variance: Array
    """The sampling variance of the amplitude at the optimum."""
    is_unidentifiable: Array
    """Whether the models cannot distinguish the pair. Its variance is then that of an arbitrary rotation."""


class _LikelihoodDerivatives(NamedTuple):
    """Arrays with one column per output, for all or some of the outputs as rows."""

    gradient: Array
    split_half_gradient: Array
    """Half the difference between the gradients of two interleaved halves."""
    gradient_variance: Array
    """Times the sample count."""
    curvature: Array
    min_curvature: Array
    """A lower confidence bound."""


@dataclass
class StandardizedOutputs:
    """Outputs at unit variance, with their MDCT and pairwise errors cached."""

    values: Array
    """Of shape (output_count, sample_count)."""
    frame_length: int | None = None
    """Of the MDCT. By default the longest that is suitable, or None if the outputs are too short."""

    def __post_init__(self) -> None:
        self._errors_by_models: dict[tuple[SourceModel | float, ...], PairwiseErrors] = {}
        if not self.frame_length:
            lengths = list_frame_lengths(self.values.shape[1])
            self.frame_length = max((n for n in lengths if n <= MAX_MDCT_FRAME_LENGTH), default=None)

    @classmethod
    def from_unmixing(
        cls, unmixing: Array, inputs: Array, frame_length: int | None = None
    ) -> StandardizedOutputs:
        return cls(standardize_rows(unmixing.astype(np.float32) @ inputs), frame_length)

    @cached_property
    def mdct_coefficients(self) -> Array:
        return compute_mdct(self.values, self.frame_length) if self.frame_length else self.values

    def select_source_models(self) -> list[SourceModel]:
        """Select the source model that gives each output the lowest entropy."""
        if not self.frame_length:
            return [None] * len(self.values)
        # The MDCT of many outputs is large, so it is not cached until a selected model needs it.
        coefficients = self.mdct_coefficients if select_schedule(len(self.values)).caches_mdct else None
        return select_source_models(self.values, coefficients, self.frame_length)

    def estimate_pairwise_errors(
        self, source_models: list[SourceModel], variance_floor: float = MIN_VARIANCE_FLOOR
    ) -> PairwiseErrors:
        """Estimate the errors with one source model per output, where None is a fitted density."""
        key = (*source_models, variance_floor)
        if key not in self._errors_by_models:
            derivatives = self._compute_derivatives(source_models, variance_floor)
            self._errors_by_models[key] = _solve_pairs(derivatives, self.values.shape[1])
        return self._errors_by_models[key]

    def _compute_derivatives(
        self, source_models: list[SourceModel], variance_floor: float
    ) -> _LikelihoodDerivatives:
        output_count, sample_count = self.values.shape
        coefficients = self.mdct_coefficients if any(source_models) else None
        model_set = SourceModelSet.fit(
            source_models, self.values, coefficients, self.frame_length, np.eye(output_count), variance_floor
        )
        covariance = self.values @ self.values.T / sample_count
        derivatives = np.zeros((len(_LikelihoodDerivatives._fields), output_count, output_count))
        for is_spectral in (False, True):
            chunks = [
                (model, rows[start : start + ROWS_PER_CHUNK])
                for model, rows in model_set.group_by_model(is_spectral)
                for start in range(0, len(rows), ROWS_PER_CHUNK)
            ]
            if chunks:
                y = self.mdct_coefficients if is_spectral else self.values
                results = map_parallel(
                    partial(_compute_row_derivatives, model_set, y, y * y, covariance), chunks
                )
                derivatives[:, np.hstack([rows for _, rows in chunks])] = np.hstack(results)
        return _LikelihoodDerivatives(*derivatives)


def _compute_row_derivatives(
    model_set: SourceModelSet, y: Array, y_squared: Array, covariance: Array, chunk: tuple[SourceModel, Array]
) -> Array:
    """Stack the fields of `_LikelihoodDerivatives` for a chunk of rows of y with one source model."""
    (model, rows), n = chunk, y.shape[1]
    terms, noise_correlation = model_set.compute_terms(model, rows, y, model_set.noise.covariance)
    score, score_derivative = terms.score, terms.compute_score_derivative()

    segment_sums = _split_into_segments(score) @ _split_into_segments(y).mT
    segment_count = len(segment_sums)
    remainder = slice(segment_count * (n // segment_count), None)
    correlation = (segment_sums.sum(0) + score[:, remainder] @ y[:, remainder].T - noise_correlation) / n
    # The unit-variance constraint adds a Gaussian term to ψ, with the weight that makes E{ψ y} = 1.
    gaussian_weight = 1 - correlation[np.arange(len(rows)), rows][:, None]
    gradient = correlation + gaussian_weight * covariance[rows]
    split_half_gradient = (segment_sums[::2].sum(0) - segment_sums[1::2].sum(0)) / n
    iid_variance = (score * score) @ y_squared.T
    segment_variance = segment_sums.var(0, ddof=1) * segment_count
    gradient_variance = np.maximum(iid_variance, segment_variance) / n

    curvature = score_derivative @ y_squared.T / n + gaussian_weight
    if model is None:
        score_derivative = score_derivative + gaussian_weight.astype(score_derivative.dtype)
        fourth_moments = np.vecdot(y_squared, y_squared) / n
        curvature, min_curvature = _estimate_density_curvature(
            y[rows], score_derivative, curvature, fourth_moments
        )
    else:
        min_curvature = curvature * (1 - IDENTIFIABILITY_THRESHOLDS.temporal_standard_errors / np.sqrt(n))
    return np.array(
        np.broadcast_arrays(gradient, split_half_gradient, gradient_variance, curvature, min_curvature)
    )


def _split_into_segments(rows: Array) -> Array:
    """Reshape to (segment_count, row_count, segment_length), dropping any remaining samples."""
    segment_count = min(SEGMENT_COUNT, rows.shape[1] // 2)
    length = rows.shape[1] // segment_count * segment_count
    return rows[:, :length].reshape(len(rows), segment_count, -1).transpose(1, 0, 2)


def _estimate_density_curvature(
    y: Array, score_derivative: Array, joint_curvature: Array, fourth_moments: Array
) -> tuple[Array, Array]:
    """Estimate the curvature for rows y with density models, and its lower confidence bound.

    `joint_curvature` is E{ψ'(y_i) y_j²}, and `fourth_moments` is E{y_j⁴}, for every output j.
    """
    thresholds = IDENTIFIABILITY_THRESHOLDS
    n, output_count = y.shape[1], len(fourth_moments)
    correlation_times = estimate_correlation_time(y)[0][:, None]
    marginal_curvature = score_derivative.mean(1, keepdims=True)
    standard_error = score_derivative.std(1, keepdims=True) / np.sqrt(n)

    # For independent outputs the curvature is E{ψ'}, which is far less noisy. For mixed outputs it is lower.
    # Slowly modulated outputs get no margin, since their envelopes can correlate by chance.
    margin = thresholds.mixing_standard_errors * standard_error * np.sqrt(fourth_moments) * is_iid(y)[:, None]
    curvature = np.minimum(marginal_curvature, joint_curvature + margin)

    min_curvature = marginal_curvature - (
        thresholds.density_standard_errors * standard_error * np.sqrt(correlation_times)
    )
    if select_schedule(output_count).tests_density_overfit:
        # Many weights can overfit ripples into a Gaussian, which add curvature but little negentropy.
        null_negentropy = (
            thresholds.null_negentropy_per_output * output_count / n
            + thresholds.null_negentropy_margin / np.sqrt(n)
        )
        min_curvature *= (GAUSSIAN_ENTROPY - estimate_entropy(y) > null_negentropy)[:, None]
    return curvature, np.maximum(min_curvature, _estimate_min_fisher_information(y, correlation_times))


def _estimate_min_fisher_information(y: Array, correlation_times: Array) -> Array:
    """Bound each row's Fisher information from below, with an even and an odd shape too broad to overfit."""
    thresholds = IDENTIFIABILITY_THRESHOLDS
    gaussian = np.exp(-y * y / 2)
    even_score, odd_score = y * gaussian - y / 8**0.5, gaussian - 0.5**0.5
    even = np.vecdot(2 * y * y - 1, gaussian) ** 2 / np.vecdot(even_score, even_score)
    odd = np.vecdot(y, gaussian) ** 2 * 4 / np.vecdot(odd_score, odd_score)
    statistic = (even / thresholds.even_inflation + odd / thresholds.odd_inflation)[:, None]
    null_level = thresholds.null_slow_information * (correlation_times - 1)
    information: Array = 1 + np.maximum(statistic - null_level, 0) / y.shape[1]
    return information


def _solve_pairs(derivatives: _LikelihoodDerivatives, sample_count: int) -> PairwiseErrors:
    """Solve [[h_ij, 1], [1, h_ji]] e = g for each pair. Two Gaussians with one spectrum make it singular."""
    h = derivatives.curvature
    output_count = len(h)
    is_diagonal = np.eye(output_count, dtype=bool)
    min_h = np.minimum(derivatives.min_curvature, h)
    # Optimisation over Gaussian directions finds this much structure by chance.
    null_determinant = (
        IDENTIFIABILITY_THRESHOLDS.null_determinant
        + select_schedule(output_count).null_curvature_per_output * output_count
    ) / sample_count
    is_unidentifiable = ~(min_h * min_h.T - 1 > null_determinant) & ~is_diagonal
    determinant = np.where(is_unidentifiable | is_diagonal, np.inf, h * h.T - 1)

    g = zero_diagonal(np.array([derivatives.gradient, derivatives.split_half_gradient]))
    newton_step, split_half_difference = np.nan_to_num((h.T * g - g.mT) / determinant, nan=1)
    # With the true source models the gradient's variance equals h. Any excess is model mismatch.
    gradient_variance = derivatives.gradient_variance
    mismatch = np.maximum((gradient_variance / h + gradient_variance.T / h.T) / 2, 0.5)
    variance = np.clip(np.nan_to_num(mismatch * h.T / determinant / sample_count, nan=1), 0, 1)
    return PairwiseErrors(
        newton_step, split_half_difference, np.where(is_unidentifiable, 1, variance), is_unidentifiable
    )
