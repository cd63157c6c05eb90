"""Reads a table as a recording: its signal columns, its sample rate and a list of what was skipped."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from icasep.dsp.channel_subset import select_channels
from icasep.dsp.signal import Signal
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_option
from icasep.io.byte_source import ByteSource
from icasep.io.channel_labels import UNIT_PATTERN, make_unique_names, parse_channel_label
from icasep.io.channel_roles import INACTIVE_ROLES, ChannelRole
from icasep.io.recording import Recording, SkippedItem
from icasep.io.selection import ChannelSelection
from icasep.io.table.column_roles import ColumnRoles, classify_columns, read_head, select_key_column
from icasep.io.table.column_shapes import is_wrapped_series
from icasep.io.table.layout import TableLayout
from icasep.io.table.number_format import NumberFormat, find_valid_decimal_marks
from icasep.io.table.parsing import ChunkParser
from icasep.io.table.sample_rate import RateEstimate, estimate_rate_from_steps, estimate_rate_from_times
from icasep.io.table.scan import TableScan
from icasep.io.table.schema import ColumnStatistics
from icasep.io.table.structure import detect_structure
from icasep.io.table.text import MAX_QUOTED_CHARACTERS, LineError, TextSource, split_lines
from icasep.io.table.timestamps import iterate_timestamp_steps
from icasep.io.table.transposition import TransposedTable, transpose_table

PREVIEW_CHARACTERS = 1 << 15
MIN_PREVIEW_LINES = 64
WRAPPED_SERIES_TEST_ROWS = 2048
# The roles of a key column, each with the label that it gets in a new table if it has none.
DEFAULT_KEY_NAMES = {
    ChannelRole.TIME: "time",
    ChannelRole.AXIS: "axis",
    ChannelRole.RAMP: "axis",
    ChannelRole.IDENTIFIER: "id",
}


def read_table(path: Path, byte_source: ByteSource, selection: ChannelSelection) -> Recording:
    """Read a delimited text file. A syntax error is reported with its line number."""
    text_source = TextSource(byte_source, selection.encoding)
    transposition = None
    try:
        if selection.transpose:
            transposition = transpose_table(text_source)
            text_source = transposition.text_source
        with np.errstate(all="ignore"):
            parser = _create_parser(next(text_source.iterate_chunks(), ""))
            if selection.expression is not None:
                # Reject an unknown channel before the whole file is parsed.
                selection.resolve_explicit_indices(make_unique_names(parser.structure.labels))
            scan, table = _scan_table(text_source, parser)
            return _build_recording(path, byte_source, scan, table, selection, transposition)
    except LineError as error:
        line_number = text_source.count_lines_before(error.chunk_index) + error.line_index + 1
        location = "the transposed table's line" if transposition else "line"
        raise InputError(f"at {location} {line_number}, {error.message}") from None


def _create_parser(first_chunk: str) -> ChunkParser:
    """Detect the structure, and classify a preview of the rows to find the key column."""
    structure = detect_structure(first_chunk)
    lines = split_lines(first_chunk[len(structure.preamble) :])
    line_count = max(MIN_PREVIEW_LINES, PREVIEW_CHARACTERS * len(lines) // len(first_chunk))
    try:
        preview = ChunkParser(structure).parse_rows("".join(lines[:line_count])).values
    except LineError:  # The full scan reports it, unless it comes from truncating the preview.
        preview = np.empty((structure.column_count, 0))
    roles = classify_columns(structure, preview, ColumnStatistics.from_values(preview))
    # Where rows have times or numbers, a missing sample has one too, so a blank row is only padding.
    # A slow signal can be a ramp in the preview.
    has_row_keys = bool({*DEFAULT_KEY_NAMES, ChannelRole.COUNTER} & set(roles.values()) - {ChannelRole.RAMP})
    return ChunkParser(structure, select_key_column(structure, roles), blank_rows_are_gaps=not has_row_keys)


def _scan_table(text_source: TextSource, parser: ChunkParser) -> tuple[TableScan, Signal]:
    """Parse the table; twice if it starts with integers and only a later cell shows its decimal mark."""
    scan = TableScan(text_source, parser)
    table = scan.read_values()
    if not parser.structure.number_format.is_confirmed:
        for invalid in scan.invalid_cells.values():
            if len(marks := find_valid_decimal_marks(invalid.first_cell)) == 1:
                structure = replace(parser.structure, number_format=NumberFormat(marks[0]))
                return _scan_table(text_source, replace(parser, structure=structure))
    return scan, table


def _build_recording(
    path: Path,
    byte_source: ByteSource,
    scan: TableScan,
    table: Signal,
    selection: ChannelSelection,
    transposition: TransposedTable | None,
) -> Recording:
    """Classify and select the columns of `table`, and determine the sample rate."""
    structure, key_column = scan.parser.structure, scan.parser.key_column
    names = make_unique_names(structure.labels)
    head = read_head(table)
    roles = classify_columns(structure, head, scan.statistics) | _find_late_text_columns(scan)
    selection, warnings = selection.adapt_to_roles(names, roles)
    selected_columns, skipped_columns = selection.resolve_indices(names, roles)
    _check_columns_are_numeric(scan, selected_columns, names, roles, selection)
    _check_cells_are_valid(scan, selected_columns, names, roles)

    key_name, sample_rate = None, structure.find_declared_rate()
    if (
        key_column is not None
        and key_column not in selected_columns
        and roles.get(key_column) in DEFAULT_KEY_NAMES
    ):
        key_name = names[key_column] if structure.labels[key_column] else DEFAULT_KEY_NAMES[roles[key_column]]
        if roles[key_column] is ChannelRole.TIME:
            sample_rate, time_warnings = _estimate_sample_rate(scan, table, key_column, sample_rate)
            warnings += time_warnings
    if not selection.is_explicit and is_wrapped_series(head[selected_columns, :WRAPPED_SERIES_TEST_ROWS]):
        message = (
            f"Each row continues into the next, as if this were one series with {len(selected_columns)} "
            "values per line. If so, it is one channel, and separation needs at least two."
        )
        warnings.append(WarningRecord("wrapped_series", message))

    return Recording(
        select_channels(table, selected_columns),
        [
            parse_channel_label(names[column], _parse_unit(structure.units[column]))
            for column in selected_columns
        ],
        sample_rate,
        files=[path],
        format="csv",
        layout=TableLayout(
            scan.text_source,
            scan.parser,
            selected_columns,
            scan.chunk_row_counts,
            key_name,
            scan.key_cells,
            transposition,
        ),
        byte_source=byte_source,
        skipped=[
            *_list_skipped_lines(scan),
            *_omit_padding_columns(skipped_columns, structure.labels, names, roles),
            *_list_footer_lines(transposition),
        ],
        warnings=warnings,
    )


def _find_late_text_columns(scan: TableScan) -> ColumnRoles:
    """Find the columns that were empty in the sampled rows, and turn out to hold more text than numbers."""
    return {
        column: ChannelRole.TEXT
        for column, invalid in scan.invalid_cells.items()
        if invalid.cell_count > scan.statistics.value_count[column]
        and column not in scan.parser.structure.numeric_columns
    }


def _check_columns_are_numeric(
    scan: TableScan,
    selected_columns: list[int],
    names: list[str],
    roles: ColumnRoles,
    selection: ChannelSelection,
) -> None:
    """Reject a selected column without numbers. A model's channel may be empty; callers report that."""
    if selection.model_names is None:
        rejected_roles = [ChannelRole.TEXT, ChannelRole.EMPTY]
        remedy = f"Leave it out of {format_option(selection.option_name)}."
    else:
        rejected_roles = [ChannelRole.TEXT]
        remedy = "The model needs it as a channel."
    for column in selected_columns:
        if scan.parser.structure.is_textual(column) or roles.get(column) in rejected_roles:
            raise InputError(f"column {column + 1} ({names[column]}) holds no numbers. {remedy}")


