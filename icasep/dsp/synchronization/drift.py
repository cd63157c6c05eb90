"""Clock drift: the common slope of the lags, which lie on one line for each source and each part."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array


class DriftThresholds(NamedTuple):
    """When a slope of the lags is clock drift.

    A speaker who moves tilts one line slightly. Drift tilts every line, by more than its scatter.
    """

    max_drift: float = 2000e-6
    """In seconds per second."""
    lag_precision_seconds: float = 5e-6
    """The scale of the robust fit."""
    min_total_seconds: float = 25e-6
    """The drift that must accumulate over the overlap."""
    min_score_ratio: float = 1.6
    """The score of the fitted slope over that of zero slope."""
    min_score_ratio_same_start: float = 3.5
    """The same for tracks that start together, which probably share a clock."""
    min_score_same_start: float = 6
    """Three or four scattered lags may lie on a line by chance. Each pair on the line scores up to 1."""
    same_start_seconds: float = 0.01


DRIFT = DriftThresholds()
MAX_LAG_COUNT = 1000
MAX_PAIR_COUNT = 5000
MAX_SLOPE_CANDIDATES = 500
REWEIGHTING_ITERATIONS = 10


def estimate_drift(times: Array, lags: Array, known_drift: float = 0) -> float:
    """Fit the slope that puts the most pairs of lags on one line.

    Unless `known_drift` has already been removed from the lags, return 0 if the slope is not significant.
    """
    stride = len(times) // MAX_LAG_COUNT + 1
    times, lags = times[::stride], lags[::stride]
    i, j = np.triu_indices(len(times), 1)
    time_steps, lag_steps = times[j] - times[i], lags[j] - lags[i]
    pair_indices = np.flatnonzero(np.abs(lag_steps) < DRIFT.max_drift * time_steps)
    pair_indices = pair_indices[:: len(pair_indices) // MAX_PAIR_COUNT + 1]
    if not len(pair_indices):
        return 0
    time_steps, lag_steps = time_steps[pair_indices], lag_steps[pair_indices]

    def score_pairs(slope: float) -> Array:
        scores: Array = 1 / (1 + np.abs(lag_steps - slope * time_steps) / DRIFT.lag_precision_seconds)
        return scores

    pair_slopes = np.sort(lag_steps / time_steps)
    candidates = [0.0, *pair_slopes[:: len(pair_slopes) // MAX_SLOPE_CANDIDATES + 1].tolist()]
    slope = max(candidates, key=lambda candidate: score_pairs(candidate).sum())
    for _ in range(REWEIGHTING_ITERATIONS):
        weights = score_pairs(slope) ** 2 * time_steps
        slope = float(weights @ lag_steps / (weights @ time_steps))
    if known_drift:
        return slope

    has_same_start = abs(np.median(lags)) < DRIFT.same_start_seconds
    min_ratio = DRIFT.min_score_ratio_same_start if has_same_start else DRIFT.min_score_ratio
    is_significant = score_pairs(slope) @ time_steps > min_ratio * score_pairs(0) @ time_steps
    is_significant &= not has_same_start or score_pairs(slope).sum() > DRIFT.min_score_same_start
    return slope if is_significant and abs(slope) * np.ptp(times) > DRIFT.min_total_seconds else 0
