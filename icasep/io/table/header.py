"""Finds the rows of column labels and of units in a table's preamble."""

import re

from icasep.io.table.number_format import is_number
from icasep.io.table.patterns import COMMENT_PATTERN, UNIT_CELL_PATTERN, is_comment
from icasep.io.table.text import WHITESPACE, LineError, Row, tokenize_line

MAX_HEADER_ROWS = 5
# The key of a comment that lists the labels or the units, as in `# Labels:= acc_x acc_y`.
HEADER_KEY_PATTERN = re.compile(
    r"(?:(?:col(?:umn)?|channel)[ _]?)?(?:labels?|names?|units?"
    r"|columns|channels|fields|header) ?(?::=?|=)\s*",
    re.I,
)


def find_header_rows(
    preamble_rows: list[Row],
    lines: list[str],
    separator: str,
    numeric_columns: list[int],
    sample_rows: list[list[str]],
) -> tuple[Row | None, Row | None]:
    """Return the row of labels and the row of units; either may be None.

    Of the last few rows that span the numeric columns, the one with the most distinct cells holds the labels.
    The units are in a row below it.

    Parameters
    ----------
    preamble_rows : list of Row
        The rows above the data.
    lines : list of str
        The text that they refer to.
    separator : str
    numeric_columns : list of int
    sample_rows : list of list of str
        The cells of some data rows, all of the typical length.
    """

    def is_unit_row(row: Row) -> bool:
        cells = [cell for column in numeric_columns if (cell := strip_single_quotes(row.cells[column]))]
        return 2 * sum(bool(UNIT_CELL_PATTERN.fullmatch(cell)) for cell in cells) > len(cells)

    def rank_as_labels(row: Row) -> tuple[bool, int, int]:
        labels = {row.cells[column].strip() for column in numeric_columns} - {""}
        # An empty first cell is the usual label of a column of row names.
        label_count = len(labels) if row.cells[0] else len(labels) + 1
        return not is_unit_row(row), label_count, sum(label[0].isalpha() for label in labels)

    candidates = _find_spanning_rows(preamble_rows, lines, separator, numeric_columns, sample_rows)
    label_row = max(candidates[:MAX_HEADER_ROWS], key=rank_as_labels, default=None)
    rows_below = candidates[: candidates.index(label_row)] if label_row else []
    return label_row, max(rows_below, key=is_unit_row, default=None)


def _find_spanning_rows(
    preamble_rows: list[Row],
    lines: list[str],
    separator: str,
    numeric_columns: list[int],
    sample_rows: list[list[str]],
) -> list[Row]:
    """Return the last run of rows that span the numeric columns, bottom first, aligned with the data."""
    cell_count, last_numeric_column = len(sample_rows[0]), numeric_columns[-1]
    has_row_names = numeric_columns[0] > 0 or all(cells[0].isdigit() for cells in sample_rows)
    spanning_rows: list[Row] = []
    for row in reversed(preamble_rows):
        cells, line = row.cells, lines[row.start]
        if is_commented := is_comment(cells):
            line = COMMENT_PATTERN.sub("", line, count=1)
            is_hash_a_label = cells[0].strip() == "#" and len(cells) == cell_count
            cells = cells if is_hash_a_label else tokenize_line(line, separator)
            if key := HEADER_KEY_PATTERN.match(line):
                listed_cells = tokenize_line(line[key.end() :], separator)
                if len(listed_cells) >= cell_count and not all(map(is_number, listed_cells)):
                    cells, line = listed_cells, line[key.end() :]
        lacks_first_label = 1 < len(cells) == cell_count - 1 == last_numeric_column and all(cells)
        if separator == WHITESPACE and len(cells) > cell_count:
            cells = _split_labels_with_spaces(line, cell_count)
        elif has_row_names and lacks_first_label and not is_commented:
            cells = ["", *cells]  # R writes no label for its column of row names.

        filled_count = sum(1 for column in numeric_columns if column < len(cells) and cells[column].strip())
        is_mostly_filled = 2 * filled_count > len(numeric_columns)
        # A sparse row of units may be above a last row of remarks, whose first cell is empty.
        is_above_remarks = filled_count and len(spanning_rows) == 1 and not spanning_rows[0].cells[0]
        may_be_prose = (is_commented or separator == WHITESPACE) and len(cells) != cell_count
        is_long_enough = len(cells) > last_numeric_column
        if is_long_enough and (is_mostly_filled or is_above_remarks or not cells[0]) and not may_be_prose:
            spanning_rows.append(row._replace(cells=cells))
        elif spanning_rows:
            break
    return spanning_rows


def _split_labels_with_spaces(line: str, label_count: int) -> list[str]:
    """Split at wide gaps if that gives `label_count` labels, or else at spaces not before a bracket."""
    line = re.sub(r"^~\w*|\|\s*$", "", line)  # These delimit the row, and label no column.
    labels = re.split(r"\s{2,}|\t", line.strip())
    return labels if len(labels) == label_count else re.split(r"\s+(?![\s(\[])", line.strip())


def check_decimal_commas(last_preamble_row: Row, sample_rows: list[list[str]]) -> None:
    """Reject a comma-separated table whose unquoted decimal commas have split each number into two cells."""
    label_count, cell_count = len(last_preamble_row.cells), len(sample_rows[0])
    has_only_integers = all(re.fullmatch(r"\s*-?\d+", cell) for cells in sample_rows for cell in cells)
    ends_unsigned = all(cells[-1].isdigit() for cells in sample_rows)
    if has_only_integers and ends_unsigned and 1 < label_count < cell_count <= 2 * label_count:
        raise LineError(
            last_preamble_row.stop,
            f"there are {cell_count} cells under {label_count} names, so commas seem to be both "
            "separators and decimal marks. Save the table with semicolons, or with decimal points.",
        )


def strip_single_quotes(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == "'" else cell
