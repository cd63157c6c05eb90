"""A vectorised tokenizer for regular rows, which works on an array of bytes instead of looping over cells."""

import csv
import struct

import numpy as np
import orjson

from icasep.dsp.arrays import Array
from icasep.io.table.text import WHITESPACE

LF, QUOTE, SPACE, TAB, COMMA, PLUS, ZERO, DEL = b'\n" \t,+0\x7f'


class CellGrid:
    """The cells of a chunk of text. Methods take a Boolean mask, and return cells in row-major order.

    Construction raises a ValueError unless every line is blank or has `column_count` cells, and quotes
    enclose whole cells.

    Attributes
    ----------
    shape : tuple of (row_count, column_count)
    is_filled, ends_with_digit : ndarray of shape (row_count, column_count)
    row_starts_with_digit : ndarray of shape (row_count,)
    """

    def __init__(self, text: str, separator: str, column_count: int) -> None:
        data = (text if text.endswith("\n") else text + "\n").encode("utf-8", "surrogatepass")
        codes = np.frombuffer(bytearray(data.replace(b"\r", b"\n")), np.uint8)
        codes = _collapse_whitespace(codes) if separator == WHITESPACE else codes
        is_line_end = codes == LF
        if (is_blank_line := is_line_end & np.roll(is_line_end, 1)).any():
            codes, is_line_end = codes[~is_blank_line], is_line_end[~is_blank_line]

        is_separator, has_quotes = codes == ord(separator), b'"' in data
        if has_quotes and separator != WHITESPACE:
            is_separator &= ~np.logical_xor.accumulate(codes == QUOTE)
        cell_ends = np.flatnonzero(is_line_end | is_separator)
        self.shape = int(np.count_nonzero(is_line_end)), column_count
        cell_sizes = np.diff(cell_ends, prepend=-1)  # Each includes its delimiter.
        if not is_line_end[cell_ends.reshape(self.shape)[:, -1]].all():
            raise ValueError(f"A row does not have {column_count} cells.")
        if cell_sizes.max() > csv.field_size_limit():
            raise ValueError("A cell exceeds the size limit.")

        codes[cell_ends] = LF
        if has_quotes:
            is_quoted = (
                (codes[cell_ends - 1] == QUOTE)
                & (codes[cell_ends - cell_sizes + 1] == QUOTE)
                & (cell_sizes > 2)
            )
            if 2 * np.count_nonzero(is_quoted) != data.count(b'"'):
                raise ValueError("A quote is inside a cell.")
            codes, cell_ends = codes[codes != QUOTE], cell_ends - 2 * np.cumsum(is_quoted)
        # Each cell is now unquoted and ends with LF. Cell k starts at `_cell_offsets[k]`.
        self._codes, self._cell_offsets = codes, np.r_[0, cell_ends + 1]
        last_codes = codes[cell_ends - 1].reshape(self.shape)
        self.is_filled, self.ends_with_digit = last_codes != LF, _is_digit(last_codes)
        self.row_starts_with_digit = _is_digit(codes[self._cell_offsets[:-1:column_count]])

    def extract_cells(self, mask: Array) -> list[str]:
        return self._extract_bytes(mask).decode("utf-8", "surrogatepass").split("\n")[:-1]

    def parse_numbers(self, mask: Array, decimal_mark: str) -> Array | None:
        """Parse the cells as one JSON array, or return None if any is not a JSON number.

        orjson is as exact as `float`, and several times as fast.
        """
        # The mark that is not decimal becomes `?`, which makes the JSON invalid.
        to_json = bytes.maketrans(f",.{decimal_mark}\n".encode(), b"??.,")
        # The zeros at both ends make the commas valid for any number of cells.
        json_array = bytearray(b"[0,%b0]" % self._extract_bytes(mask).translate(to_json))
        if b"+" in json_array:  # JSON allows a plus sign only in an exponent.
            codes = np.frombuffer(json_array, np.uint8)
            codes[1:-1][(codes[:-2] == COMMA) & (codes[1:-1] == PLUS) & _is_digit(codes[2:])] = SPACE
        try:
            packed = struct.pack(f"{np.count_nonzero(mask) + 2}d", *orjson.loads(json_array))
        except ValueError, struct.error:
            return None
        return np.frombuffer(packed)[1:-1]

    def _extract_bytes(self, mask: Array) -> bytes:
        """Return the selected cells, each followed by LF."""
        run_edges = self._cell_offsets[np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))]
        if len(run_edges) <= 2:
            return self._codes[slice(*run_edges) if len(run_edges) else slice(0)].tobytes()
        run_lengths = np.diff(run_edges, prepend=0, append=len(self._codes))
        is_selected_run = np.arange(len(run_lengths)) % 2 == 1
        return bytes(self._codes[is_selected_run.repeat(run_lengths)].data)


def _is_digit(codes: Array) -> Array:
    return codes - ZERO <= 9  # Lower codes wrap around in uint8.


def _collapse_whitespace(codes: Array) -> Array:
    """Leave one space between the cells of aligned columns, and none at either end of a line."""
    codes[codes == TAB] = SPACE
    if ((codes - SPACE > DEL - SPACE) & (codes != LF)).any():
        raise ValueError("A control or non-ASCII character may be other whitespace, such as a form feed.")
    is_space = codes == SPACE
    codes = codes[~(is_space & np.roll(is_space | (codes == LF), 1))]
    collapsed: Array = codes[(codes != SPACE) | (np.roll(codes, -1) != LF)]
    return collapsed
