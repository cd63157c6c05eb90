"""Least-squares estimation of a score function ψ = -p'/p from samples.

E{ψ φ} = E{φ'} for every smooth φ, so the projection of ψ onto a basis needs no estimate of p. The basis
functions are chosen from a dictionary of sigmoids by forward selection, while they are significant.

References
----------
D. T. Pham and P. Garat, "Blind separation of mixture of independent sources through a quasi-maximum
likelihood approach", IEEE Transactions on Signal Processing 45(7), 1997.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array

# The dictionary starts with 1, y, a heavy-tailed score and a cubic. The sigmoids follow, widest first.
SMOOTH_TERM_COUNT = 4
# 1, y and the widest sigmoid are always selected, so that ψ covers everything that FastICA detects.
REQUIRED_TERMS = (0, 1, SMOOTH_TERM_COUNT)
# The half-widths of the other sigmoids, in quantile groups.
SIGMOID_HALF_SPANS = (64, 32, 16, 8, 4)
# Sigmoids at the median, for a source that is mostly one value, so that its quantiles give no widths.
MEDIAN_SIGMOID_WIDTHS = (0.1, 0.3, 1.0)
GRAM_RIDGE = 1e-6


class TermSelectionThresholds(NamedTuple):
    """When forward selection stops."""

    max_term_count: int = 12
    min_squared_t_statistic: float = 10.0
    """High, because each term is the best of over a hundred candidates."""
    min_residual_power_ratio: float = 1e-7
    """A candidate that keeps less of its power after orthogonalisation depends on the selected terms."""


THRESHOLDS = TermSelectionThresholds()


class _QuantileGroups(NamedTuple):
    """Groups of consecutive sorted samples, smallest in the tails, and the sigmoids placed on them."""

    middle_ranks: Array
    probabilities: Array
    sigmoid_centers: Array
    """Group indices."""
    sigmoid_half_spans: Array
    """In groups."""


def fit_score_functions(
    sorted_samples: Array, grid: Array, min_width: float, quantile_count: int
) -> tuple[Array, Array]:
    """Fit ψ to each source, and evaluate it on a grid.

    Parameters
    ----------
    sorted_samples : ndarray of shape (source_count, sample_count)
    grid : ndarray of shape (source_count, point_count)
        Ascending.
    min_width : float
        The width of the steepest sigmoid.
    quantile_count : int
        The number of quantiles on which the terms are selected.

    Returns
    -------
    score, score_derivative : ndarray of shape (source_count, point_count)
    """
    sample_count = sorted_samples.shape[1]
    groups = _group_quantiles(sample_count, quantile_count)
    quantiles = sorted_samples[:, groups.middle_ranks]
    centers, widths = _place_sigmoids(quantiles, groups, min_width)
    is_selected = _select_terms(
        *_evaluate_dictionary(quantiles, centers, widths),
        groups.probabilities.astype(np.float32),
        sample_count,
    )

    # Keep as many sigmoids per source as any source needs, the selected ones first.
    is_smooth_selected, is_sigmoid_selected = np.hsplit(is_selected, [SMOOTH_TERM_COUNT])
    order = np.argsort(~is_sigmoid_selected, kind="stable")[:, : max(is_sigmoid_selected.sum(1).max(), 1)]
    centers, widths, is_sigmoid_selected = (
        np.take_along_axis(array, order, 1) for array in (centers, widths, is_sigmoid_selected)
    )
    mask = np.hstack([is_smooth_selected, is_sigmoid_selected])[..., None]

    # The weights are fitted to a histogram of all the samples, so that ψ is constrained wherever one lies.
    counts = _count_nearest_samples(sorted_samples, grid)[:, None].astype(np.float64)
    grid = grid.astype(np.float64)
    values, derivatives = (mask * array for array in _evaluate_dictionary(grid, centers, widths))
    gram = (values * counts) @ values.mT + GRAM_RIDGE * np.eye(mask.shape[1])
    weights = np.linalg.solve(gram, derivatives @ counts.mT).mT

    # Outside the range of the samples the density can only decrease.
    min_score = np.where(grid > quantiles[:, -1:], 0, -np.inf)
    max_score = np.where(grid < quantiles[:, :1], 0, np.inf)
    return (weights @ values)[:, 0].clip(min_score, max_score), (weights @ derivatives)[:, 0]


@lru_cache(maxsize=16)
def _group_quantiles(sample_count: int, quantile_count: int) -> _QuantileGroups:
    levels = np.sin(np.linspace(0, np.pi / 2, quantile_count + 1)) ** 2
    bounds = np.unique(np.rint(sample_count * levels).astype(int))
    group_count = len(bounds) - 1
    median = group_count // 2
    sigmoids = [(median, max(group_count // 5, 1))]
    for span in SIGMOID_HALF_SPANS:
        if 4 * span <= quantile_count:
            offsets = max(span // 2, 4) * np.arange(group_count)
            positions = np.union1d(median - offsets, median + offsets).tolist()
            sigmoids += [(center, span) for center in positions if span <= center < group_count - span]
    centers, spans = np.array(sigmoids).T
    return _QuantileGroups((bounds[:-1] + bounds[1:]) // 2, np.diff(bounds) / sample_count, centers, spans)


def _place_sigmoids(quantiles: Array, groups: _QuantileGroups, min_width: float) -> tuple[Array, Array]:
    """Compute the centres and widths of the sigmoids, each of shape (source_count, sigmoid_count)."""
    indices, spans = groups.sigmoid_centers, groups.sigmoid_half_spans
    centers = quantiles[:, np.r_[indices, np.full(len(MEDIAN_SIGMOID_WIDTHS), indices[0])]]
    widths = (quantiles[:, indices + spans] - quantiles[:, indices - spans]) / 2.5
    median_widths = np.tile(np.array(MEDIAN_SIGMOID_WIDTHS, np.float32), (len(quantiles), 1))
    return centers, np.hstack([widths, median_widths]).clip(min_width)


def _count_nearest_samples(sorted_samples: Array, grid: Array) -> Array:
    """Count the samples that are nearest to each grid point."""
    midpoints = (grid[:, 1:] + grid[:, :-1]) / 2
    cumulative = [row.searchsorted(bounds) for row, bounds in zip(sorted_samples, midpoints, strict=True)]
    counts: Array = np.diff(cumulative, prepend=0, append=sorted_samples.shape[1])
    return counts


def _evaluate_dictionary(y: Array, centers: Array, widths: Array) -> tuple[Array, Array]:
    """Compute every φ(y) and φ'(y), each of shape (source_count, term_count, point_count)."""
    term_count = SMOOTH_TERM_COUNT + centers.shape[1]
    values, derivatives = np.empty((2, len(y), term_count, y.shape[1]), y.dtype)
    values[:, 0], derivatives[:, 0] = 1, 0
    values[:, 1], derivatives[:, 1] = y, 1

    # The score of a Cauchy density, for heavy tails.
    scale = 2 * widths[:, :1]
    u = (y - centers[:, :1]) / scale
    cauchy = 1 / (1 + u * u)
    values[:, 2], derivatives[:, 2] = u * cauchy, (2 * cauchy - 1) * cauchy / scale

    # A cubic, for a flat top.
    clipped = y.clip(-4, 4)
    values[:, 3], derivatives[:, 3] = clipped * clipped * clipped, 3 * clipped * clipped * (clipped == y)

    steepness = 1 / widths[..., None]
    sigmoids = np.tanh((y[:, None] - centers[..., None]) * steepness, out=values[:, SMOOTH_TERM_COUNT:])
    np.multiply(1 - sigmoids * sigmoids, steepness, out=derivatives[:, SMOOTH_TERM_COUNT:])
    return values, derivatives


