"""Detects a table's structure from its first lines: dialect, column types and the start of the data."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from icasep.io.table.declared_rate import find_rate_in_titles, find_rate_in_units
from icasep.io.table.dialect import (
    MAX_HEAD_LINES,
    check_column_count,
    detect_separator,
    make_no_numbers_error,
    sample_typical_rows,
)
from icasep.io.table.header import check_decimal_commas, find_header_rows, strip_single_quotes
from icasep.io.table.number_format import NumberFormat, detect_number_format, is_missing, is_number
from icasep.io.table.numeric_header import detect_ordering, is_numeric_header
from icasep.io.table.patterns import find_date_time_columns, is_comment, is_timestamp
from icasep.io.table.schema import ColumnSchema
from icasep.io.table.text import BOM, Row, is_blank, pad_cells, split_lines, tokenize_rows


class PreambleThresholds(NamedTuple):
    """What distinguishes numbers in a preamble from the start of the data."""

    min_data_rows: int = 3
    """A preamble may have fewer rows of numbers than this, and more only if it has a table of its own."""
    max_preamble_table_rows: int = 64
    min_main_table_ratio: int = 4
    """The rows after a second header, over those of the table before it, if that table is a preamble."""
    max_tested_columns: int = 256


PREAMBLE_THRESHOLDS = PreambleThresholds()


class CellType(Enum):
    """In order of precedence, where a column has equally many cells of two types."""

    NUMBER = auto()
    TIMESTAMP = auto()
    TEXT = auto()


@dataclass
class TableStructure(ColumnSchema):
    """A column schema, with the syntax of the text that holds the table."""

    separator: str
    number_format: NumberFormat
    preamble: str
    """All the text before the first data row, verbatim."""
    title_lines: list[str]
    """The lines of the preamble that hold neither labels nor units."""
    min_cell_count: int
    """A data row must extend to the last numeric column."""
    typical_cell_count: int

    def find_declared_rate(self) -> float | None:
        """Return the sample rate in Hz that the preamble declares, if any."""
        return find_rate_in_titles(self.title_lines) or find_rate_in_units(
            self.labels, self.units, self.number_format
        )


def detect_structure(head: str) -> TableStructure:
    """Detect the structure of the table that starts with the text `head`."""
    lines = split_lines(head.removeprefix(BOM))[:MAX_HEAD_LINES]
    separator = detect_separator(lines)
    rows = [row for row in tokenize_rows(lines, separator, strict=False) if not is_blank(row.cells)]
    sample_rows = sample_typical_rows(rows)
    sample_columns = list(zip(*sample_rows, strict=True))
    column_types = [_detect_column_type(cells) for cells in sample_columns]
    numeric_columns, timestamp_columns, text_columns = (
        [column for column, column_type in enumerate(column_types) if column_type is cell_type]
        for cell_type in CellType
    )
    if not numeric_columns:
        raise make_no_numbers_error()

    data_start = _find_data_start(
        rows, numeric_columns[: PREAMBLE_THRESHOLDS.max_tested_columns], timestamp_columns
    )
    label_row, unit_row = find_header_rows(rows[:data_start], lines, separator, numeric_columns, sample_rows)
    if label_row is None and is_numeric_header(rows[data_start:], numeric_columns):
        label_row, data_start = rows[data_start], data_start + 1
    if label_row and 0 in numeric_columns:
        data_start = _skip_channel_settings(rows, data_start, list(sample_columns[0]))
    if label_row is None and data_start and separator == ",":
        check_decimal_commas(rows[data_start - 1], sample_rows)
    labels, units = ([*map(strip_single_quotes, row.cells)] if row else [] for row in (label_row, unit_row))
    column_count = max(len(sample_columns), len(labels))
    check_column_count(column_count)

    # A row of bare separators may be a gap in the data if it follows a header, but not if it follows a title.
    preamble_line_count = 0
    if data_start:
        preamble_line_count = rows[data_start - 1].stop if label_row else rows[data_start].start
    header_line_indices = {row.start for row in (label_row, unit_row) if row}
    identifier_columns = [
        column
        for column in text_columns
        if column < numeric_columns[0] and len(set(sample_columns[column])) == len(sample_rows)
    ]
    return TableStructure(
        labels=pad_cells(labels, column_count),
        units=pad_cells(units, column_count),
        numeric_columns=numeric_columns,
        timestamp_columns=timestamp_columns,
        text_columns=text_columns,
        date_time_columns=find_date_time_columns(
            {column: sample_columns[column] for column in timestamp_columns}
        ),
        identifier_column=min(identifier_columns, default=None),
        separator=separator,
        number_format=detect_number_format(rows[data_start:], numeric_columns, separator),
        preamble=(BOM if head.startswith(BOM) else "") + "".join(lines[:preamble_line_count]),
        title_lines=[
            lines[row.start].strip() for row in rows[:data_start] if row.start not in header_line_indices
        ],
        min_cell_count=numeric_columns[-1] + 1,
        typical_cell_count=len(sample_columns),
    )


def _detect_cell_type(cell: str) -> CellType | None:
    if is_missing(cell):
        return None
    if is_number(cell):
        return CellType.NUMBER
    return CellType.TIMESTAMP if is_timestamp(cell) else CellType.TEXT


def _detect_column_type(cells: tuple[str, ...]) -> CellType | None:
    """Return the most frequent cell type, or None if every cell is missing."""
    cell_types = [cell_type for cell in cells if (cell_type := _detect_cell_type(cell))]
    return max(CellType, key=cell_types.count) if cell_types else None


def _find_data_start(rows: list[Row], numeric_columns: list[int], timestamp_columns: list[int]) -> int:
    """Return the index of the first data row.

    A row with gaps or one invalid cell counts as data, so that it is never silently skipped as a title.
    """
    thresholds = PREAMBLE_THRESHOLDS
    data_start, data_row_count, last_numeric_row = 0, 0, rows[0]
    seen_headers: list[list[str]] = []
    for index, row in enumerate(rows):
        cells = row.cells
        if is_comment(cells):
            continue
        present_cells = [
            cells[column]
            for column in numeric_columns
            if column < len(cells) and not is_missing(cells[column])
        ]
        number_count = sum(map(is_number, present_cells))
        starts_with_text = _detect_cell_type(cells[0]) is CellType.TEXT
        is_short = len(cells) <= numeric_columns[-1]
        # A setting has a name where data rows have a number or a timestamp, and lacks other numbers too.
        is_setting = starts_with_text and (
            (0 in numeric_columns and number_count + 1 < len(numeric_columns))
            or (0 in timestamp_columns and number_count < len(numeric_columns))
        )
        is_placeholder_unit_row = not data_row_count and not present_cells and _has_unit_placeholders(cells)
        is_mostly_text = 2 * number_count < len(present_cells)
        is_title = is_short and (starts_with_text or not number_count)
        if not (is_setting or is_placeholder_unit_row or is_mostly_text or is_title):
            data_start = data_start if data_row_count else index
            data_row_count += 1
            last_numeric_row = row if number_count else last_numeric_row
            if data_row_count > thresholds.max_preamble_table_rows:
                break
            continue

        # After rows of numbers, only a header shows that they were still part of the preamble.
        labels = [cell for cell in present_cells if _is_label(cell)]
        if is_short or 2 * len(labels) <= len(numeric_columns):
            continue
        # Text directly below a row of the same length is an error in that table, and does not start another.
        is_detached = last_numeric_row.stop < row.start or len(last_numeric_row.cells) != len(cells)
        has_new_labels = labels not in seen_headers and len(set(labels)) == len(labels) > 1
        is_followed_by_more = len(rows) - index > thresholds.min_main_table_ratio * data_row_count
        starts_main_table = is_detached and not number_count and has_new_labels and is_followed_by_more
        if data_row_count < thresholds.min_data_rows or starts_main_table:
            data_row_count = 0
        seen_headers.append(labels)
    return data_start


def _has_unit_placeholders(cells: list[str]) -> bool:
    """Whether the row has dashes, which stand for "no unit" before the data and for gaps within it."""
    return cells[0].strip() in ("", "-") and "-" in map(str.strip, cells)


def _is_label(cell: str) -> bool:
    """Whether the cell contains a letter, and no decimal number."""
    return bool(re.search(r"[^\W\d_]", cell)) and not re.search(r"\d[.,]\d", cell)


def _skip_channel_settings(rows: list[Row], data_start: int, first_column_cells: list[str]) -> int:
    """If the first column is an axis, advance `data_start` past rows with a name there, such as `Gain`."""
    if len(first_column_cells) <= PREAMBLE_THRESHOLDS.min_data_rows or not detect_ordering(
        first_column_cells
    ):
        return data_start
    while data_start < len(rows) - 1:
        first_cell = rows[data_start].cells[0]
        if _detect_cell_type(first_cell) is not CellType.TEXT or re.search(r"\b\d", first_cell):
            break
        data_start += 1
    return data_start
