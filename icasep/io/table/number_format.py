"""Locale-dependent number formats: decimal marks, thousands separators and missing values."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.io.table.text import MAX_QUOTED_CHARACTERS, LineError, Row

MISSING_VALUE_TOKENS = frozenset(
    {"", "-", "--", "---", "–", "—", ".", "?", "na", "n/a", "n.a.", "null", "none", "nil"}
    | {"<na>", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "missing"}
)
# Includes the spellings of C libraries, such as -nan(ind) and 1.#INF.
NON_FINITE_PATTERN = re.compile(r"[-+−]?(?:nan(?:\(\w*\))?|inf|infinity|∞|1[.,]#(?:inf|ind|[qs]nan)0*)")
# Spaces and apostrophes, which can never be a decimal mark.
UNAMBIGUOUS_THOUSANDS_SEPARATORS = " \u00a0\u202f\u2009'’"
# Detection stops after this many cells that are valid with only one decimal mark.
SUFFICIENT_VOTE_COUNT = 20


def _compile_number_pattern(decimal_mark: str, thousands_separator: str = "") -> re.Pattern[str]:
    """Match a decimal number, allowing a Unicode minus sign and Fortran's exponent letter D."""
    separators = thousands_separator + UNAMBIGUOUS_THOUSANDS_SEPARATORS
    integer_part = rf"\d+|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+"
    mantissa = rf"(?:{integer_part})(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
    return re.compile(rf"[-+−]?(?:{mantissa})(?:[eEdD][-+−]?\d+)?")


DECIMAL_POINT_PATTERN = _compile_number_pattern(".", ",")
DECIMAL_COMMA_PATTERN = _compile_number_pattern(",", ".")
COMMA_FREE_PATTERN = _compile_number_pattern(".")
# Translations to Python's float syntax, by decimal mark.
NORMALIZATION_TABLES = {
    ".": str.maketrans("−dD", "-ee", "," + UNAMBIGUOUS_THOUSANDS_SEPARATORS),
    ",": str.maketrans(",−dD", ".-ee", "." + UNAMBIGUOUS_THOUSANDS_SEPARATORS),
}


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, a missing-value token or a non-finite number."""
    token = cell.strip().lower()
    return token in MISSING_VALUE_TOKENS or NON_FINITE_PATTERN.fullmatch(token) is not None


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    cell = cell.strip()
    return bool(DECIMAL_POINT_PATTERN.fullmatch(cell) or DECIMAL_COMMA_PATTERN.fullmatch(cell))


def find_valid_decimal_marks(cell: str) -> list[str]:
    """Return the decimal marks with which the cell is a number. `1,234` is valid with both."""
    patterns = {".": DECIMAL_POINT_PATTERN, ",": DECIMAL_COMMA_PATTERN}
    return [mark for mark, pattern in patterns.items() if pattern.fullmatch(cell.strip())]


class NumberFormat(NamedTuple):
    """How one table writes its numbers."""

    decimal_mark: str = "."
    is_confirmed: bool = True
    """False while only integers have been seen. `1,234` is then ambiguous, and counts as invalid."""

    def normalize_cell(self, cell: str) -> str | None:
        """Return the number in Python's float syntax, or None if the cell is not a number."""
        if self.decimal_mark == ",":
            pattern = DECIMAL_COMMA_PATTERN
        else:
            pattern = DECIMAL_POINT_PATTERN if self.is_confirmed else COMMA_FREE_PATTERN
        cell = cell.strip()
        return cell.translate(NORMALIZATION_TABLES[self.decimal_mark]) if pattern.fullmatch(cell) else None

    def parse_cells(self, cells: Sequence[str]) -> tuple[Array, list[int]]:
        """Convert cells to floats.

        Returns
        -------
        values : ndarray of shape (cell_count,)
            NaN for a missing or invalid cell.
        invalid_indices : list of int
            The cells that are neither numbers nor missing values.
        """
        joined = "\0".join(cells)
        # NumPy's conversion is faster, but would accept `1_0` and read a thousands point as a decimal point.
        if "_" not in joined and (self.decimal_mark == "." or "." not in joined):
            point_cells = cells if self.decimal_mark == "." else joined.replace(",", ".").split("\0")
            try:
                return np.array(point_cells, np.float64).reshape(len(cells)), []
            except ValueError:
                pass
        numbers = map(self.normalize_cell, cells)
        values = np.array([math.nan if number is None else float(number) for number in numbers], np.float64)
        nan_indices = np.flatnonzero(np.isnan(values)).tolist()
        return values, [index for index in nan_indices if not is_missing(cells[index])]

    def format_invalid_cell_error(self, column: int, name: str, cell: str) -> str:
        return (
            f"column {column + 1} ({name}) holds {cell[:MAX_QUOTED_CHARACTERS]!r}, which is not a number "
            f"like -1234{self.decimal_mark}5"
        )


def detect_number_format(rows: Iterable[Row], columns: Sequence[int], separator: str) -> NumberFormat:
    """Detect the decimal mark by a majority vote of the cells that are valid with only one mark.

    Raises a `LineError` if there are only cells such as `1,234`, and nothing else resolves them.
    """
    votes: Counter[str] = Counter()
    first_ambiguous_rows: dict[int, Row] = {}
    integer_columns: set[int] = set()
    for row in rows:
        for column in columns:
            cell = row.cells[column].strip() if column < len(row.cells) else ""
            if "." not in cell and "," not in cell:
                if cell.lstrip("+-−0").isdigit():
                    integer_columns.add(column)
            elif len(marks := find_valid_decimal_marks(cell)) > 1:
                first_ambiguous_rows.setdefault(column, row)
            else:
                votes.update(marks)
        if votes.total() >= SUFFICIENT_VOTE_COUNT:
            break
    if votes:
        return NumberFormat(votes.most_common(1)[0][0])
    if not first_ambiguous_rows:
        return NumberFormat(is_confirmed=False)
    return _resolve_ambiguous_mark(first_ambiguous_rows, integer_columns, separator)


def _resolve_ambiguous_mark(
    rows_by_column: dict[int, Row], integer_columns: set[int], separator: str
) -> NumberFormat:
    """Take a mark that is in every cell of its columns as decimal. Next to 987, 1,234 may be an integer."""
    marks = {"," if "," in row.cells[column] else "." for column, row in rows_by_column.items()}
    mixed_columns = integer_columns & rows_by_column.keys()
    if separator == "," or (marks == {"."} and (separator != ";" or not mixed_columns)):
        return NumberFormat(".")
    if marks == {","} and not mixed_columns:
        return NumberFormat(",")
    column = min(mixed_columns or rows_by_column)
    row = rows_by_column[column]
    raise LineError(
        row.start,
        f"in column {column + 1}, {row.cells[column]!r} may have a decimal mark or a thousands separator. "
        "Save the table without thousands separators, or with more decimals.",
    )