def _select_terms(values: Array, derivatives: Array, probabilities: Array, sample_count: int) -> Array:
    """Run forward selection for all sources at once, and return a mask of shape (source_count, term_count).

    The candidates are kept orthogonal to the selected terms, which overwrites `values` and `derivatives`.
    """
    # With this weighting, an inner product over the quantiles is an expectation.
    weights = np.sqrt(probabilities)
    values *= weights
    derivatives *= weights
    powers = np.vecdot(values, values)
    min_powers = THRESHOLDS.min_residual_power_ratio * powers
    is_selected = np.zeros(powers.shape, bool)
    active_rows, score = np.arange(len(values)), np.zeros_like(values[:, :1])
    for selected_count in range(THRESHOLDS.max_term_count):
        mean_derivatives = derivatives @ weights
        if selected_count < len(REQUIRED_TERMS):
            gains = np.zeros(powers.shape)
            gains[:, REQUIRED_TERMS[selected_count]] = 1
        else:
            # A candidate adds E{ψ φ - φ'}, and the variance of that expression gives its sampling error.
            residuals = score * values
            residuals -= derivatives
            penalty = THRESHOLDS.min_squared_t_statistic * np.vecdot(residuals, residuals) / sample_count
            gains = (mean_derivatives**2 - penalty) / powers.clip(1e-30)
        gains[powers <= min_powers] = 0

        is_active = gains.max(1) > 0
        if not is_active.any():
            break
        if not is_active.all():
            state = (active_rows, values, derivatives, score, min_powers, powers, mean_derivatives, gains)
            active_rows, values, derivatives, score, min_powers, powers, mean_derivatives, gains = (
                array[is_active] for array in state
            )

        best_terms = gains.argmax(1, keepdims=True)
        is_selected[active_rows, best_terms[:, 0]] = True
        best = np.arange(len(gains))[:, None], best_terms
        term, term_derivative, term_power = values[best], derivatives[best], powers[best][..., None]
        score += mean_derivatives[best][..., None] / term_power * term / weights
        # Gram-Schmidt: remove the new term from every candidate.
        projections = values @ term.mT / term_power
        values -= projections * term
        derivatives -= projections * term_derivative
        powers = np.vecdot(values, values)
    return is_selected
