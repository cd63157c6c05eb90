"""Separation metrics against reference sources: SI-SDR and the Amari index."""

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.blocks import compute_block_mean, sum_rows
from icasep.dsp.signal import Signal, StackedSignal, subtract_offset


def compute_joint_covariance(signals: list[Signal]) -> Array:
    """Compute the covariance matrix of the stacked channels of `signals`, over the samples without gaps."""
    stacked = StackedSignal(signals)
    shift = np.nan_to_num(stacked.read(0, 1)[:, 0]).astype(np.float64)

    def compute_sums(block: Array) -> list[Array]:
        is_valid = np.isfinite(block).all(0)
        x = subtract_offset(block if is_valid.all() else block[:, is_valid], shift)
        return [is_valid.sum(), sum_rows(x), x @ x.T]

    valid_fraction, first_moment, second_moment = compute_block_mean(stacked, compute_sums)
    covariance: Array = (
        second_moment / valid_fraction - np.outer(first_moment, first_moment) / valid_fraction**2
    )
    return covariance


def match_sources(similarity: Array) -> tuple[Array, Array]:
    """Return the (row, column) indices of the one-to-one assignment that maximises Σ similarity²."""
    return linear_sum_assignment(similarity**2, maximize=True)


def compute_si_sdr(correlation: Array) -> Array:
    """Compute the scale-invariant signal-to-distortion ratio ρ² / (1 - ρ²) in dB, from correlations ρ.

    References
    ----------
    J. Le Roux, S. Wisdom, H. Erdogan and J. R. Hershey, "SDR - half-baked or well done?", ICASSP 2019.
    """
    return to_decibels(correlation**2 / np.maximum(1 - correlation**2, 1e-300))


def compute_amari_index(gain_matrix: Array) -> float:
    """Compute the distance of W A from a scaled permutation, normalised to between 0 (exact) and 1.

    References
    ----------
    S. Amari, A. Cichocki and H. H. Yang, "A new learning algorithm for blind signal separation", Advances in
    Neural Information Processing Systems 8, 1996.
    """
    gains = np.abs(gain_matrix)
    errors = [
        (gains.sum(axis) / gains.max(axis) - 1).mean() / max(gains.shape[axis] - 1, 1) for axis in (0, 1)
    ]
    return float(np.mean(errors))
