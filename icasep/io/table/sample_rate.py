"""Estimates the sample rate from the steps between consecutive times, and detects jumps among them."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.signal import Signal
from icasep.errors import WarningRecord
from icasep.io.table.column_shapes import detect_unix_time_unit
from icasep.io.table.declared_rate import is_plausible_magnitude
from icasep.io.table.patterns import SECONDS_PER_UNIT, split_words

BLOCK_ROWS = 1 << 15
# Spreadsheet serial dates, which count days since 1900, from 1970 to 2064.
MIN_SERIAL_DATE_DAYS = 25_569
MAX_SERIAL_DATE_DAYS = 60_000
HOURS_PER_DAY = 24


class TimingThresholds(NamedTuple):
    """What distinguishes jitter, rounding and packets from lost rows. `_steps` means median steps."""

    max_backward_fraction: float = 0.25
    """If more steps go backwards, the rows are not in time order."""
    shortest_step_quantile: float = 1e-3
    """The jitter is the median step less this quantile, since lost rows only lengthen steps."""
    max_jitter_steps: float = 0.75
    """With more jitter, rows were not timestamped when they were sampled."""
    min_jump_steps: float = 0.6
    min_jump_jitter_ratio: float = 2
    """A jump deviates from the median step by more than both of these."""
    min_packet_gap_steps: float = 10
    """A longer step separates two packets."""
    max_packet_rows: int = 64
    max_packet_delay_ratio: float = 10
    """A packet can be late by this many intervals between packets."""
    segment_count: int = 5
    """For irregular timestamps, the step is the median of this many segment means."""
    min_packets_for_segments: int = 50
    """With fewer packets, a segment would not hold a whole number of them, so each packet is a segment."""
    min_double_step_ratio: float = 1.5
    """A longer step is a double one."""
    declared_rate_tolerance: float = 0.1
    """A declared rate is used if it agrees within this fraction. It has no jitter, but is stale if rows
    were later decimated."""
    integer_rate_tolerance: float = 1e-4
    """A rate within this fraction of an integer is rounded to it."""
    serial_date_tolerance: float = 1e-3
    """Rows per day within this fraction of a multiple of 24 suggest serial dates."""
    max_packet_interval_seconds: float = 1.5
    """If rows share timestamps that are further apart, the guessed unit is too large."""
    slow_period_multiple_seconds: float = 30
    """So it is if a period of a minute or more is not a multiple of this, to within a second."""


TIMING_THRESHOLDS = TimingThresholds()


class RateEstimate(NamedTuple):
    sample_rate: float | None
    """In Hz; None if it is unknown."""
    warnings: list[WarningRecord]


class _StepModel(NamedTuple):
    step: float
    tolerance: float
    """The largest deviation from `step` that is not a jump."""
    is_regular: bool
    """Whether each row was timestamped when it was sampled, with enough digits."""


def estimate_rate_from_times(times: Signal, heading: str, declared_rate: float | None = None) -> RateEstimate:
    """Estimate the rate from one channel of numeric times.

    The unit comes from `heading`, or from the magnitude of Unix times. Otherwise steps below 1 are taken as
    seconds. Larger ones could be in any unit, so they give no rate and are only checked for jumps.
    """
    first_times = times.read(0, min(times.sample_count, BLOCK_ROWS))[0].astype(float)
    first_times = first_times[np.isfinite(first_times)]
    if len(first_times) < 3:
        return RateEstimate(declared_rate, [])

    def estimate_with_unit(unit_seconds: float | None) -> RateEstimate:
        # Blocks overlap by one row, so that the steps between them are included.
        blocks = (
            times.read(max(start - 1, 0), stop)[0] for start, stop in iterate_block_ranges(times, BLOCK_ROWS)
        )
        return estimate_rate_from_steps(map(compute_steps, blocks), declared_rate, unit_seconds)

    labeled_units = [SECONDS_PER_UNIT[word] for word in split_words(heading) if word in SECONDS_PER_UNIT]
    if labeled_units:
        return estimate_with_unit(labeled_units[0])
    steps, unix_unit_seconds = np.abs(np.diff(first_times)), detect_unix_time_unit(first_times)
    if not unix_unit_seconds and np.median(steps) >= 1:
        return estimate_with_unit(None)
    estimate = estimate_with_unit(unix_unit_seconds or 1)
    if (rate := estimate.sample_rate) and (
        not _is_plausible_timing(steps * (unix_unit_seconds or 1), 1 / rate)
        or _may_be_serial_dates(first_times[0], rate)
    ):
        return estimate_with_unit(None)
    return estimate


def _is_plausible_timing(steps_seconds: Array, period_seconds: float) -> bool:
    """Whether a guessed unit gives a recorder's timing. A count since boot can be as large as a Unix time."""
    thresholds = TIMING_THRESHOLDS
    packet_intervals = steps_seconds[steps_seconds > period_seconds]
    if len(packet_intervals) and np.quantile(steps_seconds, 0.25) < period_seconds / 2:
        return bool(np.median(packet_intervals) < thresholds.max_packet_interval_seconds)
    remainder_seconds = math.remainder(period_seconds, thresholds.slow_period_multiple_seconds)
    return period_seconds < 2 * thresholds.slow_period_multiple_seconds or abs(remainder_seconds) < 1


