"""Tests on the values of a column: is it a ramp, an axis, a status code, an identifier or a Unix time?

Unless stated otherwise, `values` is a 1-D array of the finite values in a column's first rows.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array

# In fewer rows, a signal could be monotonic, or never repeat a value, by chance.
MIN_CONCLUSIVE_ROWS = 16
# Unix times from 2001 to 2096.
MIN_UNIX_SECONDS = 1e9
MAX_UNIX_SECONDS = 4e9


class AxisThresholds(NamedTuple):
    """What distinguishes a time or other axis from a signal that happens to rise."""

    segment_count: int = 16
    """The slope is measured over this many segments, which averages out jitter and rounding."""
    slope_tolerance: float = 0.1
    """A segment is regular if its slope is within this fraction of the median."""
    min_regular_fraction: float = 0.75
    """The fraction of a linear ramp's segments that are regular. The rest may contain jumps."""
    max_slope_ratio: float = 4
    """The steepest over the flattest segment of a nonlinear axis."""
    min_range_ratio: float = 10
    """Or else, the factor by which its range differs from that of the adjacent signal."""


class StatusCodeThresholds(NamedTuple):
    """What distinguishes a counter or a status code from an integer-valued signal."""

    screening_rows: int = 256
    """The number of rows in the early test for ADC counts."""
    max_large_step_fraction: float = 0.5
    """If more of those rows change by more than 1, the column holds ADC counts."""
    min_increment_fraction: float = 0.5
    """The fraction of a counter's steps that are +1."""
    min_counting_fraction: float = 0.9
    """The fraction of its steps that are +1, 0 or a reset to the minimum."""
    max_state_count: int = 16
    min_run_rows: int = 3
    """A status code usually keeps each state for this many rows."""
    max_short_run_fraction: float = 0.25
    min_unit_step_fraction: float = 0.75
    """The fraction of a coarsely quantised measurement's changes that are +1 or -1."""


class WrappedSeriesThresholds(NamedTuple):
    """What identifies a single series that was written with several values on each line."""

    min_row_count: int = 100
    max_difference_ratio: float = 2
    """The largest over the smallest mean square difference between adjacent cells in reading order."""
    min_column_difference_ratio: float = 2
    """The mean square difference down a column, over that from the end of a row to the start of the next."""


AXIS_THRESHOLDS = AxisThresholds()
STATUS_CODE_THRESHOLDS = StatusCodeThresholds()
WRAPPED_SERIES_THRESHOLDS = WrappedSeriesThresholds()
# A correlation is significant beyond this many standard errors of 1 / sqrt(row_count).
MAX_NULL_Z_SCORE = 3


