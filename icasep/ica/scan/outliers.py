"""Detection of isolated extreme samples, which do not follow the mixing model, by Mahalanobis distance."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.signal import LinearTransformSignal, Signal, subtract_offset
from icasep.dsp.subsampling import select_subsample
from icasep.ica.whitening import compute_regularized_whitening


class OutlierThresholds(NamedTuple):
    """When a sample is an outlier, and when recurring outliers are a source instead."""

    inlier_quantile: float = 0.99
    min_distance_ratio: float = 5
    """An outlier's distance over that quantile of the distances."""
    min_gap_ratio: float = 4
    """An outlier's distance over that of every inlier. A heavy-tailed source leaves no such gap."""
    min_source_event_count: int = 5
    """This many separate events in one direction are a source, such as clicks or a stimulator."""
    max_compared_events: int = 256
    min_parallel_cosine: float = 0.99
    """Between two events that have the same direction."""
    min_channel_cosine: float = 0.98
    """Between an event and the channel, or channels, to which it is confined."""


OUTLIER_THRESHOLDS = OutlierThresholds()


def find_outliers(mixture: Signal, median: Array, spread: Array) -> Array:
    """Find the isolated samples that lie far outside the distribution of the others.

    Parameters
    ----------
    mixture : Signal of shape (channel_count, sample_count)
    median, spread : ndarray of shape (channel_count,)
        A robust location of each channel, and the largest typical deviation from it.

    Returns
    -------
    ndarray of shape (outlier_count,)
        Sample indices, in ascending order.
    """
    thresholds = OUTLIER_THRESHOLDS
    is_constant = spread == 0
    scale = np.where(is_constant, np.maximum(1e-9 * np.abs(median), 1e-100), spread)

    def standardize_block(block: Array) -> Array:
        deviations = subtract_offset(block, median)
        deviations *= 1 / scale[:, None]
        return np.clip(deviations, -1e100, 1e100, out=deviations)

    subsample = select_subsample(mixture, max(4096, 32 * mixture.channel_count))
    inliers = standardize_block(subsample.read(0, subsample.sample_count))
    inliers = inliers[:, np.abs(inliers).max(0) <= thresholds.min_distance_ratio]
    if inliers.shape[1] <= mixture.channel_count:
        return np.empty(0, np.intp)
    whitening = compute_regularized_whitening(inliers @ inliers.T / inliers.shape[1], min_eigenvalue=1e-8)
    inlier_distance = np.quantile(_compute_column_norms(whitening @ inliers), thresholds.inlier_quantile)
    dtype = np.float32 if scale.min() > 1e-15 and scale.max() < 1e15 else np.float64
    whitened = LinearTransformSignal(mixture, (whitening / scale).astype(dtype), median)

    indices = _find_distant_samples(whitened, thresholds.min_distance_ratio * inlier_distance)
    if not len(indices):
        return indices
    samples = mixture.read_segments(indices, 1)
    directions = normalize_rows(standardize_block(samples).T)
    outliers: Array = indices[~_is_source_event(indices, samples, directions, is_constant)]
    return outliers


def _find_distant_samples(whitened: Signal, min_distance: float) -> Array:
    """Find the samples beyond both `min_distance` and the first wide gap in the sorted distances."""

    def measure_block(start: int, stop: int) -> tuple[Array, Array, float]:
        """Return the indices and distances of the distant samples, and the largest other distance."""
        distances = _compute_column_norms(whitened.read(start, stop))
        # Overflow can give NaN, which counts as distant.
        distant = np.flatnonzero(~(distances <= min_distance))
        large_distances = np.fmin(distances[distant], 1e150, dtype=float)
        distances[distant] = 0
        return start + distant, large_distances, distances.max()

    results = zip(*map_block_ranges(whitened, measure_block), strict=True)
    indices, distances, inlier_maxima = map(np.hstack, results)
    sorted_distances = np.r_[inlier_maxima.max(), np.sort(distances)]
    gaps = np.flatnonzero(sorted_distances[1:] > OUTLIER_THRESHOLDS.min_gap_ratio * sorted_distances[:-1])
    if not len(gaps):
        return np.empty(0, np.intp)
    beyond_gap: Array = indices[distances > sorted_distances[gaps[0]]]
    return beyond_gap


def _compute_column_norms(columns: Array) -> Array:
    norms: Array = np.sqrt(np.einsum("it,it->t", columns, columns))
    return norms


def _is_source_event(indices: Array, samples: Array, directions: Array, is_constant: Array) -> Array:
    """Test whether each distant sample belongs to a sparse source rather than a fault.

    `samples` has shape (channel_count, len(indices)), and the unit vectors `directions` the transposed shape.
    """
    thresholds = OUTLIER_THRESHOLDS
    event_directions = directions[np.diff(indices, prepend=-2) > 1][: thresholds.max_compared_events]
    parallel_counts = (np.abs(directions @ event_directions.T) > thresholds.min_parallel_cosine).sum(1)
    is_recurring = parallel_counts >= thresholds.min_source_event_count
    # Faults recur too: in a single active channel, or as one placeholder value in all channels.
    is_in_one_channel = (np.abs(directions[:, ~is_constant]) > thresholds.min_channel_cosine).any(1)
    is_placeholder = np.ptp(samples, axis=0) == 0
    # In a channel that is otherwise digital silence, any signal is distant.
    is_in_silent_channel = np.linalg.norm(directions[:, is_constant], axis=1) > thresholds.min_channel_cosine
    is_source: Array = is_recurring & ~is_in_one_channel
    if is_in_silent_channel.sum() >= thresholds.min_source_event_count:
        is_source |= is_in_silent_channel
    if not is_constant.all():
        is_source &= ~is_placeholder
    return is_source
