"""Parses a chunk of lines into numbers.

`ChunkParser.parse_rows` defines the result. `parse_vectorized` is faster, and returns the same or None.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.io.table.grid import CellGrid
from icasep.io.table.number_format import is_missing, is_number
from icasep.io.table.patterns import SUMMARY_PATTERN, is_comment
from icasep.io.table.structure import TableStructure
from icasep.io.table.text import LineError, Row, format_cell_count_error, is_blank, split_lines, tokenize_rows


class InvalidCells(NamedTuple):
    """The cells of one column that are neither numbers nor missing values."""

    cell_count: int
    first_line_index: int
    first_cell: str
    first_chunk_index: int = 0


@dataclass
class ParsedChunk:
    """The contents of one chunk of a table."""

    values: Array
    """Shape (column_count, row_count), with NaN where a cell holds no number."""
    key_cells: list[str] = field(default_factory=list)
    date_cells: list[str] = field(default_factory=list)
    invalid_cells: dict[int, InvalidCells] = field(default_factory=dict)
    """By column."""
    non_data_lines: list[str] = field(default_factory=list)
    """Comments, remarks, totals and repeated headers among the data."""
    trailing_blank_row_count: int = 0
    """The number of rows at the end that hold only separators."""


@dataclass
class ChunkParser:
    """Parses chunks of one table. It has no state, so chunks can be parsed in parallel."""

    structure: TableStructure
    key_column: int | None = None
    """The time, axis or identifier column, whose cells are also kept as text."""
    blank_rows_are_gaps: bool = False
    """Whether a row that holds only separators is a missing sample. Otherwise it is ignored."""

    @property
    def date_column(self) -> int | None:
        """The column of dates, if the key column holds their times of day."""
        columns = self.structure.date_time_columns
        return columns[0] if columns and columns[1] == self.key_column else None

    def iterate_data_rows(self, lines: list[str], non_data_lines: list[str] | None = None) -> Iterator[Row]:
        """Yield the data rows, and append the other non-blank lines to `non_data_lines`.

        Raises a `LineError` at a data row with too few or too many cells.
        """
        structure = self.structure
        min_cell_count, column_count = structure.min_cell_count, structure.column_count
        first_numeric_column = structure.numeric_columns[0]
        for row in tokenize_rows(lines, structure.separator):
            cells = row.cells
            has_valid_length = min_cell_count <= len(cells) <= column_count
            # Most rows pass this cheap test.
            if (
                has_valid_length
                and cells[first_numeric_column][-1:].isdigit()
                and cells[0][:1] in "0123456789-+"
            ):
                yield row
            elif is_blank(cells):
                if self.blank_rows_are_gaps and len(cells) >= max(min_cell_count, 2):
                    yield row
            elif self._is_non_data_row(cells):
                if non_data_lines is not None:
                    non_data_lines.append(lines[row.start].strip())
            else:
                if not has_valid_length:
                    self._check_row_length(row, lines)
                yield row

    def _check_row_length(self, row: Row, lines: list[str]) -> None:
        """Reject a short row, and a long row unless its extra cells are blank or a comment."""
        extra_cells = row.cells[self.structure.column_count :]
        is_short = len(row.cells) < self.structure.min_cell_count
        if not is_short and (is_blank(extra_cells) or is_comment(extra_cells)):
            return
        is_truncated = is_short and not lines[row.stop - 1].endswith(("\n", "\r"))
        remedy = "The file is truncated: copy it again" if is_truncated else "Correct it"
        cause = format_cell_count_error(len(row.cells), self.structure.typical_cell_count)
        raise LineError(row.start, f"{cause}. {remedy}, or remove that line.")

    @property
    def _has_free_text_first_column(self) -> bool:
        """Whether a data row may start with any text, including `#` or `Total`."""
        return 0 in self.structure.text_columns and self.structure.identifier_column != 0

    def _is_non_data_row(self, cells: list[str]) -> bool:
        """Whether the row is a comment, a row of totals, a remark or a repeat of the header."""
        structure, first_cell = self.structure, cells[0].strip()
        is_short = len(cells) < structure.min_cell_count
        if is_comment(cells) and (0 not in structure.text_columns or is_short):
            return True
        if not self._has_free_text_first_column and SUMMARY_PATTERN.fullmatch(first_cell):
            return True
        if (
            any(map(is_number, cells))
            or not first_cell.lstrip("!*[<")[:1].isalpha()
            or is_missing(first_cell)
        ):
            return False
        stripped_cells = [cell.strip() for cell in cells]
        is_remark = is_short or (structure.min_cell_count > 1 and not any(stripped_cells[1:]))
        return is_remark or stripped_cells in (structure.labels[: len(cells)], structure.units[: len(cells)])

    def parse_rows(self, text: str) -> ParsedChunk:
        """Parse any chunk, row by row."""
        structure, non_data_lines = self.structure, list[str]()
        rows = list(self.iterate_data_rows(split_lines(text), non_data_lines))
        chunk = ParsedChunk(
            np.full((structure.column_count, len(rows)), np.nan), non_data_lines=non_data_lines
        )
        cells_by_column = zip_longest(*(row.cells for row in rows), fillvalue="")
        for column, cells in zip(range(structure.column_count), cells_by_column, strict=False):
            if column == self.key_column:
                chunk.key_cells = list(cells)
            if column == self.date_column:
                chunk.date_cells = list(cells)
            if not structure.is_textual(column):
                chunk.values[column], invalid_indices = structure.number_format.parse_cells(cells)
                if invalid_indices:
                    first = invalid_indices[0]
                    chunk.invalid_cells[column] = InvalidCells(
                        len(invalid_indices), rows[first].start, cells[first]
                    )
        if self.key_column is not None and not chunk.key_cells:
            chunk.key_cells = [""] * len(rows)
        chunk.trailing_blank_row_count = sum(
            1 for _ in takewhile(is_blank, (row.cells for row in reversed(rows)))
        )
        return chunk

    def parse_vectorized(self, text: str) -> ParsedChunk | None:
        """Parse a chunk of regular rows that each hold a number. Return None if any row might not be data."""
        structure, number_format = self.structure, self.structure.number_format
        try:
            grid = CellGrid(text, structure.separator, structure.typical_cell_count)
        except ValueError:
            return None
        row_count, cell_count = grid.shape
        columns = np.broadcast_to(np.arange(cell_count), grid.shape)

        is_plain_number = np.isin(columns[0], structure.numeric_columns) & grid.ends_with_digit
        numbers = grid.parse_numbers(is_plain_number, number_format.decimal_mark)
        if numbers is None:
            numbers, _ = number_format.parse_cells(grid.extract_cells(is_plain_number))
        if not is_plain_number.any(1).all() or np.isnan(numbers).any():
            return None
        if not self._has_free_text_first_column:
            is_leading_text = (columns == 0) & ~is_plain_number & ~grid.row_starts_with_digit[:, None]
            if any(map(_may_start_non_data_row, grid.extract_cells(is_leading_text))):
                return None
        chunk = ParsedChunk(np.full((structure.column_count, row_count), np.nan))
        values = chunk.values[:cell_count].T
        values[is_plain_number] = numbers

        is_textual = np.isin(columns[0], [*structure.timestamp_columns, *structure.text_columns])
        is_unparsed = ~is_textual & ~is_plain_number & grid.is_filled
        unparsed_cells = grid.extract_cells(is_unparsed)
        values[is_unparsed], invalid_indices = number_format.parse_cells(unparsed_cells)
        if invalid_indices and len(split_lines(text)) != row_count:
            return None  # The grid has dropped blank lines, so a row index is not a line index.
        invalid_positions = np.argwhere(is_unparsed)[invalid_indices].tolist()
        for (row, column), index in zip(invalid_positions, invalid_indices, strict=True):
            invalid = chunk.invalid_cells.get(column, InvalidCells(0, row, unparsed_cells[index].lstrip(" ")))
            chunk.invalid_cells[column] = invalid._replace(cell_count=invalid.cell_count + 1)

        if self.key_column is not None:
            chunk.key_cells = grid.extract_cells(columns == self.key_column) or [""] * row_count
        if self.date_column is not None:
            chunk.date_cells = grid.extract_cells(columns == self.date_column)
        return chunk


def _may_start_non_data_row(cell: str) -> bool:
    return is_comment([cell]) or SUMMARY_PATTERN.fullmatch(cell) is not None
