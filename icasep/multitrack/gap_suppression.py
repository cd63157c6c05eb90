"""Suppression of crosstalk while another recorder has a gap, so that no filter can predict it.

Outside the gaps, the canceller shows which frames of a channel hold only crosstalk. A logistic regression
learns that from the channel's own spectrum and level, and mutes the frames of a gap in which it is confident.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array, standardize_rows
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft, round_to_power_of_two

FRAME_SECONDS = 0.032
BAND_EDGES_HZ = np.geomspace(80, 7000, 15)
# In frames: the averages of the spectrum, and the peak levels before and after a frame.
AVERAGE_HALF_WIDTHS = (0, 3, 12)
PEAK_WINDOW_LENGTHS = (5, 15, 41)
# The suppression rises from 0 over this range of the log odds that a frame is crosstalk.
LOG_ODDS_RANGE = (2, 3)
MAX_SUPPRESSION = 0.95
# A frame with more than this times the peak power of the known crosstalk is never muted.
MAX_CROSSTALK_EXCESS = 1.5
# The mean fraction of a gap's crosstalk that remains in a conversation, mostly where two people talk.
EXPECTED_RESIDUAL = 0.35
MIN_TRAINING_SECONDS = 10
RIDGE_PENALTY = 3
NEWTON_ITERATIONS = 8
LEVEL_FLOOR = 1e-4
EPSILON = 1e-30


def extend_crosstalk_into_gaps(
    channel: Array, crosstalk: Array, gaps: IntervalSet, sample_rate: float
) -> None:
    """Add to `crosstalk` the frames of `channel` within `gaps` that hold no target. Both arrays are 1-D."""
    if gaps.signal_length - gaps.sample_count < MIN_TRAINING_SECONDS * sample_rate:
        return
    hop_length = round_to_power_of_two(FRAME_SECONDS * sample_rate / 2)
    stft = Stft(2 * hop_length, hop_length)
    edges = np.unique((BAND_EDGES_HZ * stft.frame_length / sample_rate).astype(int).clip(max=hop_length))
    target = channel - np.median(channel) - crosstalk
    mixture_bands, target_bands, crosstalk_bands = (
        np.add.reduceat(
            compute_power(stft.compute_stft(InMemorySignal(row[None]))[0, : edges[-1]]), edges[:-1]
        )
        for row in (target + crosstalk, target, crosstalk)
    )
    target_power, crosstalk_power = target_bands.sum(0), crosstalk_bands.sum(0)
    total_power = target_power + crosstalk_power + EPSILON
    centers = hop_length * np.arange(len(total_power))
    is_outside_gaps = ~gaps.dilate(stft.frame_length).to_boolean_mask(0, int(centers[-1]) + 1)[centers]
    weights = is_outside_gaps * np.sqrt(np.minimum(total_power / (crosstalk_power.mean() + EPSILON), 3))

    features = _compute_features(mixture_bands)
    log_odds = _fit_logistic_regression(features, crosstalk_power / total_power, weights) @ features
    suppression = np.interp(compute_moving_average(log_odds, 1, (0,)), LOG_ODDS_RANGE, (0, MAX_SUPPRESSION))
    max_power = MAX_CROSSTALK_EXCESS * np.quantile(crosstalk_power, 0.995)
    suppression *= compute_moving_average(total_power, 1, (0,)) < max_power
    # The reverberation of what the gap omits lasts beyond it.
    in_gaps = IntervalSet(gaps.signal_length, gaps.ranges + np.array([0, 4 * hop_length]))
    suppression *= in_gaps.to_boolean_mask(0, int(centers[-1]) + 1)[centers]
    crosstalk += target * np.interp(np.arange(len(target)), centers, suppression)


def estimate_gap_residual(recorded: Sequence[IntervalSet]) -> Array:
    """Estimate the fraction of each channel's crosstalk that remains, unmeasured, in other channels' gaps."""
    fractions = np.array([1 - each.sample_count / (each.stops[-1] - each.starts[0]) for each in recorded])
    residual: Array = EXPECTED_RESIDUAL * (fractions.sum() - fractions) / (len(fractions) - 1)
    return residual


def _compute_features(band_power: Array) -> Array:
    """Describe the spectrum and the surrounding level of each frame, as (feature_count, frame_count)."""
    floor = LEVEL_FLOOR * band_power.mean() + EPSILON
    spectra = [
        np.log(compute_moving_average(band_power, width, (1,)) + floor) for width in AVERAGE_HALF_WIDTHS
    ]
    level = np.log(band_power.mean(0) + floor)
    peaks = [
        sliding_window_view(np.pad(level, padding, "edge"), length).max(1)
        for length in PEAK_WINDOW_LENGTHS
        for padding in ((length - 1, 0), (0, length - 1))
    ]
    # Reverberation makes the spectrum of a distant source change more slowly.
    flux = compute_moving_average(np.abs(np.gradient(spectra[0], axis=1)).mean(0), 7, (0,))
    return np.vstack([standardize_rows(np.vstack([*spectra, *peaks, flux])), np.ones(len(level))])


def _fit_logistic_regression(features: Array, probabilities: Array, weights: Array) -> Array:
    """Minimise the weighted cross-entropy with a ridge penalty, by Newton's method."""
    coefficients = np.zeros(len(features))
    for _ in range(NEWTON_ITERATIONS):
        predicted = (1 + np.tanh(coefficients @ features / 2)) / 2
        gradient = features @ (weights * (predicted - probabilities)) + RIDGE_PENALTY * coefficients
        hessian = (features * (weights * predicted * (1 - predicted))) @ features.T
        coefficients -= np.linalg.solve(hessian + RIDGE_PENALTY * np.eye(len(features)), gradient)
    return coefficients
