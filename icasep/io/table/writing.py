"""Writes a mixture as a new CSV or TSV table."""

import re
from itertools import islice
from typing import IO

import numpy as np
import orjson

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_blocks
from icasep.dsp.mixture import Mixture
from icasep.errors import WarningRecord
from icasep.io.channel_labels import format_channel_label, make_unique_names
from icasep.io.recording import FileLayout
from icasep.io.table.layout import TableLayout

BLOCK_VALUES = 1 << 15
MIN_BLOCK_ROWS = 64
# Key cells that consist of these characters are copied without normalisation or quoting.
PLAIN_NUMBER_CHARACTERS = b"0123456789\n.eE+-"
PLAIN_TIMESTAMP_CHARACTERS = b"0123456789\n.:/ TZ+-"


def write_table(
    mixture: Mixture, file: IO[bytes], format: str, input_layout: FileLayout
) -> list[WarningRecord]:
    """Write a UTF-8 table. If the input was a table, its time, axis or identifier column comes first."""
    signal = mixture.signal
    separator = "\t" if format == "tsv" else ","
    labels = [*map(format_channel_label, mixture.channels)]
    key_layout = None
    if isinstance(input_layout, TableLayout) and input_layout.key_name is not None:
        labels.insert(0, make_unique_names([*labels, input_layout.key_name])[-1])
        key_layout = input_layout
        key_layout.key_cells.seek(0)
    file.write((separator.join(map(escape_text_cell, labels)) + "\n").encode("utf-8", "replace"))
    block_length = max(BLOCK_VALUES // signal.channel_count, MIN_BLOCK_ROWS)
    for data in map_blocks(signal, lambda block: format_block(block, separator), block_length):
        file.write(_prepend_key_cells(data, key_layout, separator) if key_layout else data)
    return []


def format_block(block: Array, separator: str = ",") -> bytes:
    """Format a block of shape (channel_count, sample_count) as one line per sample.

    Each number has the fewest digits that round-trip, and a non-finite value is an empty cell.
    """
    channel_count = len(block)
    # orjson formats the numbers. Its commas and closing bracket are then overwritten with the delimiters.
    codes = np.frombuffer(
        bytearray(orjson.dumps(block.T.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)), np.uint8
    )
    codes[-1] = ord(",")
    cell_ends = np.flatnonzero(codes == ord(","))
    if separator != ",":
        codes[cell_ends] = ord(separator)
    codes[cell_ends[channel_count - 1 :: channel_count]] = ord("\n")
    data = codes[1:].tobytes()
    # With one channel, an empty cell would be a blank line, which is not read as a row.
    missing_value = b"" if channel_count > 1 else b"nan"
    return data.replace(b"null", missing_value) if b"n" in data else data


def escape_text_cell(cell: str) -> str:
    """Quote a cell if it needs it, and prevent a spreadsheet from evaluating it as a formula."""
    if cell.lstrip().startswith(("=", "+", "-", "@")):
        cell = "'" + cell
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', cell) else cell


def _prepend_key_cells(data: bytes, layout: TableLayout, separator: str) -> bytes:
    """Start each line of `data` with the next cell of the input's key column."""
    lines = data.split(b"\n")[:-1]
    tokens = [b"", separator.encode(), b"", b"\n"] * len(lines)
    tokens[::4], tokens[2::4] = _read_key_cells(layout, len(lines)), lines
    return b"".join(tokens)


def _read_key_cells(layout: TableLayout, row_count: int) -> list[bytes]:
    """Read the next `row_count` key cells, with numbers normalised and text escaped."""
    text = "".join(islice(layout.key_cells, row_count))[:-1]
    structure, key_column = layout.parser.structure, layout.parser.key_column
    if key_column in structure.text_columns:
        return [escape_text_cell(cell.strip()).encode("utf-8", "replace") for cell in text.split("\n")]
    is_numeric = key_column not in structure.timestamp_columns
    plain_characters = PLAIN_NUMBER_CHARACTERS if is_numeric else PLAIN_TIMESTAMP_CHARACTERS
    has_other_characters = bool(text.encode().translate(None, plain_characters))
    if has_other_characters or (is_numeric and structure.number_format.decimal_mark == ","):
        cells = (cell.strip() for cell in text.split("\n"))
        text = "\n".join(
            structure.number_format.normalize_cell(cell) or escape_text_cell(cell) for cell in cells
        )
    return text.encode().split(b"\n")
