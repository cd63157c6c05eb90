"""Splits a table's text into chunks of complete lines, and lines into rows of cells."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple

from icasep.errors import InputError
from icasep.io.byte_source import ByteSource
from icasep.io.table.encoding import resolve_encoding

CHUNK_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 1 << 20
# Even in a wide table, a chunk needs 32 lines to show the structure and to amortise a loop over the columns.
MIN_CHUNK_LINES_PATTERN = re.compile(r"(?:[^\r\n]*+[\r\n]++){32}")
# The length to which a cell or a line is truncated in a message.
MAX_QUOTED_CHARACTERS = 60
WHITESPACE = " "
"""The separator that stands for any run of spaces and tabs."""
BOM = "\ufeff"


class LineError(Exception):
    """A syntax error. `line_index` counts from 0 within the chunk `chunk_index`."""

    def __init__(self, line_index: int, message: str, chunk_index: int = 0) -> None:
        self.line_index, self.message, self.chunk_index = line_index, message, chunk_index


class Row(NamedTuple):
    """The cells on lines `start` to `stop`. A row spans several lines if a quoted cell holds a line break."""

    start: int
    stop: int
    cells: list[str]


class TextSource:
    """The decoded text of a file, which can be iterated repeatedly without holding it in memory."""

    def __init__(self, byte_source: ByteSource, encoding: str | None) -> None:
        self.byte_source = byte_source
        self.encoding = resolve_encoding(byte_source, encoding)
        # Undecodable bytes can only be in labels. These handlers preserve them in a rewritten copy.
        is_wide_encoding = self.encoding.startswith(("utf-16", "utf-32"))
        self._error_handler = "surrogatepass" if is_wide_encoding else "surrogateescape"

    def read_all(self) -> str:
        return "".join(text for text, _ in self._decode_blocks())

    def iterate_chunks(self) -> Iterator[str]:
        """Yield the text in chunks that end at a line break outside quotes."""
        buffer = ""
        for text, is_last in self._decode_blocks():
            partial_line_start = _find_last_line_end(buffer, len(buffer))
            buffer += text
            limit = partial_line_start + MAX_LINE_CHARACTERS
            if len(buffer) > limit and _find_last_line_end(buffer, limit + 1) == partial_line_start:
                raise InputError(
                    f"a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                    "If the table is transposed, pass --transpose."
                )
            chunk_end = len(buffer) if is_last else _find_chunk_end(buffer)
            if chunk_end and (is_last or MIN_CHUNK_LINES_PATTERN.match(buffer, 0, chunk_end)):
                yield buffer[:chunk_end]
                buffer = buffer[chunk_end:]

    def count_lines_before(self, chunk_index: int) -> int:
        """Count by decoding the file again, since only error messages need line numbers."""
        return sum(len(split_lines(chunk)) for chunk in islice(self.iterate_chunks(), chunk_index))

    def create_writer(self, file: IO[bytes]) -> codecs.StreamWriter:
        """Wrap `file` in a writer with this text's encoding."""
        return codecs.getwriter(self.encoding)(file, self._error_handler)

    def _decode_blocks(self) -> Iterator[tuple[str, bool]]:
        """Yield the text of each block of bytes, and whether it is the last."""
        decoder = codecs.getincrementaldecoder(self.encoding)(self._error_handler)
        for offset in range(0, self.byte_source.size, CHUNK_BYTES):
            is_last = offset + CHUNK_BYTES >= self.byte_source.size
            try:
                yield decoder.decode(self.byte_source.read(offset, CHUNK_BYTES), is_last), is_last
            except UnicodeError:
                raise InputError(f"it is truncated, or is not {self.encoding}. Set --encoding.") from None


def _find_last_line_end(text: str, stop: int) -> int:
    """Return the offset after the last line break before `stop`, or 0."""
    line_feed = text.rfind("\n", 0, stop)
    # A CR at the end of the text may be the first half of CR LF.
    return max(line_feed, text.rfind("\r", line_feed + 1, min(stop, len(text) - 1))) + 1


def _find_chunk_end(text: str) -> int:
    """Return the offset after the last line that does not end inside quotes.

    A quote that stays open for more than the length limit of a cell is left for `tokenize_rows` to report.
    """
    last_line_end = chunk_end = _find_last_line_end(text, len(text))
    quote_count = text.count('"', 0, chunk_end) if '"' in text else 0
    while quote_count % 2 and last_line_end - chunk_end < csv.field_size_limit():
        earlier_end = _find_last_line_end(text, text.rfind('"', 0, chunk_end))
        quote_count -= text.count('"', earlier_end, chunk_end)
        chunk_end = earlier_end
    return chunk_end if last_line_end - chunk_end < csv.field_size_limit() else last_line_end


def split_lines(text: str) -> list[str]:
    """Split at CR, LF and CR LF, keeping them. `str.splitlines` would also split at form feeds and others."""
    return io.StringIO(text, newline="").readlines()


def tokenize_rows(lines: list[str], separator: str, *, strict: bool = True) -> Iterator[Row]:
    """Split `lines` into rows of unquoted cells. If `strict`, malformed quoting raises a `LineError`."""
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 0
    try:
        for cells in reader:
            yield Row(start, reader.line_num, cells)
            start = reader.line_num
    except csv.Error as error:
        # The csv module has a single exception class, so only its message identifies the cause.
        if "limit" in str(error):
            cause = f"a cell is longer than the limit of {csv.field_size_limit():,} characters"
            raise LineError(start, f"{cause}. Look for a quote that is not closed.") from None
        raise LineError(start, "a quote is not closed where its cell ends. Correct or remove it.") from None


def tokenize_line(line: str, separator: str) -> list[str]:
    """Split one line into cells, tolerating malformed quoting."""
    return next(tokenize_rows([line], separator, strict=False)).cells


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def pad_cells(cells: list[str], column_count: int) -> list[str]:
    """Pad with empty cells, or truncate, to `column_count` cells."""
    return cells if len(cells) == column_count else (cells + [""] * column_count)[:column_count]


def format_cell_count_error(cell_count: int, expected_count: int) -> str:
    return f"the count of cells is {cell_count}, where other rows have {expected_count}"
