"""Least-squares autoregressive (AR) interpolation of missing and clipped values.

Filters and cleaning would spread an invalid value to valid samples and channels. The recording is modelled
as a vector autoregression Σ_k B_k x(t - k) = e(t) with white e, and the unknown values minimise Σ |e|². So
the estimate uses both the other channels and the neighbouring samples.

References
----------
A. J. E. M. Janssen, R. N. J. Veldhuis and L. B. Vries, "Adaptive interpolation of discrete-time signals that
can be modeled as autoregressive processes", IEEE Transactions on Acoustics, Speech, and Signal Processing
34(2), 1986. This module is a multichannel form, with a single estimate of the model.
"""

import numpy as np
lazy from scipy.linalg import solveh_banded

from icasep.dsp.arrays import Array, replace_nonfinite, split_segments
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import find_gaps, interpolate_intervals, select_intervals
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.dsp.spool import spool_blocks
from icasep.dsp.subsampling import select_segments

# The AR order times the channel count.
PREDICTOR_COUNT = 64
MIN_SAMPLES_PER_PREDICTOR = 10
# For a gap this long in all channels, or in more channels at once than this, the system of equations is large
# and its solution no better than linear interpolation.
LONG_GAP_SAMPLES = 256
MAX_MISSING_CHANNELS = 16
TRAINING_SEGMENT_COUNT = 32
TRAINING_SEGMENT_SAMPLES = 1024
SOLVER_BLOCK_VALUES = 1 << 16
# Relative to a channel's variance. Without it, a duplicate channel would make the covariance singular.
DIAGONAL_LOADING = 1e-7


