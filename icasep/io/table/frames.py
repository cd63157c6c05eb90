"""Applies the table reader's column classification and rate estimation to the columns of a data frame."""

import datetime
from io import StringIO
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError
from icasep.io.channel_roles import NON_SIGNAL_ROLES
from icasep.io.table.column_roles import MAX_HEAD_ROWS, ColumnRoles, classify_columns, select_time_column
from icasep.io.table.number_format import NumberFormat
from icasep.io.table.patterns import TIME_KEYWORDS, find_date_time_columns, is_timestamp, split_words
from icasep.io.table.sample_rate import (
    RateEstimate,
    compute_steps,
    estimate_rate_from_steps,
    estimate_rate_from_times,
)
from icasep.io.table.schema import ColumnSchema, ColumnStatistics
from icasep.io.table.text import MAX_QUOTED_CHARACTERS
from icasep.io.table.timestamps import compute_calendar_steps, iterate_timestamp_steps

ONE_SECOND = np.timedelta64(1, "s")
ONE_DAY = np.timedelta64(1, "D")
TYPE_DETECTION_ROWS = 99
# Values of `dtype.kind`.
NUMERIC_KINDS = "iufc"
TEXT_KINDS = "OSUT"
TIME_KINDS = "mM"


class FrameAnalysis(NamedTuple):
    columns: list[Array]
    """The input columns, with numbers that were stored as text converted to floats."""
    roles: ColumnRoles
    """The columns that are not signals. Constant and empty ones are not among them."""
    rate_estimate: RateEstimate


@np.errstate(all="ignore")
def analyze_columns(
    labels: list[str], columns: list[Array], named_index: tuple[str, Array] | None, *, is_local_time: bool
) -> FrameAnalysis:
    """Find the signals among the columns of a frame, and its sample rate.

    Parameters
    ----------
    labels : list of str
    columns : list of ndarray of shape (row_count,)
    named_index : tuple of (str, ndarray), optional
        The name and the values of the frame's index, which may hold the times.
    is_local_time : bool
        Whether datetimes have no time zone, and so may jump with daylight saving time.
    """
    columns = [
        _parse_text_column(label, values) if values.dtype.kind in TEXT_KINDS else values
        for label, values in zip(labels, columns, strict=True)
    ]
    schema = _build_schema(labels, columns)
    numbers = [values.real if values.dtype.kind in NUMERIC_KINDS else np.zeros(0) for values in columns]
    head = [values[:MAX_HEAD_ROWS].astype(float) for values in numbers]
    all_roles = classify_columns(schema, head, ColumnStatistics.from_columns(numbers))
    roles = {column: role for column, role in all_roles.items() if role in NON_SIGNAL_ROLES}
    return FrameAnalysis(
        columns, roles, _estimate_sample_rate(schema, columns, roles, named_index, is_local_time)
    )


def _build_schema(labels: list[str], columns: list[Array]) -> ColumnSchema:
    schema = ColumnSchema(labels, [""] * len(labels), [], [], [])
    for column, values in enumerate(columns):
        if values.dtype.kind in NUMERIC_KINDS:
            schema.numeric_columns.append(column)
        elif _is_timestamp_column(values):
            schema.timestamp_columns.append(column)
        else:
            schema.text_columns.append(column)
    schema.date_time_columns = find_date_time_columns(
        {
            column: _format_timestamps(columns[column][:TYPE_DETECTION_ROWS])
            for column in schema.timestamp_columns
        }
    )
    return schema


def _estimate_sample_rate(
    schema: ColumnSchema,
    columns: list[Array],
    roles: ColumnRoles,
    named_index: tuple[str, Array] | None,
    is_local_time: bool,
) -> RateEstimate:
    """Use an index of datetimes, or else a time column, or else a numeric index that is named as time."""
    if named_index and named_index[1].dtype.kind in TIME_KINDS:
        return _estimate_rate_from_timestamps(named_index[1], is_local_time)
    time_column = select_time_column(schema, roles)
    if schema.date_time_columns and time_column == schema.date_time_columns[1]:
        dates, times_of_day = (_format_timestamps(columns[column]) for column in schema.date_time_columns)
        timestamps = np.array(list(map(" ".join, zip(dates, times_of_day, strict=True))), object)
        return _estimate_rate_from_timestamps(timestamps, is_local_time)
    if time_column in schema.timestamp_columns:
        return _estimate_rate_from_timestamps(columns[time_column], is_local_time)
    if time_column is not None:
        return estimate_rate_from_times(
            InMemorySignal(columns[time_column][None]), schema.labels[time_column]
        )
    if named_index:
        index_name, index_values = named_index
        if index_values.dtype.kind in "iuf" and not TIME_KEYWORDS.isdisjoint(split_words(index_name)):
            return estimate_rate_from_times(InMemorySignal(index_values[None]), index_name)
    return RateEstimate(None, [])


def _estimate_rate_from_timestamps(timestamps: Array, is_local_time: bool) -> RateEstimate:
    """Accept timedelta64, datetime64, or any objects whose text is a timestamp."""
    if timestamps.dtype.kind == "m":
        return estimate_rate_from_steps([compute_steps(timestamps / ONE_SECOND)])
    if timestamps.dtype.kind == "M":
        dates = timestamps.astype("M8[D]")
        unix_days = (dates - np.datetime64(0, "D")) / ONE_DAY
        times_of_day = (timestamps.astype(np.result_type(timestamps, dates)) - dates) / ONE_SECOND
        return estimate_rate_from_steps(
            [compute_calendar_steps(unix_days, times_of_day, is_local_time=is_local_time)]
        )
    lines = StringIO("".join(cell.replace("\n", " ") + "\n" for cell in _to_strings(timestamps)))
    return estimate_rate_from_steps(iterate_timestamp_steps(lines))


def _parse_text_column(label: str, column: Array) -> Array:
    """Convert strings or objects to floats, or return them unchanged if most are not numbers."""
    try:
        return column.astype(float)
    except ValueError, TypeError:
        pass
    # The first rows are tested first, so that a long column of text is not parsed in full.
    for rows in (column[:MAX_HEAD_ROWS], column):
        cells = _to_strings(rows)
        values, invalid_indices = NumberFormat(is_confirmed=False).parse_cells(cells)
        if len(invalid_indices) > np.isfinite(values).sum():
            return column
    if invalid_indices:
        index = invalid_indices[0]
        raise InputError(
            f"Column {label!r} holds {cells[index][:MAX_QUOTED_CHARACTERS]!r} at position {index}, which is "
            "not a number. Correct it, or drop the column."
        )
    return values


def _is_timestamp_column(column: Array) -> bool:
    cells = column[:TYPE_DETECTION_ROWS]
    timestamp_count = sum(map(is_timestamp, _to_strings(cells))) + sum(
        isinstance(cell, datetime.date) for cell in cells
    )
    return column.dtype.kind in TIME_KINDS or 2 * timestamp_count > len(cells)


def _format_timestamps(timestamps: Array) -> list[str]:
    """Convert to text. Datetimes that are all at midnight are formatted as dates."""
    if timestamps.dtype.kind != "M":
        return _to_strings(timestamps)
    dates = timestamps.astype("M8[D]")
    return _to_strings(dates if (dates == timestamps).all() else timestamps.astype("M8[us]"))


def _to_strings(cells: Array) -> list[str]:
    return [cell.decode("latin-1") if isinstance(cell, bytes) else str(cell) for cell in cells.tolist()]