def is_integer_valued(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def is_strictly_monotonic(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def is_linear_ramp(values: Array) -> bool:
    """Whether the values increase at a constant slope, allowing for jitter, rounding and a few jumps."""
    slopes = _compute_segment_slopes(values)
    median_slope = np.median(slopes)
    is_regular = np.abs(slopes - median_slope) < AXIS_THRESHOLDS.slope_tolerance * median_slope
    return bool(median_slope > 0 and np.mean(is_regular) >= AXIS_THRESHOLDS.min_regular_fraction)


def is_increasing_axis(values: Array, adjacent_signal: Array, *, may_be_curved: bool) -> bool:
    """Whether the values are an axis, such as wavelengths, for `adjacent_signal`.

    A decay or a sorted signal is monotonic too, but its slope varies and its range is like its neighbour's.
    If `may_be_curved`, another range is enough.
    """
    steps = np.diff(values)
    if (steps >= 0).all() and is_linear_ramp(values):
        return True
    if (steps <= 0).any() or len(adjacent_signal) < 2 or is_strictly_monotonic(adjacent_signal):
        return False
    slopes = _compute_segment_slopes(values)
    smaller_range, larger_range = sorted([np.ptp(values), np.ptp(adjacent_signal)])
    return bool(
        slopes.max() < AXIS_THRESHOLDS.max_slope_ratio * slopes.min()
        or (may_be_curved and larger_range > AXIS_THRESHOLDS.min_range_ratio * smaller_range)
    )


def _compute_segment_slopes(values: Array) -> Array:
    """Return the increase over each of about `segment_count` segments of equal length."""
    return np.diff(values[:: max(len(values) // AXIS_THRESHOLDS.segment_count, 1)])


def has_unique_nonnegative_integers(values: Array) -> bool:
    return is_integer_valued(values) and values.min() >= 0 and len(np.unique(values)) == len(values)


def is_unrelated_to_signal(integers: Array, adjacent_signal: Array) -> bool:
    """Whether `integers` are uncorrelated with a non-integer signal, like identifiers and unlike counts."""
    if is_integer_valued(adjacent_signal):
        return False
    if len(integers) != len(adjacent_signal):
        return True
    return bool(np.corrcoef(integers, adjacent_signal)[0, 1] ** 2 < MAX_NULL_Z_SCORE**2 / len(integers))


def is_status_or_counter(values: Array, column_range: tuple[float, float], *, is_monotonic: bool) -> bool:
    """Whether the values are non-negative integers that count, or that stay in each of a few states.

    `column_range`, the minimum and the maximum, and `is_monotonic` describe all the rows of the table.
    """
    minimum, maximum = column_range
    if minimum < 0 or minimum % 1 or maximum % 1:
        return False
    thresholds = STATUS_CODE_THRESHOLDS
    if len(values) > thresholds.screening_rows:
        is_large_step = np.abs(np.diff(values[: thresholds.screening_rows])) > 1
        if np.mean(is_large_step) > thresholds.max_large_step_fraction:
            return False
    if len(values) < MIN_CONCLUSIVE_ROWS or not is_integer_valued(values):
        return False
    steps = np.diff(values)
    # A signal may be flat or saturated in the first rows, and take other values later.
    has_new_states = (
        maximum > max(values.max(), thresholds.max_state_count)
        or minimum < values.min() - thresholds.max_state_count
    )
    return _is_counter(values, steps) or (
        (is_monotonic or not has_new_states) and _is_status_code(values, steps)
    )


def _is_counter(values: Array, steps: Array) -> bool:
    thresholds = STATUS_CODE_THRESHOLDS
    return bool(
        np.mean(steps == 1) > thresholds.min_increment_fraction
        and np.mean((steps == 1) | (steps == 0) | (values[1:] == values.min()))
        > thresholds.min_counting_fraction
    )


def _is_status_code(values: Array, steps: Array) -> bool:
    thresholds = STATUS_CODE_THRESHOLDS
    run_lengths = np.diff(np.flatnonzero(steps), prepend=-1, append=len(steps))
    if np.sum(run_lengths < thresholds.min_run_rows) > thresholds.max_short_run_fraction * len(run_lengths):
        return False
    state_count = len(np.unique(values))
    # A coarsely quantised measurement moves up and down in unit steps. So does a quality grade, but over
    # a few values that start from 0 or 1.
    up_count, down_count = np.sum(steps == 1), np.sum(steps == -1)
    has_unit_steps = up_count + down_count > thresholds.min_unit_step_fraction * np.count_nonzero(steps)
    is_grade_range = values.min() <= 1 and 2 * state_count <= thresholds.max_state_count
    if up_count and down_count and has_unit_steps and not is_grade_range:
        return False
    return state_count <= thresholds.max_state_count


def detect_unix_time_unit(values: Array) -> float | None:
    """Return the unit in seconds (from 1 s to 1 ns) in which the first and last values are Unix times."""
    earliest, latest = sorted(values[[0, -1]].tolist())
    for unit_seconds in (1, 1e-3, 1e-6, 1e-9):
        if unit_seconds * earliest > MIN_UNIX_SECONDS and unit_seconds * latest < MAX_UNIX_SECONDS:
            return unit_seconds
    return None


def is_wrapped_series(values: Array) -> bool:
    """Whether `values`, of shape (column_count, row_count), are one series that is wrapped across the rows.

    If so, the end of a row is as close to the start of the next as each cell is to the next in its row.
    """
    thresholds = WRAPPED_SERIES_THRESHOLDS
    if len(values) < 2 or values.shape[1] < thresholds.min_row_count:
        return False
    with_next_row_start = np.vstack([values[:, :-1], values[:1, 1:]])
    row_differences = np.mean(np.diff(with_next_row_start, axis=0) ** 2, axis=1)
    column_difference = np.mean(np.diff(values[0]) ** 2)
    return bool(
        row_differences.max() < thresholds.max_difference_ratio * row_differences.min()
        and row_differences[-1] < column_difference / thresholds.min_column_difference_ratio
    )