def _check_cells_are_valid(
    scan: TableScan, selected_columns: list[int], names: list[str], roles: ColumnRoles
) -> None:
    """Report the first invalid cell in a selected column, or in one that it may have made inactive."""
    structure = scan.parser.structure
    inactive_columns = [column for column in structure.numeric_columns if roles.get(column) in INACTIVE_ROLES]
    locations = [
        (invalid.first_chunk_index, invalid.first_line_index, column)
        for column in (*selected_columns, *inactive_columns)
        if (invalid := scan.invalid_cells.get(column))
    ]
    if locations:
        chunk_index, line_index, column = min(locations)
        cause = structure.number_format.format_invalid_cell_error(
            column, names[column], scan.invalid_cells[column].first_cell
        )
        remedy = "Correct or empty the cell, or leave the column out with --channels."
        raise LineError(line_index, f"{cause}. {remedy}", chunk_index)


def _estimate_sample_rate(
    scan: TableScan, table: Signal, time_column: int, declared_rate: float | None
) -> RateEstimate:
    structure = scan.parser.structure
    if time_column in structure.timestamp_columns:
        timestamps = scan.key_cells if scan.parser.date_column is None else scan.dated_key_cells
        return estimate_rate_from_steps(iterate_timestamp_steps(timestamps), declared_rate)
    times = select_channels(table, [time_column])
    return estimate_rate_from_times(times, structure.format_heading(time_column), declared_rate)


def _parse_unit(cell: str) -> str:
    """Return a known unit, or any word in brackets. The second row of a header can hold other things."""
    unit = cell.strip("()[] ")
    is_bracketed_word = unit != cell and any(map(str.isalpha, unit))
    return unit if UNIT_PATTERN.fullmatch(unit) or is_bracketed_word else ""


def _omit_padding_columns(
    skipped_columns: list[SkippedItem], labels: list[str], names: list[str], roles: ColumnRoles
) -> list[SkippedItem]:
    """Drop columns with neither a label nor values, such as a trailing separator creates."""
    padding = {
        names[column] for column, role in roles.items() if role is ChannelRole.EMPTY and not labels[column]
    }
    return [item for item in skipped_columns if item.name not in padding]


def _list_skipped_lines(scan: TableScan) -> list[SkippedItem]:
    structure, skipped = scan.parser.structure, []
    if structure.title_lines:
        skipped.append(
            _describe_lines(len(structure.title_lines), structure.title_lines[0], "above the table")
        )
    if any(structure.units):
        skipped.append(_describe_lines(1, ", ".join(filter(None, structure.units)), "units"))
    if scan.non_data_line_count:
        skipped.append(
            _describe_lines(scan.non_data_line_count, scan.first_non_data_line, "not a row of data")
        )
    return skipped


def _list_footer_lines(transposition: TransposedTable | None) -> list[SkippedItem]:
    footer_lines = split_lines(transposition.footer) if transposition else []
    lines = [line.strip() for line in footer_lines if any(map(str.isalnum, line))]
    return [_describe_lines(len(lines), lines[0], "not a row of data")] if lines else []


def _describe_lines(line_count: int, first_line: str, reason: str) -> SkippedItem:
    excerpt = repr(first_line[:MAX_QUOTED_CHARACTERS])
    return SkippedItem(
        f"{line_count} lines ({excerpt}, ...)" if line_count > 1 else f"1 line ({excerpt})", reason
    )
