"""Decodes a table from a pipe as its rows arrive, and encodes the output in the same dialect."""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from io import IncrementalNewlineDecoder
from itertools import chain
from operator import itemgetter

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.channels import make_source_names
from icasep.errors import InputError, WarningRecord
from icasep.io.channel_labels import format_channel_label, make_unique_names, parse_channel_label
from icasep.io.channel_roles import NON_SIGNAL_ROLES
from icasep.io.pipes.base import PipeCodec, PipeReader
from icasep.io.pipes.table_detection import collect_data_rows, detect_table_head
from icasep.io.selection import ChannelSelection
from icasep.io.table.number_format import is_number
from icasep.io.table.parsing import ChunkParser
from icasep.io.table.text import MAX_LINE_CHARACTERS, WHITESPACE, LineError, Row, split_lines
from icasep.io.table.writing import escape_text_cell, format_block

PARTIAL_LINE_WARNING = WarningRecord(
    "cut_row", "Line 1 has too few cells, as when a stream is opened in the middle of a row, and is skipped."
)
EMPTY_SPACE_SEPARATED_CELL_PATTERN = re.compile(rb"(?m)(?:^|(?<= ))(?=[ \n])")


class TablePipeCodec(PipeCodec):
    """The codec for delimited text.

    Columns that are not channels pass through to the output. Their cells are queued from when a row is read
    until its samples are encoded, so `start_output` must be called before `read_blocks`.
    """

    def __init__(self, pipe: PipeReader, selection: ChannelSelection) -> None:
        line_batches = _iterate_line_batches(pipe)
        try:
            head, lines = detect_table_head(line_batches)
        except LineError as error:
            raise InputError(f"at line {error.line_index + 1}, {error.message}") from None
        self._structure, self._roles, self.sample_rate = head.structure, head.roles, head.sample_rate
        self._consumed_line_count = len(split_lines(head.structure.preamble))
        self._line_batches = chain([lines[self._consumed_line_count :]], line_batches)

        self._names = make_unique_names(head.structure.labels)
        selection, self.warnings = selection.adapt_to_roles(self._names, head.roles)
        if head.has_partial_first_line:
            self.warnings.append(PARTIAL_LINE_WARNING)
        self._selected_columns, _ = selection.resolve_indices(self._names, head.roles)
        for column in self._selected_columns:
            if head.structure.is_textual(column):
                raise InputError(
                    f"column {column + 1} ({self._names[column]}) holds no numbers. Leave it out."
                )
        self.channels = [
            parse_channel_label(self._names[column], head.structure.units[column].strip("()[] "))
            for column in self._selected_columns
        ]

    def read_blocks(self) -> Iterator[Array]:
        parser = ChunkParser(self._structure, blank_rows_are_gaps=True)
        for lines in self._line_batches:
            rows, syntax_error = collect_data_rows(parser, lines)
            values, cell_error = self._parse_values(rows)
            self._passthrough_queue.extend(
                [self._escape_cell(row.cells[column]) for column in self._passthrough_columns]
                for row in rows[: len(values)]
            )
            yield values.T
            if error := cell_error or syntax_error:
                raise InputError(
                    f"at line {self._consumed_line_count + error.line_index + 1}, {error.message}"
                )
            self._consumed_line_count += len(lines)

    def _parse_values(self, rows: list[Row]) -> tuple[Array, LineError | None]:
        """Parse to shape (row_count, channel_count), up to the first invalid cell, and return its error."""
        number_format, channel_count = self._structure.number_format, len(self._selected_columns)
        selected_cells = map(itemgetter(*self._selected_columns), [row.cells for row in rows])
        cells = list(chain.from_iterable(selected_cells) if channel_count > 1 else selected_cells)
        if not number_format.is_confirmed and self._structure.separator == ";":
            # Decimals may follow the initial integers, and semicolons imply decimal commas.
            cells = [cell.replace(",", ".") for cell in cells]
        values, invalid_indices = number_format.parse_cells(cells)
        values = values.reshape(-1, channel_count)
        if not invalid_indices:
            return values, None
        row_index, channel_index = divmod(invalid_indices[0], channel_count)
        row, column = rows[row_index], self._selected_columns[channel_index]
        cause = number_format.format_invalid_cell_error(column, self._names[column], row.cells[column])
        return values[:row_index], LineError(row.start, f"{cause}. Leave the cell empty for a gap.")

    def start_output(self, source_count: int | None) -> bytes:
        """Choose the passthrough columns, and return the header line if the input has one.

        Sources are preceded by the input's times, markers and text. If `source_count` is None, the output has
        all the columns of the input, in their order.
        """
        structure = self._structure
        other_columns = [
            column for column in range(structure.column_count) if column not in self._selected_columns
        ]
        self._passthrough_queue: deque[list[str]] = deque()
        self._restore_column_order = None
        if source_count is None:
            self._passthrough_columns = other_columns
            output_labels = [format_channel_label(channel) for channel in self.channels]
            if (columns := other_columns + self._selected_columns) != sorted(columns):
                self._restore_column_order = itemgetter(*np.argsort(columns))
        else:
            self._passthrough_columns = [
                column for column in other_columns if self._roles.get(column) in NON_SIGNAL_ROLES
            ]
            output_labels = make_source_names(source_count)
        if not any(structure.labels):
            return b""
        labels = [*(structure.labels[column] for column in self._passthrough_columns), *output_labels]
        if self._restore_column_order:
            labels = self._restore_column_order(labels)
        return _encode_text(structure.separator.join(map(self._escape_cell, labels)) + "\n")

    def encode_block(self, block: Array) -> bytes:
        if not block.size:
            return b""
        separator, decimal_mark = self._structure.separator, self._structure.number_format.decimal_mark
        passthrough_rows = [self._passthrough_queue.popleft() for _ in range(block.shape[1])]
        data = format_block(block, separator)
        if separator == WHITESPACE and np.isnan(block).any():
            data = EMPTY_SPACE_SEPARATED_CELL_PATTERN.sub(b"nan", data)
        if decimal_mark != separator:
            data = data.replace(b".", decimal_mark.encode())
        if not (self._passthrough_columns or self._restore_column_order):
            return data
        row_pairs = zip(passthrough_rows, data.decode().splitlines(), strict=True)
        if self._restore_column_order:
            rows = [self._restore_column_order(cells + line.split(separator)) for cells, line in row_pairs]
        else:
            rows = [[*cells, line] for cells, line in row_pairs]
        return _encode_text("\n".join(map(separator.join, rows)) + "\n")

    def _escape_cell(self, cell: str) -> str:
        """Leave a number as it is, and escape anything else for this table's separator."""
        separator = self._structure.separator
        if is_number(cell) and separator not in cell:
            return cell
        escaped = escape_text_cell(cell)
        return f'"{escaped}"' if separator in escaped and not escaped.startswith('"') else escaped


def _iterate_line_batches(pipe: PipeReader) -> Iterator[list[str]]:
    """Yield the complete lines of each read. Undecodable bytes can only be in labels, and are preserved."""
    utf8_decoder = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
    decoder = IncrementalNewlineDecoder(utf8_decoder, translate=True)
    partial_line = ""
    while data := pipe.read_available():
        complete_lines, newline, partial_line = (partial_line + decoder.decode(data)).rpartition("\n")
        if len(partial_line) > MAX_LINE_CHARACTERS:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if newline:
            yield split_lines(complete_lines + newline)
    if not pipe.is_interrupted and (last_line := partial_line + decoder.decode(b"", final=True)):
        yield split_lines(last_line)


def _encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
