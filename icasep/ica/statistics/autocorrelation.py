"""Temporal structure of each row of an array: autocorrelation, whiteness and AR(1) residuals.

`rows` has shape (row_count, sample_count), and per-row results have shape (row_count,).
"""

import math
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, standardize_rows
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.statistics import compute_non_gaussianity, is_sparse


class AutocorrelationThresholds(NamedTuple):
    """Limits on the normalised autocorrelation. N is the sample count."""

    max_white: float = 0.05
    """At lags 1 and 2, for a white signal."""
    sampling_margin: float = 3
    """Added to the limits for white signals, in units of 1/√N."""
    min_correlated: float = 0.5
    """Samples with a higher correlation count as one effective sample."""
    min_periodic: float = 0.8
    """At any lag after the first zero crossing."""


class CommonAr1Thresholds(NamedTuple):
    """When one AR(1) filter, common to all the sources, conceals their non-Gaussianity."""

    min_coefficient: float = 0.5
    max_residual_variance_ratio: float = 2
    """Between any two rows."""
    max_residual_autocorrelation: float = 0.01
    """The inverse filter amplifies sensor noise, which would bias the fit and leaves autocorrelation."""
    min_residual_median: float = 1 / 3
    """Of the magnitude. Sample-and-hold signals change simultaneously, so their residuals are dependent."""
    min_negentropy_ratio: float = 1.5
    """Of the residuals over the rows."""
    negentropy_margin: float = 10
    """Added to that, in units of 1/N."""


AUTOCORRELATION_THRESHOLDS = AutocorrelationThresholds()
COMMON_AR1_THRESHOLDS = CommonAr1Thresholds()
ROWS_PER_CHUNK = 16


def compute_short_lag_autocorrelation(rows: Array) -> Array:
    """Compute the larger magnitude of each row's autocorrelation at lags 1 and 2."""
    autocorrelation = np.zeros(len(rows))
    for start in range(0, len(rows), ROWS_PER_CHUNK):
        chunk = standardize_rows(rows[start : start + ROWS_PER_CHUNK])
        lagged_sums = [np.vecdot(chunk[:, lag:], chunk[:, :-lag]) for lag in (1, 2)]
        autocorrelation[start : start + ROWS_PER_CHUNK] = np.abs(lagged_sums).max(0) / rows.shape[1]
    return autocorrelation


def is_white(rows: Array) -> Array:
    """Test whether each row is uncorrelated at lags 1 and 2."""
    thresholds = AUTOCORRELATION_THRESHOLDS
    limit = thresholds.max_white + thresholds.sampling_margin / np.sqrt(rows.shape[1])
    is_uncorrelated: Array = compute_short_lag_autocorrelation(rows) < limit
    return is_uncorrelated


def is_iid(rows: Array) -> Array:
    """Test whether both the values and the magnitudes of each row are white."""
    is_independent: Array = is_white(rows) & is_white(np.abs(rows))
    return is_independent


def estimate_correlation_time(rows: Array) -> tuple[Array, Array]:
    """Estimate the number of samples per independent value, for rows of unit variance.

    Returns
    -------
    correlation_times : ndarray of shape (row_count,)
        The width of the autocorrelation's main lobe, in samples. It is 1 for a periodic row, whose histogram
        is not a result of sampling error.
    is_periodic : ndarray of shape (row_count,)
    """
    thresholds = AUTOCORRELATION_THRESHOLDS
    row_count, sample_count = rows.shape
    correlation_times, is_periodic = np.ones(row_count), np.zeros(row_count, bool)
    fft_length, lag_count = 1 << (3 * sample_count // 2).bit_length(), sample_count // 2
    for index in np.flatnonzero(compute_short_lag_autocorrelation(rows) > thresholds.min_correlated):
        power = np.abs(np.fft.rfft(rows[index], fft_length, norm="ortho")) ** 2
        lagged_sums = np.fft.irfft(power, norm="ortho")[:lag_count] * math.sqrt(fft_length)
        autocorrelation = lagged_sums / np.arange(sample_count, sample_count - lag_count, -1)
        after_zero_crossing = autocorrelation[np.logical_or.accumulate(autocorrelation < 0)]
        is_periodic[index] = after_zero_crossing.max(initial=0) > thresholds.min_periodic
        if not is_periodic[index]:
            half_width = np.logical_and.accumulate(autocorrelation > thresholds.min_correlated).sum()
            correlation_times[index] = 2 * half_width - 1
    return correlation_times, is_periodic


class Ar1ResidualSignal(Signal):
    """e(t) = (x(t) - a x(t - 1)) / √(1 - a²). Every channel has the same filter, so x = A s still holds."""

    def __init__(self, base: Signal, coefficient: float) -> None:
        self.base, self.coefficient = base, coefficient
        self.channel_count, self.sample_count = base.channel_count, base.sample_count - 1

    def read(self, start: int, stop: int) -> Array:
        x, a = self.base.read(start, stop + 1), self.coefficient
        residuals: Array = (x[:, 1:] - a * x[:, :-1]) / math.sqrt(1 - a**2)
        return residuals


def compute_ar1_residuals(rows: Array, coefficient: float) -> Array:
    """Compute standardised AR(1) residuals, of shape (row_count, sample_count - 1)."""
    residuals = Ar1ResidualSignal(InMemorySignal(rows), coefficient)
    return standardize_rows(residuals.read(0, residuals.sample_count))


def estimate_common_ar1_coefficient(rows: Array) -> float:
    """Estimate the AR(1) coefficient shared by rows of unit variance, or 0 if removing it would not help."""
    thresholds, sample_count = COMMON_AR1_THRESHOLDS, rows.shape[1]
    coefficients = np.vecdot(rows[:, 1:], rows[:, :-1]) / sample_count
    coefficient, residual_variances = float(coefficients.mean()), 1 - coefficients**2
    if not thresholds.min_coefficient < coefficient < 1:
        return 0
    if residual_variances.max() > thresholds.max_residual_variance_ratio * residual_variances.min():
        return 0

    residuals = compute_ar1_residuals(rows, coefficient)
    sampling_error = AUTOCORRELATION_THRESHOLDS.sampling_margin / math.sqrt(sample_count)
    max_autocorrelation = thresholds.max_residual_autocorrelation + sampling_error
    if not (compute_short_lag_autocorrelation(residuals) < max_autocorrelation).all():
        return 0
    if is_sparse(residuals, thresholds.min_residual_median).any():
        return 0
    negentropy, residual_negentropy = (
        compute_non_gaussianity(InMemorySignal(values)).negentropy.mean() for values in (rows, residuals)
    )
    min_negentropy = (
        thresholds.min_negentropy_ratio * negentropy + thresholds.negentropy_margin / sample_count
    )
    return coefficient if residual_negentropy > min_negentropy else 0
