"""The mean, covariance and extrema of a signal, in one pass."""

from typing import Literal, NamedTuple, cast

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean, compute_inner_products, sum_rows
from icasep.dsp.signal import Signal, subtract_offset
from icasep.ica.scan.clipping import Extrema
from icasep.ica.scan.truncated_pca import ImplicitCovariance

# A channel whose standard deviation is at most this fraction of its mean is constant up to rounding error.
MAX_CONSTANT_RELATIVE_STD = 1e-15


class Moments(NamedTuple):
    mean: Array
    """Of shape (channel_count,)."""
    covariance: Array
    """Of shape (channel_count, channel_count), or an `ImplicitCovariance`. Zero for a constant channel."""
    extrema: Extrema


def compute_median_and_spread(sorted_samples: Array) -> tuple[Array, Array]:
    """Compute each sorted row's median, and the larger distance from it to the 1st or 99th percentile."""
    sample_count = sorted_samples.shape[1]
    median, tail_count = sorted_samples[:, sample_count // 2], max(sample_count // 100, 1)
    low, high = sorted_samples[:, tail_count], sorted_samples[:, -1 - tail_count]
    return median, np.maximum(high - median, median - low)


def compute_moments(mixture: Signal, sorted_subsample: Array, n_components: float | None) -> Moments:
    """Compute the moments of a mixture in float64.

    Parameters
    ----------
    mixture : Signal of shape (channel_count, sample_count)
    sorted_subsample : ndarray of shape (channel_count, subsample_length)
        A subsample of `mixture`, with each row sorted.
    n_components : float or None
        If given, the covariance is an `ImplicitCovariance` for this many principal components.
    """
    median, spread = compute_median_and_spread(sorted_subsample)
    # Only an offset that is large for its channel would cause cancellation, and needs to be subtracted.
    shift = median * (np.abs(median) > spread)
    # BLAS processes interleaved channels four at a time. Other small counts are faster deinterleaved.
    layout: Literal["C", "K"] = "C" if mixture.channel_count < 8 and mixture.channel_count != 4 else "K"
    extrema_by_block = []

    def compute_sums(block: Array) -> list[Array]:
        extrema_by_block.append(Extrema.from_block(block))
        x = subtract_offset(block, shift) if shift.any() else block.astype(np.float64, layout, copy=False)
        return [sum_rows(x), np.vecdot(x, x) if n_components else compute_inner_products(x, x)]

    shifted_mean, second_moment = compute_block_mean(mixture, compute_sums)
    mean, extrema = shift + shifted_mean, Extrema.merge(extrema_by_block)
    max_constant_variance = (MAX_CONSTANT_RELATIVE_STD * mean) ** 2
    if n_components:
        variance = second_moment - shifted_mean**2
        variance = np.where(variance <= max_constant_variance, 0, variance)
        return Moments(mean, cast(Array, ImplicitCovariance(mixture, mean, variance, n_components)), extrema)
    covariance = second_moment - np.outer(shifted_mean, shifted_mean)
    is_active = ~(np.diag(covariance) <= max_constant_variance)
    return Moments(mean, np.where(np.outer(is_active, is_active), covariance, 0), extrema)
