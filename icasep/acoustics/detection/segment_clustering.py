"""Initial classes for the cACGMM, from spectral clustering of the segments' spatial signatures."""

import numpy as np

from icasep.acoustics.cacgmm import SEGMENT_FRAMES, CacgmmObservations
from icasep.acoustics.spatial_features import compute_spatial_signatures
from icasep.dsp.arrays import Array, normalize_rows


def initialize_classes(folds: list[CacgmmObservations], class_count: int) -> tuple[Array, Array]:
    """Cluster the segments.

    Returns
    -------
    scatter : ndarray of shape (bin_count, dimension_count², class_count)
    eigenvalues : ndarray of shape (class_count,)
        Of the segments' affinity, in descending order. Each position contributes a large one.
    """
    scatter = np.concatenate(
        [_sum_segments(fold.outer_products * fold.saliency[:, None]) for fold in folds], 2
    )
    saliency = np.hstack([_sum_segments(fold.saliency) for fold in folds])
    segment_indices = np.concatenate([fold.segment_indices for fold in folds])
    signatures = compute_spatial_signatures(scatter)
    joint_saliency = saliency.T @ saliency
    is_nonadjacent = np.abs(segment_indices[:, None] - segment_indices) > 1
    affinity = signatures @ signatures.T * is_nonadjacent / (joint_saliency + joint_saliency.mean() / 10)
    eigenvalues, eigenvectors = np.linalg.eigh(affinity)
    embedding = normalize_rows(
        eigenvectors[:, -class_count:] * np.abs(eigenvalues[-class_count:]) ** 0.5 + 1e-9
    )
    return scatter @ _cluster_by_ward(embedding, class_count).T, eigenvalues[::-1][:class_count]


def _sum_segments(values: Array) -> Array:
    """Sum the frames of each segment, along the last axis."""
    sums = values.reshape(-1, SEGMENT_FRAMES) @ np.ones(SEGMENT_FRAMES, np.float32)
    return np.asarray(sums).reshape(*values.shape[:-1], -1)


def _cluster_by_ward(points: Array, cluster_count: int) -> Array:
    """Cluster unit vectors by Ward's linkage, into a membership of shape (cluster_count, point_count).

    Importing SciPy's implementation would take longer than running this one.
    """
    membership, sizes = np.eye(len(points), dtype=np.float32), np.ones(len(points))
    cost = np.maximum(2 - 2 * points @ points.T, 0).astype(float)
    np.fill_diagonal(cost, np.inf)
    for _ in range(len(points) - cluster_count):
        i, j = divmod(int(cost.argmin()), len(cost))
        # The Lance-Williams update.
        merged_cost = (sizes + sizes[i]) * cost[i] + (sizes + sizes[j]) * cost[j] - sizes * cost[i, j]
        cost[i] = cost[:, i] = merged_cost / (sizes + sizes[i] + sizes[j])
        cost[j] = cost[:, j] = np.inf
        sizes[i] += sizes[j]
        membership[i] += membership[j]
        membership[j] = 0
    return np.asarray(membership[membership.any(1)])
