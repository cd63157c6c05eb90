"""Detection and removal of drift and steps, which violate the stationary mixing model.

The tests give only candidates: a slow source passes them too, so the caller compares fits with and without
the correction.

References
----------
J. von Neumann, "Distribution of the ratio of the mean square successive difference to the variance", Annals
of Mathematical Statistics 12(4), 1941.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.blocks import choose_block_length, map_blocks
from icasep.dsp.filters import apply_highpass
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import interpolate_intervals
from icasep.dsp.signal import Signal
from icasep.ica.scan.data_scan import DataScan, scan_data
from icasep.ica.scan.segment_offsets import OffsetCorrectedSignal


class DriftThresholds(NamedTuple):
    """When a linear combination of whitened channels is drift."""

    period_seconds: float = 1
    """Electrode drift is slower than this. Blinks and heartbeats extend to far higher frequencies."""
    default_sample_rate_hz: float = 250
    min_period_samples: int = 100
    min_period_count: int = 8
    """The period is shortened until the signal contains this many."""
    min_variance_ratio: float = 2.0
    """The variance of the segment means over half their mean square successive difference."""
    min_variance: float = 1e-4
    """Of the segment means."""
    min_segments_per_direction: int = 8
    """Limits the directions searched. Drift is among the strongest, and each one raises the null level."""
    min_cutoff_cycles: int = 4
    """The cutoff is not lowered past an octave whose upper edge has fewer cycles in the signal."""


class StepThresholds(NamedTuple):
    """When a change between segment means is a step."""

    median_filter_segments: int = 9
    min_distance_ratio: float = 5
    """The Mahalanobis distance of the change over the median distance."""
    min_source_event_count: int = 5
    """This many steps belong to a source."""


class OutlierSegmentThresholds(NamedTuple):
    """When the power of the outputs in a segment, over their median power, makes it an outlier."""

    min_majority_power_ratio: float = 8
    """In most of the outputs at once."""
    min_single_power_ratio: float = 25
    """In one output."""
    min_source_event_count: int = 5
    """This many separate events in one output are a source, such as blinks."""
    max_excluded_fraction: float = 0.25


DRIFT_THRESHOLDS = DriftThresholds()
STEP_THRESHOLDS = StepThresholds()
OUTLIER_SEGMENT_THRESHOLDS = OutlierSegmentThresholds()
MIN_SEGMENT_SAMPLES = 8


def has_drift(whitened: Signal, sample_rate: float | None) -> bool:
    """Test whether any linear combination of uncorrelated unit-variance channels drifts."""
    segment_length = _choose_segment_length(whitened.sample_count, sample_rate)
    if segment_length < MIN_SEGMENT_SAMPLES:
        return False
    means, _ = _compute_segment_moments(whitened, segment_length)
    return len(_find_drift_components(means)) > 0


def detrend_scan(
    whitened: Signal, scan: DataScan, sample_rate: float | None
) -> tuple[DataScan, float | None] | None:
    """Remove steps and drift with the mildest correction, since any filter makes the sources more Gaussian.

    Parameters
    ----------
    whitened : Signal of shape (dimension_count, valid_sample_count)
        The valid samples of `scan`, whitened.
    scan : DataScan
    sample_rate : float or None

    Returns
    -------
    (DataScan, float or None), or None if there are neither steps nor drift
        The corrected scan, and the cutoff in cycles per sample if it needed a high-pass filter.
    """
    segment_length = _choose_segment_length(whitened.sample_count, sample_rate)
    if segment_length < MIN_SEGMENT_SAMPLES:
        return None
    means, _ = _compute_segment_moments(whitened, segment_length)
    drift = _find_drift_components(means)
    if not len(drift):
        return None

    steps = _find_steps(means)
    if steps and not len(_find_drift_components(_center_between_steps(means, steps))):
        return _remove_steps(scan, np.array(steps), segment_length), None

    cutoff = _estimate_drift_bandwidth(drift) / (2 * segment_length)
    filtered = highpass_scan(scan, cutoff)
    if steps and cutoff * segment_length >= 0.5:
        # The filter turns each step into a transient.
        transients = _to_input_intervals(scan, np.array(steps), segment_length, margin_segments=3)
        filtered = filtered.exclude_intervals("steps", transients)
    return filtered, cutoff


def highpass_scan(scan: DataScan, cutoff: float) -> DataScan:
    """Filter the repaired signal of `scan` and scan it again. `cutoff` is in cycles per sample."""
    unrepaired_intervals = ~scan.valid_intervals - scan.faulty_intervals
    filtered = apply_highpass(interpolate_intervals(scan.repaired_signal, unrepaired_intervals), cutoff)
    # The filter leaves rounding error in a constant channel, which whitening would amplify to a source.
    is_constant = np.diag(scan.covariance) == 0
    return scan_data(filtered, scan.exclusions, is_constant.tolist(), n_components=scan.n_components)


def find_outlier_segments(
    outputs: Signal, scan: DataScan, sample_rate: float | None, *, include_single_output: bool = False
) -> IntervalSet | None:
    """Find the segments in which the power of most outputs rises far above its median.

    Parameters
    ----------
    outputs : Signal of shape (output_count, valid_sample_count)
        Approximately separated sources, for the valid samples of `scan`.
    scan : DataScan
    sample_rate : float or None
    include_single_output : bool
        Whether to include rare bursts in a single output.

    Returns
    -------
    IntervalSet or None
        In sample indices of the input. None if there are no such segments, or too many to exclude.
    """
    thresholds = OUTLIER_SEGMENT_THRESHOLDS
    segment_length = min(
        _choose_segment_length(outputs.sample_count, sample_rate), max(outputs.sample_count // 256, 32)
    )
    if segment_length < MIN_SEGMENT_SAMPLES:
        return None
    _, powers = _compute_segment_moments(outputs, segment_length)
    ratios = powers / (np.median(powers, axis=1, keepdims=True) + 1e-20)
    is_outlier = np.sort(ratios, axis=0)[(len(ratios) - 1) // 2] > thresholds.min_majority_power_ratio
    if include_single_output:
        is_burst = ratios > thresholds.min_single_power_ratio
        burst_counts = np.diff(is_burst.astype(int), prepend=0).clip(0).sum(1)
        is_outlier |= is_burst[burst_counts < thresholds.min_source_event_count].any(0)
    intervals = _to_input_intervals(scan, np.flatnonzero(is_outlier), segment_length, margin_segments=1)
    max_sample_count = thresholds.max_excluded_fraction * outputs.sample_count
    return intervals if 0 < intervals.sample_count < max_sample_count else None


def _choose_segment_length(sample_count: int, sample_rate: float | None) -> int:
    """Return half the shortest period that may be drift, in samples."""
    thresholds = DRIFT_THRESHOLDS
    period = thresholds.period_seconds * (sample_rate or thresholds.default_sample_rate_hz)
    period = min(max(period, thresholds.min_period_samples), sample_count // thresholds.min_period_count)
    return int(period) // 2


def _compute_segment_moments(signal: Signal, segment_length: int) -> tuple[Array, Array]:
    """Compute the mean and power of every complete segment, each of shape (channel_count, segment_count)."""

    def compute_moments(block: Array) -> Array:
        segments = split_segments(block, segment_length)
        return np.array([segments.mean(2), np.vecdot(segments, segments) / segment_length], float)

    block_length = -(-choose_block_length(signal) // segment_length) * segment_length
    means, powers = np.concatenate(list(map_blocks(signal, compute_moments, block_length)), axis=2)
    return means, powers


def _find_drift_components(means: Array) -> Array:
    """Find the combinations of segment means with a low von Neumann ratio, as (count, segment_count)."""
    thresholds, segment_count = DRIFT_THRESHOLDS, means.shape[1]
    _, singular_values, components = np.linalg.svd(means - means.mean(1, keepdims=True), full_matrices=False)
    max_count = segment_count // thresholds.min_segments_per_direction
    is_strong = singular_values[:max_count] ** 2 > thresholds.min_variance * segment_count
    components = components[:max_count][is_strong]
    differences = np.diff(components)
    ratios, directions = np.linalg.eigh(differences @ differences.T / 2)
    search_penalty = (1 + np.sqrt(len(components) / segment_count)) ** 2
    drift: Array = directions.T[ratios * thresholds.min_variance_ratio * search_penalty < 1] @ components
    return drift


def _estimate_drift_bandwidth(drift: Array) -> float:
    """Estimate the fraction of the band, a power of 1/2, in which `drift` exceeds its upper half's power."""
    thresholds = DRIFT_THRESHOLDS
    trend = np.linspace(drift[:, :2].mean(1), drift[:, -2:].mean(1), drift.shape[1], axis=1)
    power = np.abs(np.fft.rfft(drift - trend)) ** 2
    bin_count, fraction = power.shape[1], 1.0
    noise_floor = power[:, bin_count // 2 :].mean(1)
    while (first_bin := int(bin_count * fraction / 4)) >= thresholds.min_cutoff_cycles / 2:
        octave_power = power[:, first_bin : 2 * first_bin].mean(1)
        if (octave_power > thresholds.min_variance_ratio * (1 + 2 / np.sqrt(first_bin)) * noise_floor).any():
            break
        fraction /= 2
    return fraction


def _find_steps(means: Array) -> list[int]:
    """Find the indices of the few segments at which the means change abruptly and persistently."""
    thresholds = STEP_THRESHOLDS
    half_width = thresholds.median_filter_segments // 2
    padded = np.pad(means, ((0, 0), (half_width, half_width)), "edge")
    levels = np.median(sliding_window_view(padded, thresholds.median_filter_segments, axis=1), axis=2)

    # Whitening has shrunk the direction of a large step, so changes are measured against the typical ones.
    differences = np.diff(means)
    typical_count = max(differences.shape[1] - 2 * thresholds.min_source_event_count, 1)
    order = np.argsort(_compute_mahalanobis_distances(differences, differences))
    typical = differences[:, order[:typical_count]]
    distances = np.pad(_compute_mahalanobis_distances(levels[:, 2:] - levels[:, :-2], typical), 1)
    median_distance = np.median(_compute_mahalanobis_distances(means[:, 2:] - means[:, :-2], typical))

    candidates = np.flatnonzero(distances > thresholds.min_distance_ratio * median_distance)
    events = IntervalSet.from_indices(len(distances), candidates).dilate(2).ranges.tolist()
    steps = [start + int(distances[start:stop].argmax()) for start, stop in events]
    return steps if len(steps) < thresholds.min_source_event_count else []


def _compute_mahalanobis_distances(points: Array, reference: Array) -> Array:
    """Measure columns by the scatter of `reference`, shrunk towards the identity if it has few columns."""
    dimension_count, point_count = reference.shape
    scatter = reference @ reference.T
    loading = np.trace(scatter) / dimension_count * (dimension_count / point_count) ** 4 + 1e-30
    scatter += loading * np.eye(dimension_count)
    distances: Array = np.sqrt(np.abs(np.vecdot(points.T, np.linalg.solve(scatter, points).T)))
    return distances


def _center_between_steps(means: Array, steps: list[int]) -> Array:
    """Centre the segment means between each pair of steps, omitting the segments next to a step."""
    bounds = pairwise([-2, *steps, means.shape[1] + 1])
    plateaus = [means[:, start + 2 : stop - 1] for start, stop in bounds if stop - start > 3]
    return np.hstack([plateau - plateau.mean(1, keepdims=True) for plateau in plateaus])


def _remove_steps(scan: DataScan, steps: Array, segment_length: int) -> DataScan:
    """Exclude the segments around `steps`, and subtract the offsets between them."""
    transitions = _to_input_intervals(scan, steps, segment_length, margin_segments=1)
    discontinuities = scan.to_input_indices(steps * segment_length).tolist()
    scan = scan.exclude_intervals("steps", transitions)
    corrected = OffsetCorrectedSignal(scan.input_signal, discontinuities, scan.valid_intervals)
    return replace(scan, input_signal=corrected)


def _to_input_intervals(
    scan: DataScan, segment_indices: Array, segment_length: int, margin_segments: int
) -> IntervalSet:
    """Convert segments of the valid samples, with a margin on each side, to intervals of the input."""
    ranges = (segment_indices[:, None] + np.array([-margin_segments, margin_segments + 1])) * segment_length
    intervals = IntervalSet(scan.valid_intervals.sample_count, ranges)
    input_ranges = np.c_[
        scan.to_input_indices(intervals.starts), scan.to_input_indices(intervals.stops - 1) + 1
    ]
    return IntervalSet(scan.signal.sample_count, input_ranges) - ~scan.valid_intervals