def interpolate_autoregressive(
    mixture: Signal, clipping_polarity: Signal, valid_intervals: IntervalSet, mean: Array, std: Array
) -> Signal:
    """Replace the non-finite and clipped values of a mixture with their AR estimates.

    Parameters
    ----------
    mixture : Signal of shape (channel_count, sample_count)
    clipping_polarity : Signal of shape (channel_count, sample_count)
        1 or -1 where a value is at its upper or lower limit, and 0 elsewhere.
    valid_intervals : IntervalSet
    mean, std : ndarray of shape (channel_count,)
        Over `valid_intervals`.

    Returns
    -------
    Signal of shape (channel_count, sample_count)
    """
    channel_count, sample_count = mixture.channel_count, mixture.sample_count
    scale = np.where(std > 0, std, 1)[:, None]

    def standardize_known_values(stacked: Array) -> Array:
        values, polarity = np.split(stacked, 2)
        standardized: Array = np.where(
            np.isfinite(values) & (polarity == 0), (values - mean[:, None]) / scale, np.nan
        )
        return standardized

    stacked = StackedSignal([mixture, clipping_polarity])
    standardized: Signal = MappedSignal(stacked, standardize_known_values, channel_count)
    precision = _compute_precision_bands(_fit_ar_coefficients(standardized, valid_intervals))
    standardized = interpolate_intervals(standardized, _find_large_gaps(standardized))

    def repair_block(start: int, stop: int) -> Array:
        read_start, read_stop = max(start - LONG_GAP_SAMPLES, 0), min(stop + LONG_GAP_SAMPLES, sample_count)
        filled = _solve_missing_values(standardized.read(read_start, read_stop), precision)
        estimate = filled[:, start - read_start : stop - read_start] * scale + mean[:, None]
        observed = mixture.read(start, stop)
        # The true value of a clipped sample is at or beyond its limit.
        exceeds_limit_by = clipping_polarity.read(start, stop) * (estimate - replace_nonfinite(observed))
        return np.where(np.isfinite(observed) & (exceeds_limit_by <= 0), observed, estimate)

    block_length = max(SOLVER_BLOCK_VALUES // channel_count, 4 * LONG_GAP_SAMPLES)
    return spool_blocks(map_block_ranges(mixture, repair_block, block_length), channel_count)


def _find_large_gaps(signal: Signal) -> IntervalSet:
    """Find the gaps that are too long, or in too many channels, for AR interpolation."""
    gaps = IntervalSet.from_predicate(signal, lambda block: np.isnan(block).all(0))
    gaps = gaps.drop_shorter_than(LONG_GAP_SAMPLES)
    if signal.channel_count > MAX_MISSING_CHANNELS:
        gaps |= IntervalSet.from_predicate(
            signal, lambda block: np.isnan(block).sum(0) > MAX_MISSING_CHANNELS
        )
    return gaps


def _fit_ar_coefficients(signal: Signal, valid_intervals: IntervalSet) -> Array:
    """Fit B_k, of shape (order + 1, channel_count, channel_count), by least squares, so that E{e eᵀ} = I."""
    channel_count = signal.channel_count
    training_intervals = ~(~valid_intervals).drop_shorter_than(LONG_GAP_SAMPLES)
    training = select_intervals(interpolate_intervals(signal, find_gaps(signal)), training_intervals)
    training = select_segments(training, TRAINING_SEGMENT_COUNT, TRAINING_SEGMENT_SAMPLES)
    segment_length = min(training.sample_count, TRAINING_SEGMENT_SAMPLES)
    segments = split_segments(training.read(0, training.sample_count), segment_length)

    max_order = segments[0].size // (MIN_SAMPLES_PER_PREDICTOR * channel_count)
    order = min(max(PREDICTOR_COUNT // channel_count, 1), max_order)
    lagged = np.vstack([segments[..., order - lag : segment_length - lag] for lag in range(order + 1)])
    lagged = lagged.reshape(len(lagged), -1)
    covariance = lagged @ lagged.T / lagged.shape[1] + DIAGONAL_LOADING * np.eye(len(lagged))
    # The first block row of the inverse covariance is the prediction error filter, up to a left factor.
    error_filter = np.linalg.solve(covariance, np.eye(len(covariance), channel_count)).T
    coefficients = np.linalg.solve(np.linalg.cholesky(error_filter[:, :channel_count]), error_filter)
    return coefficients.reshape(channel_count, order + 1, channel_count).swapaxes(0, 1)


def _compute_precision_bands(coefficients: Array) -> Array:
    """Compute the autocorrelation of B_k. Entry (l, i, j) is the weight of x_i(t) x_j(t + l) in Σ |e|²."""
    lag_count = len(coefficients)
    return np.array(
        [(coefficients[lag:].mT @ coefficients[: lag_count - lag]).sum(0) for lag in range(lag_count)]
    )


def _solve_missing_values(block: Array, precision: Array) -> Array:
    """Replace the NaN in `block` with the values that minimise Σ |e|², by solving banded normal equations."""
    if not np.isnan(block).any():
        return block
    order = len(precision) - 1
    times, channels = np.nonzero(np.isnan(block).T)
    values = np.nan_to_num(block)

    # Half the gradient of Σ |e|² with every unknown at zero.
    padded = np.pad(values, ((0, 0), (order, order)), "edge")
    unique_times, time_indices = np.unique(times, return_inverse=True)
    gradient = precision[0] @ values[:, unique_times]
    for lag in range(1, order + 1):
        later, earlier = unique_times + order + lag, unique_times + order - lag
        gradient += precision[lag] @ padded[:, later] + precision[lag].T @ padded[:, earlier]

    # Half the Hessian with respect to the unknowns, in LAPACK's lower banded storage.
    band_count = (np.searchsorted(times, times + order, "right") - np.arange(len(times))).max()
    bands = np.zeros((band_count, len(times)))
    for offset in range(band_count):
        length = len(times) - offset
        lags = times[offset:] - times[:length]
        weights = precision[lags.clip(0, order), channels[:length], channels[offset:]]
        bands[offset, :length] = weights * (lags <= order)

    values[channels, times] = solveh_banded(
        bands, -gradient[channels, time_indices], lower=True, check_finite=False
    )
    return values
