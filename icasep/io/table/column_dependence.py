"""Tests whether the signals contain a column that looks like a counter, a status code or an axis.

Drift correlates with any slow column, so a correlation counts only if it also holds between the differences
of block means, or if it leaves a stationary residual.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, split_segments


class DependenceThresholds(NamedTuple):
    """When a column is a component of a signal."""

    min_block_count: int = 32
    """The block length is doubled while that leaves at least this many blocks."""
    min_t_statistic: float = 6
    """Of the slope in a regression of the signal on the column."""
    min_variance_fraction: float = 0.02
    """The fraction of the signal's variance that the column explains. Less is crosstalk."""
    max_slope_ratio: float = 2
    """Between the slopes of the differences and of the values, which disagree if a spike meets a step."""
    min_durbin_watson: float = 1.3
    """Of the residual of a trend. It is near 2 for noise, and near 0 for a curve or a random walk."""


DEPENDENCE_THRESHOLDS = DependenceThresholds()


class Dependence(NamedTuple):
    """Boolean arrays of shape (column_count,)."""

    shares_steps: Array
    """Whether a signal jumps in proportion wherever the column does."""
    shares_trend: Array
    """Whether a signal is the column's trend plus stationary noise. Linear drift passes this test too."""


@np.errstate(all="ignore")
def measure_dependence(columns: Array, signals: Array) -> Dependence:
    """Test each of `columns` against each of `signals`. Both are (count, row_count), and may hold NaN."""
    thresholds = DEPENDENCE_THRESHOLDS
    columns, signals = _standardize(columns), _standardize(signals)
    # Between standardised rows, the correlation is also the regression slope.
    correlations = columns @ signals.T
    is_strong = correlations**2 > thresholds.min_variance_fraction

    shares_steps = np.zeros(len(columns), bool)
    while True:
        slopes, is_significant = _regress(_center(np.diff(columns)), _center(np.diff(signals)))
        is_consistent = np.abs(np.log(slopes / correlations)) < np.log(thresholds.max_slope_ratio)
        shares_steps |= (is_strong & is_significant & is_consistent).any(1)
        if columns.shape[1] < 2 * thresholds.min_block_count:
            break
        columns, signals = split_segments(columns, 2).mean(2), split_segments(signals, 2).mean(2)

    columns, signals = _center(columns), _center(signals)
    slopes, is_significant = _regress(columns, signals)
    residuals = signals - slopes[..., None] * columns[:, None]
    durbin_watson = (np.diff(residuals) ** 2).sum(2) / (residuals**2).sum(2)
    is_stationary = durbin_watson > thresholds.min_durbin_watson
    return Dependence(shares_steps, (is_strong & is_significant & is_stationary).any(1))


def _regress(columns: Array, signals: Array) -> tuple[Array, Array]:
    """Return the slope of each centred signal on each centred column, and whether it is significant."""
    products = columns @ signals.T
    slopes = products / np.vecdot(columns, columns)[:, None]
    explained_energy = slopes * products
    residual_variance = (np.vecdot(signals, signals) - explained_energy) / (columns.shape[1] - 2)
    return slopes, explained_energy > DEPENDENCE_THRESHOLDS.min_t_statistic**2 * residual_variance


def _center(rows: Array) -> Array:
    centered: Array = rows - rows.mean(1, keepdims=True)
    return centered


def _standardize(rows: Array) -> Array:
    """Give each row zero mean and unit norm, with zeros in place of missing values."""
    is_finite = np.isfinite(rows)
    means = rows.sum(1, keepdims=True, where=is_finite) / is_finite.sum(1, keepdims=True)
    centered = np.where(is_finite, rows - means, 0)
    standardized: Array = centered / np.linalg.norm(centered, axis=1, keepdims=True)
    return standardized
