"""Marginal statistics of each channel, and dither to regularise them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import BLOCK_VALUES, compute_block_mean, map_blocks, sum_rows
from icasep.dsp.signal import Signal

MAX_MEDIAN_SAMPLES = 4096


class NonGaussianity(NamedTuple):
    """Arrays of shape (channel_count,). Both measures are zero for a Gaussian."""

    kurtosis: Array
    negentropy: Array


def compute_non_gaussianity(signal: Signal) -> NonGaussianity:
    """Compute the excess kurtosis and approximate negentropy of channels with zero mean and unit variance.

    The negentropy is J(y) ≈ k₁ E{y exp(-y²/2)}² + k₂ (E{exp(-y²/2)} - √½)².

    References
    ----------
    A. Hyvärinen, "New approximations of differential entropy for independent component analysis and
    projection pursuit", Advances in Neural Information Processing Systems (NIPS 1997).
    """

    def compute_sums(y: Array) -> list[Array]:
        squared = y * y
        gaussian = np.exp(-0.5 * squared)
        return [sum_rows(squared), np.vecdot(squared, squared), np.vecdot(y, gaussian), sum_rows(gaussian)]

    variance, fourth_moment, odd_term, even_term = compute_block_mean(signal, compute_sums)
    k1, k2 = 36 / (8 * np.sqrt(3) - 9), 24 / (16 * np.sqrt(3) - 27)
    negentropy = k1 * odd_term**2 + k2 * (even_term - np.sqrt(0.5)) ** 2
    return NonGaussianity(np.where(variance > 0, fourth_moment / variance**2 - 3, 0), negentropy)


def compute_peak_amplitudes(signal: Signal) -> Array:
    """Compute the largest magnitude of each channel, ignoring NaN."""
    peaks = np.zeros(signal.channel_count)
    for block_peaks in map_blocks(signal, lambda block: np.fmax.reduce(np.abs(block), axis=1)):
        peaks = np.fmax(peaks, block_peaks)
    return peaks


def is_sparse(rows: Array, max_median: float = 0.1) -> Array:
    """Test, for each row of unit variance, whether its median magnitude is below `max_median`."""
    stride = rows.shape[1] // MAX_MEDIAN_SAMPLES + 1
    has_small_median: Array = np.median(np.abs(rows[:, ::stride]), axis=1) < max_median
    return has_small_median


def add_dither(rows: Array, std: Array | float) -> Array:
    """Add Gaussian noise with a fixed seed. `std` is a scalar or has shape (row_count,)."""
    generate_noise = _generate_cached_noise if rows.size <= BLOCK_VALUES else _generate_noise
    dithered: Array = rows + np.reshape(std, (-1, 1)).astype(np.float32) * generate_noise(rows.shape)
    return dithered


def _generate_noise(shape: tuple[int, ...]) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


_generate_cached_noise = lru_cache(maxsize=2)(_generate_noise)
