"""Copies a table with some cells replaced. It splices arrays of bytes instead of looping over cells."""

import io
import re
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.dsp.threads import imap_parallel
from icasep.errors import WarningRecord
from icasep.io.recording import Recording
from icasep.io.table.layout import TableLayout
from icasep.io.table.structure import TableStructure
from icasep.io.table.text import WHITESPACE, split_lines
from icasep.io.table.writing import format_block

CR, LF = b"\r\n"


def rewrite_table(
    recording: Recording, layout: TableLayout, signal: Signal, path: Path
) -> list[WarningRecord]:
    """Copy the input with `signal` in its selected columns. Only changed cells are reformatted."""
    preamble, column_order = layout.parser.structure.preamble, np.argsort(layout.selected_columns)
    # Blank rows at the end of the table are counted as rows, but are not samples.
    row_offsets = accumulate(layout.chunk_row_counts, initial=0)
    sample_ranges = list(pairwise(min(offset, signal.sample_count) for offset in row_offsets))

    def rewrite_chunk(chunk_index: int, text: str) -> str:
        text = text[len(preamble) :] if chunk_index == 0 else text
        old_values = recording.signal.read(*sample_ranges[chunk_index]).T[:, column_order]
        new_values = signal.read(*sample_ranges[chunk_index]).T[:, column_order]
        # A gap in one channel makes all the sources unknown there, so the other channels keep their values.
        is_changed = (old_values != new_values) & np.isfinite(old_values) & np.isfinite(new_values)
        if not is_changed.any():
            return text
        return _replace_cells(text, layout, layout.chunk_row_counts[chunk_index], new_values, is_changed)

    with path.open("wb") as file:
        transposed_text = io.StringIO(newline="")
        writer = transposed_text if layout.transposition else layout.text_source.create_writer(file)
        writer.write(preamble)
        for text in imap_parallel(
            lambda item: rewrite_chunk(*item), enumerate(layout.text_source.iterate_chunks())
        ):
            writer.write(text)
        if layout.transposition:
            layout.text_source.create_writer(file).write(
                layout.transposition.restore_layout(transposed_text.getvalue())
            )
    return []


def _replace_cells(text: str, layout: TableLayout, row_count: int, values: Array, is_changed: Array) -> str:
    """Write `values` into a chunk of `row_count` data rows, where `is_changed`.

    Both arrays have shape (sample_count, channel_count), with the channels in the order of their columns.
    """
    structure = layout.parser.structure
    data = text.encode("utf-8", "surrogatepass")
    row_starts = _find_line_starts(data)
    if len(row_starts) != row_count:
        row_starts = row_starts[[row.start for row in layout.parser.iterate_data_rows(split_lines(text))]]
    cell_starts, cell_stops = _find_cell_bounds(data, structure.separator)
    first_cells = np.searchsorted(cell_starts, row_starts[: len(values), None])
    changed_cells = (first_cells + np.sort(layout.selected_columns))[is_changed]
    new_codes, new_lengths = _format_cells(values[is_changed], structure)
    spliced = _splice_ranges(
        data, cell_starts[changed_cells], cell_stops[changed_cells], new_codes, new_lengths
    )
    return spliced.decode("utf-8", "surrogatepass")


def _find_line_starts(data: bytes) -> Array:
    codes = np.frombuffer(b"\n" + data, np.uint8)
    return np.flatnonzero((codes[:-1] == LF) | ((codes[:-1] == CR) & (codes[1:] != LF)))


def _find_cell_bounds(data: bytes, separator: str) -> tuple[Array, Array]:
    """Return the start and stop offsets of every cell."""
    delimiters = b"\r\n" + (b" \t" if separator == WHITESPACE else separator.encode())
    if b'"' in data:
        # Delimiters within quotes are masked with NUL. A quote opens only at the start of a cell.
        leading_spaces = b"" if separator == WHITESPACE else b" *"
        quoted_cell_pattern = rb'(?<![^%b])%b"(?:[^"]|"")*+"' % (re.escape(delimiters), leading_spaces)
        masking_table = bytes.maketrans(delimiters, bytes(len(delimiters)))
        data = re.sub(quoted_cell_pattern, lambda match: match[0].translate(masking_table), data)
    delimiter_table = bytes(code in delimiters for code in range(256))
    stops = np.flatnonzero(np.frombuffer((data + b"\n").translate(delimiter_table), bool))
    starts = np.r_[0, stops[:-1] + 1]
    if separator == WHITESPACE:  # A run of whitespace is one separator, so it holds no empty cells.
        return starts[stops > starts], stops[stops > starts]
    return starts, stops


def _format_cells(values: Array, structure: TableStructure) -> tuple[Array, Array]:
    """Format 1-D `values` with the table's decimal mark. Return the joined bytes and each length."""
    lines, decimal_mark = format_block(values[None]), structure.number_format.decimal_mark
    if decimal_mark != ".":
        lines = lines.replace(b".", decimal_mark.encode())
    if decimal_mark == structure.separator:
        lines = b'"' + lines.replace(b"\n", b'"\n"')[:-1]
    codes = np.frombuffer(lines, np.uint8)
    is_line_end = codes == LF
    return codes[~is_line_end], np.diff(np.flatnonzero(is_line_end), prepend=-1) - 1


def _splice_ranges(data: bytes, starts: Array, stops: Array, new_codes: Array, new_lengths: Array) -> bytes:
    """Replace sorted, disjoint ranges of `data` by consecutive slices of `new_codes`, of `new_lengths`."""
    # Retained and replaced runs alternate.
    run_lengths = np.diff(np.c_[starts, stops].ravel(), prepend=0, append=len(data))
    is_retained_run = np.arange(len(run_lengths)) % 2 == 0
    retained_codes = np.frombuffer(data, np.uint8)[is_retained_run.repeat(run_lengths)]
    run_lengths[1::2] = new_lengths
    is_retained = is_retained_run.repeat(run_lengths)
    spliced = np.empty(len(is_retained), np.uint8)
    spliced[is_retained], spliced[~is_retained] = retained_codes, new_codes
    return spliced.tobytes()
