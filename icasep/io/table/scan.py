"""The single pass over a table, which parses its chunks in parallel and accumulates what they contain."""

import weakref
from collections.abc import Iterator
from itertools import zip_longest
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.dsp.spool import spool_blocks
from icasep.dsp.threads import imap_parallel
from icasep.io.table.parsing import ChunkParser, InvalidCells, ParsedChunk
from icasep.io.table.schema import ColumnStatistics
from icasep.io.table.text import LineError, TextSource, split_lines

MAX_IN_MEMORY_KEY_BYTES = 8 << 20


class TableScan:
    """Reads a table's numbers, and collects everything else. The attributes are valid after `read_values`.

    Attributes
    ----------
    statistics : ColumnStatistics
    key_cells : text file
        The cells of the parser's key column, one per line.
    dated_key_cells : text file
        The same after their dates, if those are in a separate column.
    invalid_cells : dict of InvalidCells
        By column.
    chunk_row_counts : list of int
    non_data_line_count : int
    first_non_data_line : str
    """

    def __init__(self, text_source: TextSource, parser: ChunkParser) -> None:
        self.text_source, self.parser = text_source, parser
        self.statistics = ColumnStatistics.from_values(np.empty((parser.structure.column_count, 0)))
        self.key_cells = _open_temporary_file(owner=parser)
        self.dated_key_cells = _open_temporary_file(owner=parser)
        self.invalid_cells: dict[int, InvalidCells] = {}
        self.chunk_row_counts: list[int] = []
        self.non_data_line_count = 0
        self.first_non_data_line = ""
        self._trailing_blank_row_count = 0

    def read_values(self) -> Signal:
        """Parse the table into a signal with one channel per column, and without its trailing blank rows."""
        table = spool_blocks(self._iterate_blocks(), self.parser.structure.column_count)
        table.sample_count -= self._trailing_blank_row_count
        return table

    def _iterate_blocks(self) -> Iterator[Array]:
        indexed_chunks = enumerate(self.text_source.iterate_chunks())
        for chunk, statistics in imap_parallel(lambda item: self._parse_chunk(*item), indexed_chunks):
            self.statistics += statistics
            self._accumulate_chunk(chunk)
            yield chunk.values

    def _parse_chunk(self, chunk_index: int, text: str) -> tuple[ParsedChunk, ColumnStatistics]:
        """Parse one chunk. This runs on a worker thread, so it does not modify the scan."""
        preamble = self.parser.structure.preamble if chunk_index == 0 else ""
        text, preamble_line_count = text[len(preamble) :], len(split_lines(preamble))
        try:
            chunk = self.parser.parse_vectorized(text) or self.parser.parse_rows(text)
        except LineError as error:
            raise LineError(preamble_line_count + error.line_index, error.message, chunk_index) from None
        chunk.values[np.isinf(chunk.values)] = np.nan
        chunk.values += 0  # Turns -0.0 into 0.0, since only one of the parsers preserves its sign.
        for column, invalid in chunk.invalid_cells.items():
            chunk.invalid_cells[column] = invalid._replace(
                first_chunk_index=chunk_index, first_line_index=preamble_line_count + invalid.first_line_index
            )
        return chunk, ColumnStatistics.from_values(chunk.values)

    def _accumulate_chunk(self, chunk: ParsedChunk) -> None:
        row_count = chunk.values.shape[1]
        self.chunk_row_counts.append(row_count)
        for column, invalid in chunk.invalid_cells.items():
            earlier = self.invalid_cells.get(column, invalid._replace(cell_count=0))
            self.invalid_cells[column] = earlier._replace(cell_count=earlier.cell_count + invalid.cell_count)
        if chunk.non_data_lines:
            self.non_data_line_count += len(chunk.non_data_lines)
            self.first_non_data_line = self.first_non_data_line or chunk.non_data_lines[0]
        if chunk.trailing_blank_row_count < row_count:
            self._trailing_blank_row_count = 0
        self._trailing_blank_row_count += chunk.trailing_blank_row_count
        if chunk.key_cells:
            self.key_cells.write(_join_as_lines(chunk.key_cells))
            if self.parser.date_column is not None:
                date_time_pairs = zip_longest(chunk.date_cells, chunk.key_cells, fillvalue="")
                self.dated_key_cells.write(_join_as_lines(list(map(" ".join, date_time_pairs))))


def _open_temporary_file(owner: object) -> IO[str]:
    """Open a text file that spills to disk as it grows, and is closed when `owner` is collected."""
    file = SpooledTemporaryFile(  # noqa: SIM115
        MAX_IN_MEMORY_KEY_BYTES, "w+", encoding="utf-8", errors="replace", newline="\n"
    )
    weakref.finalize(owner, file.close)
    return file


def _join_as_lines(cells: list[str]) -> str:
    """Write one cell per line, without leading spaces and with any line breaks in it replaced by spaces."""
    joined = "\n".join(cells)
    has_line_breaks = joined.count("\n") >= len(cells)
    has_leading_spaces = " " in joined and "\n " in "\n" + joined
    if has_line_breaks or has_leading_spaces:
        joined = "\n".join(cell.replace("\n", " ").lstrip(" ") for cell in cells)
    return joined + "\n"
