"""Classifies a table's columns, to separate the signals from times, counters, markers and identifiers.

A first pass uses each column's label and values. A second pass uses the values alone, and excludes a column
only if other columns remain as signals, and none of those contains it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.io.channel_roles import ChannelRole
from icasep.io.table.column_dependence import measure_dependence
from icasep.io.table.column_shapes import (
    MIN_CONCLUSIVE_ROWS,
    detect_unix_time_unit,
    has_unique_nonnegative_integers,
    is_increasing_axis,
    is_integer_valued,
    is_linear_ramp,
    is_status_or_counter,
    is_unrelated_to_signal,
)
from icasep.io.table.patterns import (
    AMBIGUOUS_TIME_KEYWORDS,
    AXIS_KEYWORDS,
    COUNTER_KEYWORDS,
    IDENTIFIER_LABEL_PATTERN,
    MARKER_KEYWORDS,
    SECONDS_PER_UNIT,
    TIME_KEYWORDS,
    is_device_state_label,
    split_words,
)
from icasep.io.table.schema import ColumnSchema, ColumnStatistics

# The head of a table, on which columns are classified, has at most this many rows and values.
MAX_HEAD_ROWS = 1 << 15
MAX_HEAD_VALUES = 1 << 20
# A column is sought in at most this many signals.
MAX_COMPARED_SIGNALS = 128

# Without a time column, the first of these identifies the rows.
KEY_ROLES = ChannelRole.IDENTIFIER, ChannelRole.AXIS, ChannelRole.RAMP

type ColumnRoles = dict[int, ChannelRole]


class RoleThresholds(NamedTuple):
    """Limits for the classification of columns."""

    min_value_fraction: float = 0.5
    """A column is mostly empty if it has fewer values than this fraction of the median column's."""
    max_marker_codes: int = 256
    """The number of distinct integers in a column that is labelled as markers."""
    min_monotonic_fraction: float = 0.9
    """The fraction of the steps of a time, counter or axis that do not go against its direction."""
    min_increase_ratio: float = 4
    """Its increases over its decreases. A square wave seldom decreases too, but has as many of each."""
    min_increment_fraction: float = 0.9
    """The fraction of a row counter's steps that are +1."""


ROLE_THRESHOLDS = RoleThresholds()


