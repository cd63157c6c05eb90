"""Permutation alignment by activity: a source's power envelope is correlated across frequency bins.

References
----------
H. Sawada, S. Araki and S. Makino, "Underdetermined convolutive blind source separation via frequency bin-wise
clustering and permutation alignment", IEEE Trans. Audio, Speech, and Language Processing 19(3), 2011.
"""

import numpy as np

from icasep.acoustics.permutation_alignment.permutations import (
    apply_permutations,
    create_identity_permutations,
    permute_unmixing,
    refine_permutations,
)
from icasep.acoustics.whitened_stft import WhitenedStft, compute_occupancy
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.smoothing import compute_moving_sum
from icasep.dsp.stft import Stft

# The occupied band ends at the last bin of higher occupancy.
MIN_OCCUPANCY = 0.01
# As fractions of the occupied band: the bins that seed k-means, and the half-widths of the neighbourhoods.
SEED_BAND_FRACTIONS = (0.04, 0.1, 0.25)
NEIGHBORHOOD_BAND_FRACTIONS = (1 / 256, 1 / 32, 1 / 8)
# Bins are summed in about this many groups, which is finer than any neighbourhood.
GROUP_COUNT = 512
# In this lowest part of the band, a partial of a voice follows its harmonics better than its adjacent bins.
HARMONIC_BAND_FRACTION = 1 / 5
HARMONIC_WEIGHTS_BY_RATIO = {2: 1, 3: 1, 1 / 2: 1, 3 / 2: 0.5, 2 / 3: 0.5}
# Slower changes in level, such as pauses, may be common to several speakers.
TREND_WINDOW_FRAMES = 13
ITERATION_COUNT = 4


def align_by_activity(whitened: WhitenedStft, unmixing: Array, *, global_search: bool = True) -> Array:
    """Permute the rows of `unmixing`, of shape (dimension_count, dimension_count, bin_count), in each bin."""
    permutations = estimate_permutations(
        whitened.compute_powers(unmixing), whitened.bin_power, global_search=global_search
    )
    return permute_unmixing(unmixing, permutations)


def realign_outputs(outputs: Signal, stft: Stft) -> Signal:
    """Align separated signals again in `stft`. Short frames resolve the syllables that long ones blur."""
    spectra = stft.compute_stft(outputs)
    powers = compute_power(spectra)
    spectra = apply_permutations(spectra, estimate_permutations(powers, _compute_bin_power(powers)))
    return InMemorySignal(stft.compute_istft(spectra, 0, 0, outputs.sample_count))


def estimate_permutations(powers: Array, bin_power: Array, *, global_search: bool = True) -> Array:
    """Estimate which output holds each source in each frequency bin.

    Parameters
    ----------
    powers : ndarray of shape (source_count, bin_count, frame_count)
    bin_power : ndarray of shape (bin_count,)
        The mean power of the mixture.
    global_search : bool
        Whether to start with k-means over all bins. Otherwise most bins must be aligned already.

    Returns
    -------
    ndarray of shape (bin_count, source_count)
    """
    occupied_count = int(
        np.count_nonzero(np.maximum.accumulate(compute_occupancy(bin_power)[::-1]) > MIN_OCCUPANCY)
    )
    features = (
        _compute_activity_features(powers[:, :occupied_count])
        * _compute_bin_weights(bin_power)[:occupied_count]
    )
    all_permutations = create_identity_permutations(len(bin_power), len(powers))
    permutations = all_permutations[:occupied_count]
    if global_search:
        candidates = [
            _run_kmeans(features, features[int(fraction * occupied_count)], permutations)
            for fraction in SEED_BAND_FRACTIONS
        ]
        permutations, _ = max(candidates, key=lambda candidate: candidate[1])
    bin_indices = np.arange(occupied_count)[:, None]
    for _iteration in range(ITERATION_COUNT):
        scores = features @ _predict_features(features[bin_indices, permutations]).mT
        permutations = refine_permutations(scores, permutations)
    all_permutations[:occupied_count] = permutations
    return all_permutations


