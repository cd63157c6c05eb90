"""Decides whether a table's first row of numbers is a header, such as `0,1,2` or a list of wavelengths."""

import re
from enum import IntEnum
from statistics import median
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.io.table.column_shapes import is_strictly_monotonic
from icasep.io.table.number_format import NumberFormat, is_missing, is_number
from icasep.io.table.text import Row


class NumericHeaderThresholds(NamedTuple):
    """What distinguishes a header of numbers from a data row."""

    max_compared_rows: int = 24
    """The rows that show what is typical of the data, including the first."""
    min_data_rows: int = 3
    """The rows needed for a comparison."""
    ordering_rows: int = 5
    """The data rows whose median ordering the header must exceed."""
    min_ordered_columns: int = 10
    """This many numbers are not monotonic by chance."""
    step_tolerance: float = 1e-3
    """The range of equal steps, as a fraction of the first."""
    max_distance_ratio: float = 2
    """The distance of a data row from the nearest other, over the largest between consecutive rows."""


NUMERIC_HEADER_THRESHOLDS = NumericHeaderThresholds()


class Ordering(IntEnum):
    """How regular a sequence of numbers is."""

    NONE = 0
    MONOTONIC = 1
    EVENLY_SPACED = 2


def detect_ordering(cells: list[str]) -> Ordering:
    """Classify the numbers among `cells`, if they are at least half of them."""
    values = _parse_cells(cells)
    values = values[~np.isnan(values)]
    if len(values) < max(2, len(cells) / 2) or not is_strictly_monotonic(values):
        return Ordering.NONE
    steps = np.diff(values)
    has_equal_steps = len(steps) > 1 and np.ptp(steps) < NUMERIC_HEADER_THRESHOLDS.step_tolerance * abs(
        steps[0]
    )
    return Ordering.EVENLY_SPACED if has_equal_steps else Ordering.MONOTONIC


def is_numeric_header(rows: list[Row], numeric_columns: list[int]) -> bool:
    """Whether `rows[0]` is a header, as in `0,1,2`, `time,400,410` or wavelengths above unordered data."""
    thresholds = NUMERIC_HEADER_THRESHOLDS
    first_row = rows[0].cells
    labels = [first_row[column].strip() for column in numeric_columns if column < len(first_row)]
    later_rows = [row.cells for row in rows[1 : thresholds.max_compared_rows]]
    data_rows = [cells for cells in later_rows if len(cells) > numeric_columns[-1]]
    if len(data_rows) >= thresholds.min_data_rows:
        if not first_row[0].strip() and _has_row_names(labels, data_rows, numeric_columns):
            return True
        if _is_more_ordered_than_data(labels, data_rows, numeric_columns):
            return True
    # A small matrix has no header, and may start with 1,2.
    if len(rows) <= min(2 * len(labels), thresholds.max_compared_rows) or len(labels) < 2:
        return False
    starts_with_name = (
        not is_number(labels[0]) and not is_missing(labels[0]) and not re.search(r"\d", labels[0])
    )
    return starts_with_name or _is_column_numbering(labels, later_rows)


def _has_row_names(labels: list[str], data_rows: list[list[str]], numeric_columns: list[int]) -> bool:
    """Whether the first column holds row numbers, or holds row names or an axis below ordered labels."""
    row_names = [cells[0] for cells in data_rows]
    if not all(row_names):
        return False
    row_ordering = detect_ordering(row_names)
    if row_ordering is Ordering.EVENLY_SPACED:
        return True
    return bool(detect_ordering(labels) and (numeric_columns[0] > 0 or row_ordering))


def _is_more_ordered_than_data(
    labels: list[str], data_rows: list[list[str]], numeric_columns: list[int]
) -> bool:
    thresholds = NUMERIC_HEADER_THRESHOLDS
    if not (ordering := detect_ordering(labels)):
        return False
    data_cells = [[cells[column] for column in numeric_columns] for cells in data_rows]
    if ordering <= median(map(detect_ordering, data_cells[: thresholds.ordering_rows])):
        return False
    is_long = len(labels) >= thresholds.min_ordered_columns
    if ordering is Ordering.EVENLY_SPACED:
        data_has_integers = any(cell.strip("-").isdigit() for cells in data_cells for cell in cells)
        return is_long or (all(map(str.isdigit, labels)) and not data_has_integers)
    return is_long and (len(labels) < len(numeric_columns) or not _is_similar_to_data(labels, data_cells))


def _is_similar_to_data(cells: list[str], data_cells: list[list[str]]) -> bool:
    """Whether a row is about as near to a data row as those are to each other, and within its own range."""
    values, data = _parse_cells(cells), np.array([_parse_cells(row) for row in data_cells])
    nearest_distance = np.nan_to_num(abs(data - values)).mean(axis=1).min()
    max_consecutive_distance = np.nan_to_num(abs(np.diff(data, axis=0))).mean(axis=1).max()
    max_distance = NUMERIC_HEADER_THRESHOLDS.max_distance_ratio * max_consecutive_distance
    return bool(nearest_distance < min(max_distance, np.nanmax(values) - np.nanmin(values)))


def _is_column_numbering(labels: list[str], later_rows: list[list[str]]) -> bool:
    """Whether the labels count from 0 or 1, after an optional empty cell."""
    numbers = [int(label) for label in labels if re.fullmatch("[0-9]{1,9}", label)]
    expected_count = len(labels) if labels[0] else len(labels) - 1
    if len(numbers) < max(2, expected_count):
        return False
    # Data that has only single digits could start that way by chance.
    has_longer_cells = any(len(cell.strip()) > 1 for cells in later_rows for cell in cells[1:])
    return (
        has_longer_cells and numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    )


def _parse_cells(cells: list[str]) -> Array:
    """Parse with either decimal mark, since the table's is not yet known. Other cells give NaN."""
    return np.array([NumberFormat().normalize_cell(cell.replace(",", ".")) or "nan" for cell in cells], float)