def read_head(table: Signal) -> Array:
    """Read the first rows, as an array of shape (column_count, row_count)."""
    return table.read(0, min(table.sample_count, MAX_HEAD_ROWS, MAX_HEAD_VALUES // table.channel_count))


def classify_columns(
    schema: ColumnSchema, head: Array | Sequence[Array], statistics: ColumnStatistics
) -> ColumnRoles:
    """Return the role of each column that is not a usable signal.

    Parameters
    ----------
    schema : ColumnSchema
    head : ndarray of shape (column_count, row_count), or a sequence of 1-D arrays
        The first rows, with NaN where a cell is not a number.
    statistics : ColumnStatistics
        Computed over all rows.
    """
    roles = dict.fromkeys(schema.timestamp_columns, ChannelRole.TIME)
    roles |= dict.fromkeys(schema.text_columns, ChannelRole.TEXT)
    if schema.identifier_column is not None:
        roles[schema.identifier_column] = ChannelRole.IDENTIFIER
    median_value_count = (
        np.median(statistics.value_count[schema.numeric_columns]) if schema.numeric_columns else 0
    )
    constant_columns = []
    candidates: dict[int, Array] = {}
    for column in range(schema.column_count):
        if column in roles:
            continue
        values = head[column][np.isfinite(head[column])]
        if not statistics.value_count[column]:
            roles[column] = ChannelRole.EMPTY
        elif statistics.is_constant(column):
            if role := _classify_constant_column(schema.labels[column]):
                roles[column] = role
            else:
                constant_columns.append(column)
        elif role := _classify_by_label(schema, column, values, statistics, roles, is_leading=not candidates):
            roles[column] = role
        elif statistics.value_count[column] < ROLE_THRESHOLDS.min_value_fraction * median_value_count:
            roles[column] = ChannelRole.MOSTLY_EMPTY
        else:
            candidates[column] = values

    # Some instruments write a copy of the axis next to each signal.
    numeric_times = [
        column
        for column, role in roles.items()
        if role is ChannelRole.TIME and column in schema.numeric_columns
    ]
    axis_column = numeric_times[0] if numeric_times else min(candidates, default=0)
    axis_copies = {
        column
        for column in candidates
        if column != axis_column
        and statistics.maximum[column] == statistics.maximum[axis_column]
        and np.array_equal(head[column], head[axis_column], equal_nan=True)
    }
    distinct_candidates = {
        column: values for column, values in candidates.items() if column not in axis_copies
    }
    has_time_column = ChannelRole.TIME in roles.values()
    non_signals = _classify_by_values(
        schema.labels, distinct_candidates, statistics, has_time_column=has_time_column
    )
    if signal_columns := [column for column in distinct_candidates if column not in non_signals]:
        # An unlabelled counter that wraps around may be a sawtooth.
        non_signals |= {
            column: roles.pop(column)
            for column, role in list(roles.items())
            if role is ChannelRole.COUNTER
            and not schema.labels[column]
            and statistics.count_reversals(column)
        }
        roles |= _confirm_non_signals(schema.labels, head, non_signals, signal_columns)
    if roles.get(axis_column) in (ChannelRole.TIME, ChannelRole.AXIS):
        roles |= dict.fromkeys(axis_copies, ChannelRole.AXIS)

    # If no column varies, the constant ones are kept: "silent" is a more useful error than "no channels".
    is_silent = not candidates and len(constant_columns) > 1
    return roles if is_silent else roles | dict.fromkeys(constant_columns, ChannelRole.CONSTANT)


def _classify_constant_column(label: str) -> ChannelRole | None:
    """Recognise by its label a column that is not a signal, and whose values have not changed."""
    if is_device_state_label(label):
        return ChannelRole.STATUS_CODE
    return None if MARKER_KEYWORDS.isdisjoint(split_words(label)) else ChannelRole.MARKER


def _classify_by_label(
    schema: ColumnSchema,
    column: int,
    values: Array,
    statistics: ColumnStatistics,
    earlier_roles: ColumnRoles,
    *,
    is_leading: bool,
) -> ChannelRole | None:
    """Recognise a marker, time, identifier or counter column whose label and values agree.

    `is_leading` says that no signal precedes the column. Such a column may be recognised without a label.
    """
    if len(values) <= 2:
        return None
    thresholds, label = ROLE_THRESHOLDS, schema.labels[column]
    words = set(split_words(label))
    max_reversal_count = (1 - thresholds.min_monotonic_fraction) * statistics.value_count[column]
    if statistics.count_reversals(column) > max_reversal_count and not words & MARKER_KEYWORDS:
        return None
    steps = np.diff(values)
    is_monotonic = statistics.decrease_count[column] == 0
    if (steps < 0).sum() > (steps > 0).sum():  # The newest row is first.
        values, steps, is_monotonic = values[::-1], -steps[::-1], bool((steps <= 0).all())
    is_integer = is_integer_valued(values)
    if words & MARKER_KEYWORDS and is_integer and len(set(values.tolist())) <= thresholds.max_marker_codes:
        return ChannelRole.MARKER
    if not _is_mostly_increasing(steps):
        return None

    # An unlabelled column has no words, so it passes every subset test.
    is_time_label_possible = words <= AMBIGUOUS_TIME_KEYWORDS
    if words & TIME_KEYWORDS or (
        words and is_time_label_possible and "x" not in words and is_linear_ramp(values)
    ):
        return ChannelRole.TIME
    may_be_row_key = is_leading and ChannelRole.TIME not in earlier_roles.values()
    if is_integer and may_be_row_key and IDENTIFIER_LABEL_PATTERN.search(label) and (steps > 0).all():
        return ChannelRole.IDENTIFIER
    if is_integer and np.mean(steps == 1) > thresholds.min_increment_fraction:
        is_row_number = is_leading and ChannelRole.COUNTER not in earlier_roles.values() and words <= {"x"}
        if words & COUNTER_KEYWORDS or is_row_number:
            return ChannelRole.COUNTER
    if is_integer and words and words <= COUNTER_KEYWORDS:
        return ChannelRole.COUNTER
    may_be_unix_time = not words and (is_integer or is_monotonic) and detect_unix_time_unit(values)
    has_time_unit = schema.units[column].strip("()[]").lower() in SECONDS_PER_UNIT
    may_be_time_axis = (
        may_be_row_key and (is_time_label_possible or has_time_unit) and (is_monotonic or words)
    )
    return ChannelRole.TIME if (may_be_unix_time or may_be_time_axis) and is_linear_ramp(values) else None


def _is_mostly_increasing(steps: Array) -> bool:
    return bool(
        np.mean(steps >= 0) > ROLE_THRESHOLDS.min_monotonic_fraction
        and (steps > 0).sum() >= ROLE_THRESHOLDS.min_increase_ratio * (steps < 0).sum()
    )


def _classify_by_values(
    labels: list[str], candidates: dict[int, Array], statistics: ColumnStatistics, *, has_time_column: bool
) -> ColumnRoles:
    """Find the candidates that look like the recorder's state, an axis or leading identifiers.

    A state is a code or a level, so a waveform around zero is a signal whatever its label.
    """
    roles = {
        column: ChannelRole.STATUS_CODE
        for column, values in candidates.items()
        if is_device_state_label(labels[column]) and (is_integer_valued(values) or (values >= 0).all())
    }
    if len(candidates) < 2 or len(next(iter(candidates.values()))) < MIN_CONCLUSIVE_ROWS:
        return roles
    monotonic_columns = {column for column in candidates if not statistics.count_reversals(column)}
    for column, values in candidates.items():
        column_range = statistics.minimum[column], statistics.maximum[column]
        if column not in roles and is_status_or_counter(
            values, column_range, is_monotonic=column in monotonic_columns
        ):
            is_binary = np.isin(values, column_range).all()
            roles[column] = ChannelRole.DIGITAL_LINE if is_binary else ChannelRole.STATUS_CODE

    first_column, *later_columns = candidates
    later_signals = [column for column in later_columns if column not in roles]
    if not has_time_column and later_signals and not is_device_state_label(labels[first_column]):
        values, adjacent_signal = candidates[first_column], candidates[later_signals[0]]
        if first_column in monotonic_columns and _is_axis(values, adjacent_signal, may_be_curved=True):
            roles[first_column] = ChannelRole.AXIS
        elif _is_identifier(labels[first_column], values, adjacent_signal):
            roles[first_column] = ChannelRole.IDENTIFIER

    # Elsewhere, an axis must differ from the signals by being monotonic.
    signal_column = next(
        (column for column in candidates if column not in roles and column not in monotonic_columns), None
    )
    if signal_column is not None:
        for column in monotonic_columns:
            is_named = _has_axis_label(labels[column])
            if (is_named or column not in roles) and _is_axis(
                candidates[column], candidates[signal_column], may_be_curved=is_named
            ):
                roles[column] = ChannelRole.AXIS if is_named else ChannelRole.RAMP
    return roles


def _confirm_non_signals(
    labels: list[str], head: Array | Sequence[Array], non_signals: ColumnRoles, signal_columns: list[int]
) -> ColumnRoles:
    """Return `non_signals` without those that are labelled like a signal, or that a signal contains."""
    # A column whose label differs from a signal's only in its digits, as I1 does from I2, is a signal too.
    signal_words = {tuple(split_words(labels[column])) for column in signal_columns} - {()}
    roles = {
        column: role
        for column, role in non_signals.items()
        if tuple(split_words(labels[column])) not in signal_words
    }
    # Signals are functions of a named axis, and may be sorted by an identifier.
    tested_columns = [
        column
        for column, role in roles.items()
        if role is not ChannelRole.IDENTIFIER
        and not (role is ChannelRole.AXIS and _has_axis_label(labels[column]))
    ]
    if not tested_columns or len(head[signal_columns[0]]) < MIN_CONCLUSIVE_ROWS:
        return roles
    compared_columns = signal_columns[:: math.ceil(len(signal_columns) / MAX_COMPARED_SIGNALS)]
    dependence = measure_dependence(
        np.array([head[column] for column in tested_columns]),
        np.array([head[column] for column in compared_columns]),
    )
    for column, shares_steps, shares_trend in zip(tested_columns, *dependence, strict=True):
        # Where a smooth axis bends or skips rows, so does any smooth signal.
        is_smooth_axis = roles[column] is ChannelRole.AXIS and np.diff(head[column]).all()
        # A battery discharges as steadily as an electrode drifts.
        is_device_state = is_device_state_label(labels[column])
        if (shares_steps and not is_smooth_axis) or (shares_trend and not is_device_state):
            del roles[column]
    return roles


def _has_axis_label(label: str) -> bool:
    return not AXIS_KEYWORDS.isdisjoint(split_words(label))


def _is_axis(values: Array, adjacent_signal: Array, *, may_be_curved: bool) -> bool:
    if len(values) < MIN_CONCLUSIVE_ROWS:
        return False
    increasing = values[::-1] if values[0] > values[-1] else values
    return is_increasing_axis(increasing, adjacent_signal, may_be_curved=may_be_curved)


def _is_identifier(label: str, values: Array, adjacent_signal: Array) -> bool:
    if not label or not has_unique_nonnegative_integers(values):
        return False
    return bool(IDENTIFIER_LABEL_PATTERN.search(label)) or is_unrelated_to_signal(values, adjacent_signal)


def select_time_column(schema: ColumnSchema, roles: Mapping[int, ChannelRole]) -> int | None:
    """Select the most precise time column: a numeric one, or else a time of day rather than a date."""
    time_columns = [column for column, role in sorted(roles.items()) if role is ChannelRole.TIME]
    fallback = schema.date_time_columns[1] if schema.date_time_columns else max(time_columns, default=None)
    return next((column for column in time_columns if column not in schema.timestamp_columns), fallback)


def select_key_column(schema: ColumnSchema, roles: Mapping[int, ChannelRole]) -> int | None:
    """Select the column that identifies the rows: the time, or else an identifier or axis column."""
    if (time_column := select_time_column(schema, roles)) is not None:
        return time_column
    return next((column for role in KEY_ROLES for column in sorted(roles) if roles[column] is role), None)
