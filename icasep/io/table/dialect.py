"""Detects a table's separator and its typical rows from a sample of its first lines."""

import re
from collections import Counter
from statistics import median
from typing import NamedTuple

from icasep.errors import InputError
from icasep.io.selection import MAX_CHANNEL_COUNT
from icasep.io.table.number_format import is_number
from icasep.io.table.patterns import COMMENT_PATTERN, is_comment
from icasep.io.table.text import WHITESPACE, Row, tokenize_line

# In order of preference. Whitespace is the fallback.
SEPARATORS = ("\t", ";", "|", ",")
# The structure is detected within this many lines.
MAX_HEAD_LINES = 2000
MAX_SAMPLED_ROWS = 24
MAX_SAMPLED_LINE_CHARACTERS = 4096


class _SeparatorScore(NamedTuple):
    digit_count: int
    """The number of digits in the cells that are numbers."""
    numbers_per_row: float
    """The median."""


def detect_separator(lines: list[str]) -> str:
    """Select the separator that leaves the most digits in cells that are valid numbers.

    clevercsv and `csv.Sniffer` compare row lengths instead, and split `1,5 2,5` at its decimal commas.
    """
    lines = [line for line in lines if re.search(r"\d", line) and not COMMENT_PATTERN.match(line)]
    sample_lines = [line[:MAX_SAMPLED_LINE_CHARACTERS] for line in _subsample(lines)]
    if not sample_lines:
        raise make_no_numbers_error()
    scores = {
        separator: _score_separator(sample_lines, separator)
        for separator in SEPARATORS
        if any(separator in line for line in sample_lines)
    }
    best = max(scores, key=lambda separator: scores[separator].digit_count, default=None)
    if best is None or not scores[best].digit_count:
        return WHITESPACE
    # Whitespace also splits dates and labels into numbers, so it competes only with a doubtful separator.
    if scores[best].numbers_per_row >= 2 and best != ",":
        return best
    whitespace_score = _score_separator(sample_lines, WHITESPACE)
    return best if scores[best].digit_count >= whitespace_score.digit_count else WHITESPACE


def _score_separator(lines: list[str], separator: str) -> _SeparatorScore:
    rows = [tokenize_line(line, separator) for line in lines]
    numbers_by_row = [[cell for cell in cells if is_number(cell)] for cells in rows if len(cells) > 1]
    if separator == ",":
        # Splitting `1,5 200,5` at its commas gives `5 200`, which would pass as one grouped number.
        numbers_by_row = [[cell for cell in numbers if " " not in cell.strip()] for numbers in numbers_by_row]
    digit_count = sum(map(str.isdigit, "".join(map("".join, numbers_by_row))))
    return _SeparatorScore(digit_count, median([*map(len, numbers_by_row)] or [0]))


def sample_typical_rows(rows: list[Row]) -> list[list[str]]:
    """Return the cells of some data rows, all of the row length that accounts for the most numbers."""
    sample_rows = _subsample([row.cells for row in rows if not is_comment(row.cells)])
    check_column_count(max(map(len, sample_rows), default=0))
    number_count_by_length: Counter[int] = Counter()
    for cells in sample_rows:
        number_count_by_length[len(cells)] += sum(map(is_number, cells))
    if not number_count_by_length.total():
        raise make_no_numbers_error()
    typical_length = number_count_by_length.most_common(1)[0][0]
    return [cells for cells in sample_rows if len(cells) == typical_length and any(map(is_number, cells))]


def _subsample[Item](items: list[Item]) -> list[Item]:
    """Take evenly spaced items; of a long list, only from the second half, to avoid the preamble."""
    start = len(items) // 2 if len(items) > MAX_SAMPLED_ROWS else 0
    return items[start :: len(items) // MAX_SAMPLED_ROWS // 2 + 1]


def check_column_count(column_count: int) -> None:
    if column_count > MAX_CHANNEL_COUNT:
        raise InputError(
            f"it has {column_count:,} columns, and the limit is {MAX_CHANNEL_COUNT:,}. "
            "If the table is transposed, pass --transpose."
        )


def make_no_numbers_error() -> InputError:
    return InputError(
        f"no rows of numbers are in its first {MAX_HEAD_LINES:,} lines. "
        "A table needs one row per sample and one column per channel."
    )
