"""Resolution of ICA's permutation and sign ambiguity against a set of reference sources."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.signal import Signal
from icasep.ica.statistics.metrics import compute_joint_covariance, match_sources


class SourceAssignment(NamedTuple):
    """A new order of the sources. Each field has shape (source_count,), and is indexed by new position."""

    order: Array
    """The source's previous index."""
    reference_indices: Array
    """The index of the matched reference, or -1 if there is none."""
    similarities: Array
    """The signed similarity to that reference, or 0 if there is none."""

    @property
    def signs(self) -> Array:
        signs: Array = np.where(self.similarities < 0, -1.0, 1.0)
        return signs


def correlate_sources(references: Signal, sources: Signal) -> tuple[Array, Array]:
    """Compute the correlation of every reference with every source.

    Returns
    -------
    correlations : ndarray of shape (reference_count, source_count)
        NaN where a signal is constant.
    reference_stds : ndarray of shape (reference_count,)
        The standard deviations of the references.
    """
    reference_count = references.channel_count
    covariance = compute_joint_covariance([references, sources])
    stds = np.sqrt(np.diag(covariance))
    return (covariance / stds / stds[:, None])[:reference_count, reference_count:], stds[:reference_count]


def compute_pattern_similarity(reference_mixing: Array, mixing: Array) -> Array:
    """Compute the cosine between the spatial patterns of two models, which is independent of source level.

    Parameters
    ----------
    reference_mixing : ndarray of shape (channel_count, reference_count)
    mixing : ndarray of shape (channel_count, source_count)
        For the same channels, in the same units.

    Returns
    -------
    ndarray of shape (reference_count, source_count)
    """
    # Without this weighting, the channel with the smallest unit would dominate.
    channel_norms = np.linalg.norm(reference_mixing, axis=1, keepdims=True)
    weights = np.where(channel_norms > 0, 1 / channel_norms, 0)
    cosines: Array = normalize_rows((reference_mixing * weights).T) @ normalize_rows((mixing * weights).T).T
    return cosines


def assign_sources(similarity: Array) -> SourceAssignment:
    """Give each source the index of its reference in the optimal one-to-one assignment.

    `similarity` is signed, and has shape (reference_count, source_count).
    """
    source_count = similarity.shape[1]
    references, sources = match_sources(similarity)
    # With fewer sources than references, some indices are out of range. Those sources take the unused ones.
    is_in_range = references < source_count
    order = np.full(source_count, -1)
    order[references[is_in_range]] = sources[is_in_range]
    order[order < 0] = np.setdiff1d(np.arange(source_count), order)

    reference_indices, similarities = np.full(source_count, -1), np.zeros(source_count)
    reference_indices[sources] = references
    similarities[sources] = similarity[references, sources]
    return SourceAssignment(order, reference_indices[order], similarities[order])


def match_by_sdr(sdr_db: Array) -> tuple[Array, Array]:
    """Pair references (rows) with estimates (columns), using the correlation that each SDR implies."""
    return match_sources(1 / np.sqrt(1 + 10 ** (-sdr_db / 10)))