def _may_be_serial_dates(first_time: float, rows_per_unit: float) -> bool:
    """Whether the times could be a spreadsheet's days, with a whole number of rows per hour."""
    tolerance = TIMING_THRESHOLDS.serial_date_tolerance * rows_per_unit
    is_in_range = MIN_SERIAL_DATE_DAYS < first_time < MAX_SERIAL_DATE_DAYS
    return is_in_range and abs(math.remainder(rows_per_unit, HOURS_PER_DAY)) < tolerance


def compute_steps(times: Array) -> Array:
    """Return the differences of 1-D `times`, after linear interpolation across rows that have no time."""
    valid_rows = np.flatnonzero(np.isfinite(times))
    if 1 < len(valid_rows) < len(times):
        times = np.interp(np.arange(len(times)), valid_rows, times[valid_rows], np.nan, np.nan)
    return np.diff(times.astype(float, copy=False))


def estimate_rate_from_steps(
    step_blocks: Iterable[Array], declared_rate: float | None = None, unit_seconds: float | None = 1
) -> RateEstimate:
    """Estimate the rate, with an `uneven_time` warning if the time jumps.

    Parameters
    ----------
    step_blocks : iterable of 1-D ndarray
        All the steps, in order; negative if the newest row is first. The first block sets the model.
    declared_rate : float, optional
        The rate in the file's preamble. It is returned if the steps roughly agree with it, or give no rate.
    unit_seconds : float, optional
        The unit of the steps, or None if it is unknown.
    """
    blocks = iter(step_blocks)
    first_block = next(blocks, np.empty(0))
    direction = -1 if (first_block < 0).sum() > (first_block > 0).sum() else 1
    first_steps = direction * first_block[np.isfinite(first_block)]
    if (
        len(first_steps) < 2
        or np.mean(first_steps < 0) > TIMING_THRESHOLDS.max_backward_fraction
        or not first_steps.any()
    ):
        return RateEstimate(declared_rate, [])

    step, tolerance, is_regular = _fit_step_model(first_steps)
    step_count, inlier_count, inlier_deviation_sum = 0, 0, 0.0
    jump_count, first_jump_row, first_jump_step = 0, 0, 0.0
    for block in chain([first_block], blocks):
        deviations = direction * block - step
        is_inlier = np.abs(deviations) <= tolerance
        inlier_deviation_sum += deviations[is_inlier].sum()
        inlier_count += int(np.count_nonzero(is_inlier))
        jump_indices = _find_jumps(deviations, np.flatnonzero(~is_inlier), tolerance)
        if len(jump_indices) and not jump_count:
            first_jump_row, first_jump_step = (
                step_count + int(jump_indices[0]) + 1,
                float(block[jump_indices[0]]),
            )
        step_count += len(block)
        jump_count += len(jump_indices)
    if is_regular and inlier_count:
        step += inlier_deviation_sum / inlier_count

    warnings = []
    if jump_count:
        total = f", and jumps {jump_count:,} times in all" if jump_count > 1 else ""
        usual_step = _format_step(direction * step, unit_seconds)
        message = (
            f"Time jumps by {_format_step(first_jump_step, unit_seconds)} after row {first_jump_row} of "
            f"{step_count + 1}, where the usual step is {usual_step}{total}. "
            "Rows are treated as evenly spaced; check for lost ones."
        )
        warnings.append(WarningRecord("uneven_time", message))
    return RateEstimate(_select_rate(step, unit_seconds, declared_rate), warnings)