def compute_alignment_confidence(powers: Array) -> Array:
    """Correlate the activity in each frequency bin with that in nearby bins, excluding the adjacent ones.

    `powers` has shape (source_count, bin_count, frame_count), and the result (bin_count,).
    """
    bin_power = _compute_bin_power(powers)
    features = _compute_activity_features(powers)
    outer_half_width = max(4, round(NEIGHBORHOOD_BAND_FRACTIONS[-1] * compute_occupancy(bin_power).sum()))
    outer_sum, inner_sum = (
        compute_moving_sum(features * _compute_bin_weights(bin_power), 0, 2 * half_width + 1)
        for half_width in (outer_half_width, 3)
    )
    correlation: Array = np.vecdot(_normalize_bins(features), _normalize_bins(outer_sum - inner_sum)).sum(1)
    return correlation


def _compute_bin_power(powers: Array) -> Array:
    bin_power: Array = powers.mean((0, 2), dtype=float) + 1e-30
    return bin_power


def _compute_bin_weights(bin_power: Array) -> Array:
    """Give empty bins no weight, and strong bins slightly more than the others."""
    weights: Array = compute_occupancy(bin_power) * (bin_power / bin_power.mean()) ** 0.1
    return weights.astype(np.float32)[:, None, None]


def _compute_activity_features(powers: Array) -> Array:
    """Concatenate power ratios and detrended log powers: (bin_count, source_count, 2 * frame_count)."""
    relative_powers = powers / (powers.mean(2, keepdims=True) + np.float32(1e-30))
    power_ratios = relative_powers / (relative_powers.sum(0) + np.float32(1e-3 * len(powers)))
    log_powers = np.log(relative_powers + np.float32(0.03))
    log_powers -= log_powers.mean(0)
    window_sums = compute_moving_sum(log_powers, 2, TREND_WINDOW_FRAMES)
    features = [power_ratios - power_ratios.mean(0), log_powers - window_sums / TREND_WINDOW_FRAMES]
    centered = [
        np.ascontiguousarray((feature - feature.mean(2, keepdims=True)).swapaxes(0, 1))
        for feature in features
    ]
    return np.concatenate([_normalize_bins(feature) for feature in centered], axis=2)


def _compute_inverse_norms(features: Array) -> Array:
    flat = features.reshape(len(features), features.shape[1] * features.shape[2])
    inverse_norms: Array = (np.vecdot(flat, flat) + np.float32(1e-9)) ** -0.5
    return inverse_norms[:, None, None]


def _normalize_bins(features: Array) -> Array:
    """Scale each bin's features to unit norm, in place."""
    features *= _compute_inverse_norms(features)
    return features


def _run_kmeans(features: Array, centroids: Array, permutations: Array) -> tuple[Array, float]:
    """Run k-means with one output per cluster in each bin. Return the permutations and their score."""
    flat = features.reshape(-1, features.shape[2])
    identity = np.eye(permutations.shape[1], dtype=np.float32)
    for _ in range(ITERATION_COUNT):
        permutations = refine_permutations(
            (flat @ centroids.T).reshape(*permutations.shape, -1), permutations
        )
        centroids = identity[permutations.argsort(1).ravel()].T @ flat
    return permutations, float(np.sum(centroids**2))


def _predict_features(aligned: Array) -> Array:
    """Predict each bin's features from its neighbourhoods and its harmonics."""
    bin_count = len(aligned)
    group_size = max(1, bin_count // GROUP_COUNT)
    groups = aligned[::group_size].copy()
    for offset in range(1, group_size):
        members = aligned[offset::group_size]
        groups[: len(members)] += members

    half_widths = [max(1, round(fraction * len(groups))) for fraction in NEIGHBORHOOD_BAND_FRACTIONS]
    sums = [compute_moving_sum(groups, 0, 2 * half_width + 1) for half_width in half_widths]
    scales = [_compute_inverse_norms(total) for total in sums]
    group_predictions = np.sum([total * scale for total, scale in zip(sums, scales, strict=True)], axis=0)

    low_groups = np.arange(1, int(HARMONIC_BAND_FRACTION * len(groups)) + 1)
    smoothed = compute_moving_sum(groups[: 3 * len(low_groups) + 3], 0, 3)
    harmonics = [
        weight * smoothed[(ratio * (low_groups + 0.5)).astype(int)]
        for ratio, weight in HARMONIC_WEIGHTS_BY_RATIO.items()
    ]
    group_predictions[low_groups] += 2 * _normalize_bins(np.sum(harmonics, axis=0))

    group_indices = np.arange(bin_count) // group_size
    predictions: Array = group_predictions[group_indices]
    # A bin must not contribute to its own prediction.
    predictions -= aligned * np.sum(scales, axis=0)[group_indices]
    return predictions
