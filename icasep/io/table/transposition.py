"""Transposes, in memory, a table whose rows are channels, and restores its layout when it is rewritten."""

import csv
import io
from dataclasses import dataclass
from tempfile import TemporaryFile

from icasep.io.byte_source import ByteSource
from icasep.io.table.dialect import MAX_HEAD_LINES, detect_separator
from icasep.io.table.number_format import is_missing, is_number
from icasep.io.table.patterns import SUMMARY_PATTERN, is_comment
from icasep.io.table.text import (
    BOM,
    WHITESPACE,
    LineError,
    Row,
    TextSource,
    format_cell_count_error,
    split_lines,
    tokenize_line,
    tokenize_rows,
)


@dataclass
class TransposedTable:
    """A transposed copy of a table, and what is needed to restore the original layout."""

    text_source: TextSource
    """The preamble, followed by the transposed cells."""
    body_offset: int
    """The index of the character of `text_source` at which those start."""
    separator: str
    preamble: str
    footer: str
    """The lines after the preamble that are not part of the table."""
    line_terminator: str

    def restore_layout(self, text: str) -> str:
        """Transpose a modified copy of `text_source` back."""
        rows = tokenize_rows(split_lines(text[self.body_offset :]), self.separator)
        body = _format_transposed([row.cells for row in rows], self.separator, self.line_terminator)
        return self.preamble + body + self.footer


def transpose_table(original: TextSource) -> TransposedTable:
    """Write the transposed table to a temporary file, in the same encoding and dialect."""
    text = original.read_all()
    lines = split_lines(text.removeprefix(BOM))
    separator = detect_separator(lines[:MAX_HEAD_LINES])
    body_rows = _select_body_rows([row for row in tokenize_rows(lines, separator) if any(row.cells)])
    body_start = body_rows[0].start
    body_line_indices = {*range(row.start, row.stop) for row in body_rows}
    bom = BOM if text.startswith(BOM) else ""
    preamble = bom + "".join(lines[:body_start])
    titles = bom + "".join(_comment_out_values(line, separator) for line in lines[:body_start])
    footer = "".join(
        line for index, line in enumerate(lines) if index > body_start and index not in body_line_indices
    )
    line_terminator = lines[0][len(lines[0].rstrip("\r\n")) :] or "\n"
    body = _format_transposed([row.cells for row in body_rows], separator, line_terminator)
    file = TemporaryFile()  # noqa: SIM115
    original.create_writer(file).write(titles + body)
    return TransposedTable(
        TextSource(ByteSource(file), original.encoding),
        len(titles),
        separator,
        preamble,
        footer,
        line_terminator,
    )


def _comment_out_values(line: str, separator: str) -> str:
    """Turn a line of the preamble into a comment if it could pass for a row of the transposed table."""
    cells = tokenize_line(line, separator)
    has_values = any(is_number(cell) or (cell and is_missing(cell)) for cell in cells)
    return f"# {line}" if has_values and not is_comment(cells) else line


def _select_body_rows(rows: list[Row]) -> list[Row]:
    """Return the rows of the table proper, which must be equally long.

    It starts at the first full row: one with more than half as many non-empty cells as the fullest. After
    that, any row that holds a number is a channel too.
    """
    rows = [row for row in rows if not is_comment(row.cells) and not SUMMARY_PATTERN.fullmatch(row.cells[0])]
    if not rows:
        raise LineError(0, "there are only comments. A table needs rows of numbers.")
    filled_counts = [sum(map(bool, row.cells)) for row in rows]
    max_filled_count = max(filled_counts)
    full_indices = {index for index, count in enumerate(filled_counts) if 2 * count > max_filled_count}
    cell_count = len(rows[max(full_indices)].cells)
    body_rows = [
        rows[index]
        for index in range(min(full_indices), len(rows))
        if index in full_indices or any(map(is_number, rows[index].cells))
    ]
    if len(body_rows[0].cells) == cell_count - 1 and not is_number(body_rows[-1].cells[0]):
        body_rows[0].cells.insert(0, "")  # The column of channel names has no label.
    for row in body_rows:
        if len(row.cells) != cell_count:
            cause = format_cell_count_error(len(row.cells), cell_count)
            raise LineError(row.start, f"{cause}. Correct it, or remove that line.")
    return body_rows


def _format_transposed(rows: list[list[str]], separator: str, line_terminator: str) -> str:
    # Between whitespace separators, an empty cell exists only if it is quoted.
    needs_quotes = separator == WHITESPACE and not all(map(all, rows))
    buffer = io.StringIO()
    csv.writer(
        buffer,
        delimiter=separator,
        lineterminator=line_terminator,
        quoting=csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL,
    ).writerows(zip(*rows, strict=True))
    return buffer.getvalue()
