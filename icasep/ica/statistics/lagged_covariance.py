"""Time-lagged covariance matrices, as used by AMUSE and SOBI."""

from collections.abc import Sequence

import numpy as np

from icasep.dsp.arrays import Array, symmetrize_matrix
from icasep.dsp.blocks import choose_block_length, compute_block_mean, compute_inner_products
from icasep.dsp.signal import Signal
from icasep.errors import InputError
from icasep.formatting import format_option


def compute_lagged_covariances(signal: Signal, lags: Sequence[int]) -> Array:
    """Compute ½ (C + Cᵀ) with C = E{z(t) z(t + τ)ᵀ} for each lag τ, taking z as zero beyond its end.

    Parameters
    ----------
    signal : Signal of shape (channel_count, sample_count)
        z, with zero mean.
    lags : sequence of int
        In samples, up to half of `sample_count`.

    Returns
    -------
    ndarray of shape (lag_count, channel_count, channel_count)
    """
    max_lag = max(lags)
    if 2 * max_lag > signal.sample_count:
        raise InputError(
            f"A lag of {max_lag} exceeds half of the {signal.sample_count} samples. "
            f"Use a shorter {format_option('lag')}."
        )

    def sum_block(z: Array) -> list[Array]:
        length = z.shape[1] - max_lag
        return [np.array([compute_inner_products(z[:, :length], z[:, lag : lag + length]) for lag in lags])]

    block_length = max(choose_block_length(signal), max_lag)
    covariances = compute_block_mean(signal, sum_block, lookahead_samples=max_lag, block_length=block_length)[
        0
    ]
    return symmetrize_matrix(covariances)


def compute_gap_standard_error(whitened: Signal) -> float:
    """Compute the sampling error of the gap between two eigenvalues of a lagged covariance of white noise."""
    return float(2 / np.sqrt(whitened.sample_count))
