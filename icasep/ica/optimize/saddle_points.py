"""Saddle points of a contrast: midway between two sources the steps vanish, as they do at a maximum."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_inner_products, sum_rows
from icasep.dsp.signal import Signal
from icasep.dsp.subsampling import select_subsample
from icasep.ica.optimize.contrasts import Contrast

ROTATION_45_DEGREES = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


class ContrastSaddleThresholds(NamedTuple):
    """When rotating a pair of outputs by 45° shows that it was at a saddle point."""

    sample_count: int = 4096
    """The size of the subsample that is tested, if the signal is at least twice as long."""
    min_contrast_ratio: float = 1.05
    """The non-Gaussianity of the rotated pair, relative to that of the pair."""
    margin_standard_errors: float = 4
    """Required in addition, in standard errors of E{G(ν)}."""


THRESHOLDS = ContrastSaddleThresholds()


def escape_contrast_saddles(contrast: Contrast, whitened: Signal, unmixing: Array) -> Array | None:
    """Rotate by 45° each pair of outputs that is at a saddle point of the contrast.

    Parameters
    ----------
    contrast : Contrast
    whitened : Signal of shape (dimension_count, sample_count)
    unmixing : ndarray of shape (source_count, dimension_count)

    Returns
    -------
    ndarray of shape (source_count, dimension_count), or None if no pair is at a saddle point
    """
    if whitened.sample_count >= 2 * THRESHOLDS.sample_count:
        whitened = select_subsample(whitened, THRESHOLDS.sample_count)
    outputs = unmixing.astype(np.float32) @ whitened.read(0, whitened.sample_count)
    curvature = _compute_pair_curvature(contrast, outputs)
    if not curvature.max() > 0:
        return None
    candidates = np.argwhere(np.triu(curvature) > 0)
    candidates = candidates[np.argsort(-curvature[*candidates.T])[: len(unmixing)]]
    margin = THRESHOLDS.margin_standard_errors * contrast.gaussian_std / np.sqrt(whitened.sample_count)

    def is_saddle(pair: list[int]) -> bool:
        current = _measure_non_gaussianity(contrast, outputs[pair])
        rotated = _measure_non_gaussianity(contrast, ROTATION_45_DEGREES @ outputs[pair])
        return bool(rotated - THRESHOLDS.min_contrast_ratio * current > margin)

    saddles = list(filter(is_saddle, candidates.tolist()))
    return rotate_saddle_pairs(unmixing, saddles) if saddles else None


def rotate_saddle_pairs(unmixing: Array, pairs: Iterable[list[int]]) -> Array:
    """Rotate pairs of rows by 45° in a copy, skipping a pair that shares a row with one already rotated."""
    rotated, rotated_rows = unmixing.copy(), set[int]()
    for pair in pairs:
        if rotated_rows.isdisjoint(pair):
            rotated[pair] = ROTATION_45_DEGREES @ unmixing[pair]
            rotated_rows.update(pair)
    return rotated


def _compute_pair_curvature(contrast: Contrast, y: Array) -> Array:
    """Compute the contrast's second derivative by each pair's rotation angle; negative at a maximum."""
    g_prime = contrast.compute_score_derivative(y)
    beta = np.vecdot(contrast.compute_score(y.copy())[0], y)
    sign = np.sign(beta - sum_rows(g_prime))
    # Entry (i, j) is the curvature of output i's contrast as it rotates towards output j.
    one_sided = sign[:, None] * (compute_inner_products(g_prime, y * y) - beta[:, None])
    curvature: Array = one_sided + one_sided.T
    np.fill_diagonal(curvature, 0)
    return curvature


def _measure_non_gaussianity(contrast: Contrast, y: Array) -> float:
    """Compute Σ_i |E{G(y_i)} - E{G(ν)}|."""
    return float(np.abs(contrast.evaluate(y).mean(1) - contrast.gaussian_mean).sum())
