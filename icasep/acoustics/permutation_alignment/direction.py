"""Permutation alignment by direction: in weak reverberation, a steering vector is smooth over frequency.

This aligns what activity cannot: a band with only one source, or fricatives that alternate with voiced
speech.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from icasep.acoustics.permutation_alignment.permutations import (
    create_identity_permutations,
    permute_unmixing,
    refine_permutations,
)
from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power, to_bins_first
from icasep.dsp.smoothing import compute_moving_sum


class SwapThresholds(NamedTuple):
    """The gain that a swap needs, over the directions' local scatter, which reverberation raises."""

    min_outlier_gain: float = 5
    """For a single frequency bin."""
    min_discontinuity_gain: float = 8
    """For all bins above a frequency. Two directions that merely cross give up to 6."""
    max_discontinuity_count: int = 8


SWAP_THRESHOLDS = SwapThresholds()


def align_by_direction(whitened: WhitenedStft, unmixing: Array, half_width: int) -> Array:
    """Swap rows of W where their directions clearly match another source's in the nearby bins.

    Parameters
    ----------
    whitened : WhitenedStft
    unmixing : ndarray of shape (dimension_count, dimension_count, bin_count)
    half_width : int
        The number of bins on each side over which a direction is averaged.
    """
    steering_vectors = to_bins_first(whitened.compute_mixing(unmixing)).mT
    squared_norms = compute_power(steering_vectors).sum(2) + 1e-60
    power = squared_norms * compute_power(unmixing).sum(1).T
    weights = (power / power.sum(1, keepdims=True))[..., None]
    # The projector a aᴴ / |a|² has unit norm, and does not depend on the scale or phase of a.
    projectors = steering_vectors[..., None] * steering_vectors[..., None, :].conj()
    projectors = projectors.reshape(*squared_norms.shape, -1) / squared_norms[..., None]
    directions = np.concatenate([projectors.real, projectors.imag], axis=2)

    bins = np.arange(whitened.bin_count)[:, None]
    permutations = create_identity_permutations(whitened.bin_count, whitened.dimension_count)
    for correct_errors in (
        _correct_outliers,
        partial(_correct_discontinuities, gap_bins=half_width // 4),
        partial(_correct_discontinuities, gap_bins=half_width),
        _correct_outliers,
    ):
        correction = correct_errors(directions[bins, permutations], weights[bins, permutations], half_width)
        permutations = permutations[bins, correction]
    return permute_unmixing(unmixing, permutations)


def _correct_outliers(directions: Array, weights: Array, half_width: int) -> Array:
    """Return the permutations that match single bins to their neighbours."""
    bin_count, source_count, _ = directions.shape
    cost = weights * _compute_squared_distances(
        directions, _compute_local_mean(directions, weights, half_width)
    )
    band_costs = np.array_split(np.trace(cost, axis1=1, axis2=2), max(1, bin_count // (2 * half_width)))
    scatter = np.concatenate([np.full(len(band_cost), np.median(band_cost)) for band_cost in band_costs])
    cost -= SWAP_THRESHOLDS.min_outlier_gain * scatter[:, None, None] * np.eye(source_count)
    return refine_permutations(-cost, create_identity_permutations(bin_count, source_count))


def _correct_discontinuities(directions: Array, weights: Array, half_width: int, gap_bins: int) -> Array:
    """Return the permutations that undo swaps of all bins above a frequency.

    Two windows are compared across `gap_bins`, within which the transition may be irregular.
    """
    bin_count, source_count, _ = directions.shape
    permutations = create_identity_permutations(bin_count, source_count)
    window_half_width = max(2, half_width // 4)
    spacing = 2 * window_half_width + 1 + gap_bins
    if bin_count <= 2 * spacing:
        return permutations
    mean = _compute_local_mean(directions, weights, window_half_width)[window_half_width:-window_half_width]
    scatter = np.abs(1 - np.vecdot(mean, mean)).sum(1)
    cost = _compute_squared_distances(mean[spacing:], mean[:-spacing])
    matches = refine_permutations(-cost, permutations[: len(cost)])
    gain = np.trace(cost, axis1=1, axis2=2) - np.take_along_axis(cost, matches[:, None], axis=1).sum((1, 2))
    relative_gain = gain / (scatter[spacing:] + scatter[:-spacing] + 1e-4) * (1 - gap_bins / spacing) ** 2

    discontinuities: list[int] = []
    while (
        relative_gain.max() > SWAP_THRESHOLDS.min_discontinuity_gain
        and len(discontinuities) < SWAP_THRESHOLDS.max_discontinuity_count
    ):
        index = int(relative_gain.argmax())
        discontinuities.append(index)
        relative_gain[max(0, index - spacing) : index + spacing] = 0
    for index in sorted(discontinuities):
        upper_bins = slice(index + window_half_width + (spacing + 1) // 2, None)
        permutations[upper_bins] = matches[index][permutations[upper_bins]]
    return permutations


def _compute_local_mean(directions: Array, weights: Array, half_width: int) -> Array:
    weighted_sum, weight_sum = (
        compute_moving_sum(values.astype(np.float32), 0, 2 * half_width + 1)
        for values in (directions * weights, weights)
    )
    mean: Array = weighted_sum / (np.abs(weight_sum) + 1e-3)
    return mean


def _compute_squared_distances(first: Array, second: Array) -> Array:
    """Compare all pairs of directions, to shape (bin_count, source_count, source_count)."""
    distances: Array = (
        np.vecdot(first, first)[..., None] - 2 * first @ second.mT + np.vecdot(second, second)[:, None]
    )
    return distances