def _find_jumps(deviations: Array, outlier_indices: Array, tolerance: float) -> Array:
    """Keep the outliers that no adjacent step cancels, as it would for a late or early timestamp."""
    if not len(outlier_indices):
        return outlier_indices
    padded = np.r_[0, np.nan_to_num(deviations), 0]
    net_deviations = deviations[outlier_indices] + [padded[outlier_indices], padded[outlier_indices + 2]]
    jump_indices: Array = outlier_indices[np.abs(net_deviations).min(0) > tolerance]
    return jump_indices


def _format_step(step: float, unit_seconds: float | None) -> str:
    return f"{step * unit_seconds:.6g} s" if unit_seconds else f"{step:.6g}"


def _select_rate(step: float, unit_seconds: float | None, declared_rate: float | None) -> float | None:
    """Return the declared rate if it agrees, or else the measured one as an integer or to six digits."""
    if not unit_seconds or not is_plausible_magnitude(step * unit_seconds):
        return declared_rate
    if (
        declared_rate
        and abs(declared_rate * step * unit_seconds - 1) < TIMING_THRESHOLDS.declared_rate_tolerance
    ):
        return declared_rate
    rate = float(1 / (step * unit_seconds))
    is_integer = abs(rate - round(rate)) < TIMING_THRESHOLDS.integer_rate_tolerance * rate
    return round(rate) if is_integer else float(f"{rate:.6g}")


def _fit_step_model(steps: Array) -> _StepModel:
    """Estimate the typical step and its tolerance from finite steps that are mostly positive."""
    thresholds = TIMING_THRESHOLDS
    shortest_step, median_step = np.quantile(
        steps, [thresholds.shortest_step_quantile, 0.5], method="higher"
    ).tolist()
    jitter = median_step - shortest_step
    # Unlike dropouts, the gaps between packets are frequent and account for nearly all the time.
    min_packet_gap = thresholds.min_packet_gap_steps * median_step
    is_packet_gap = steps > min_packet_gap
    has_packets = steps.mean() > min_packet_gap and np.mean(is_packet_gap) > 1 / thresholds.max_packet_rows
    if jitter < thresholds.max_jitter_steps * median_step and not (
        has_packets or _is_rounded(steps, median_step)
    ):
        tolerance = max(thresholds.min_jump_steps * median_step, thresholds.min_jump_jitter_ratio * jitter)
        return _StepModel(median_step, tolerance, is_regular=True)

    # Timestamps come in bursts or are too coarse, so only means over many rows give the step.
    packet_starts = np.flatnonzero(is_packet_gap) + 1
    if has_packets and 1 < len(packet_starts) < thresholds.min_packets_for_segments:
        segments = np.split(steps, packet_starts)[1:-1]
    else:
        segments = np.array_split(steps, min(len(steps), thresholds.segment_count))
    median_of_means = np.median([segment.mean() for segment in segments])
    step = float(median_of_means if median_of_means > 0 else np.abs(steps).mean())
    packet_interval = float(np.median(steps[steps >= min(step, steps.max())]))
    return _StepModel(step, thresholds.max_packet_delay_ratio * packet_interval, is_regular=False)


def _is_rounded(steps: Array, median_step: float) -> bool:
    """Whether double steps come from rounding.

    800 Hz in whole milliseconds has a double step at regular intervals, whereas rows are lost at random.
    """
    intervals = np.diff(np.flatnonzero(steps > TIMING_THRESHOLDS.min_double_step_ratio * median_step))
    is_power_of_ten = abs(math.remainder(math.log10(median_step), 1)) < 1e-3
    return bool(is_power_of_ten and len(intervals) > 2 and intervals.std() < intervals.mean() / 2)
