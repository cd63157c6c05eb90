"""Detects the structure, column roles and sample rate of a piped table from as few rows as possible."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import StringIO
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError
from icasep.io.channel_roles import NON_SIGNAL_ROLES, ChannelRole
from icasep.io.table.column_roles import ColumnRoles, classify_columns, select_time_column
from icasep.io.table.column_shapes import detect_unix_time_unit
from icasep.io.table.dialect import MAX_HEAD_LINES
from icasep.io.table.parsing import ChunkParser
from icasep.io.table.patterns import MARKER_KEYWORDS, TIME_KEYWORDS, split_words
from icasep.io.table.sample_rate import estimate_rate_from_steps, estimate_rate_from_times
from icasep.io.table.schema import ColumnStatistics
from icasep.io.table.structure import TableStructure, detect_structure
from icasep.io.table.text import LineError, Row, is_blank, pad_cells, split_lines, tokenize_line
from icasep.io.table.timestamps import iterate_timestamp_steps


class PipeDetectionThresholds(NamedTuple):
    """How many rows to wait for before the stream starts."""

    min_row_count: int = 4
    ambiguous_row_count: int = 256
    """The number of rows if the first ones leave the roles or the rate in doubt."""
    max_reliable_rate_hz: float = 1024
    """Rows that are timestamped on arrival, in packets, appear faster than this at first."""


PIPE_DETECTION_THRESHOLDS = PipeDetectionThresholds()


@dataclass(frozen=True)
class TableHead:
    """What the first lines of a piped table show."""

    structure: TableStructure
    roles: ColumnRoles
    sample_rate: float | None
    has_partial_first_line: bool
    """Whether the pipe was opened in the middle of a row. That line counts as the preamble."""
    is_conclusive: bool
    """Whether there is no need to wait for more lines."""


def detect_table_head(line_batches: Iterator[list[str]]) -> tuple[TableHead, list[str]]:
    """Read lines until the table is recognised, and return the result with all the lines that were consumed.

    The line counts that are tried do not depend on the batching, so neither does the result.
    """
    lines: list[str] = []
    line_count = PIPE_DETECTION_THRESHOLDS.min_row_count
    while True:
        while len(lines) < line_count and (batch := next(line_batches, None)):
            lines += batch
        is_last_attempt = len(lines) < line_count or line_count >= MAX_HEAD_LINES
        try:
            head = _analyze_lines(lines[:line_count])
            if head.is_conclusive or is_last_attempt:
                return head, lines
        except InputError:
            if is_last_attempt:
                raise
        line_count += max(line_count // 8, 1)


def collect_data_rows(parser: ChunkParser, lines: list[str]) -> tuple[list[Row], LineError | None]:
    """Return the data rows before the first syntax error, padded to the table's width, and that error."""
    column_count = parser.structure.column_count
    rows: list[Row] = []
    try:
        for row in parser.iterate_data_rows(lines):
            if row.stop > row.start + 1:
                # Whether such a cell arrives complete depends on timing, and waiting could stall the stream.
                raise LineError(
                    row.start, "a quoted cell runs past the end of its line. Keep each row on one."
                )
            rows.append(
                row
                if len(row.cells) == column_count
                else row._replace(cells=pad_cells(row.cells, column_count))
            )
    except LineError as error:
        return rows, error
    return rows, None


def _analyze_lines(lines: list[str]) -> TableHead:
    thresholds = PIPE_DETECTION_THRESHOLDS
    text = "".join(lines)
    structure = detect_structure(text)
    first_cells = tokenize_line(lines[0], structure.separator)
    has_partial_first_line = (
        not structure.preamble and not is_blank(first_cells) and len(first_cells) < structure.min_cell_count
    )
    if has_partial_first_line:
        structure.preamble = lines[0]
    rows, error = collect_data_rows(ChunkParser(structure), split_lines(text[len(structure.preamble) :]))
    cells = np.array([row.cells for row in rows], object).reshape(-1, structure.column_count).T
    values = np.array([structure.number_format.parse_cells(column.tolist())[0] for column in cells])
    roles = _classify_first_rows(structure, values)
    sample_rate = _estimate_sample_rate(structure, roles, values, cells)
    is_ambiguous = (sample_rate or 0) > thresholds.max_reliable_rate_hz or any(
        column in structure.numeric_columns and _may_be_signal_label(structure.labels[column])
        for column in roles
    )
    required_row_count = thresholds.ambiguous_row_count if is_ambiguous else thresholds.min_row_count
    is_conclusive = bool(error and rows) or len(rows) >= required_row_count
    return TableHead(structure, roles, sample_rate, has_partial_first_line, is_conclusive)


def _classify_first_rows(structure: TableStructure, values: Array) -> ColumnRoles:
    """Classify `values`, of shape (column_count, row_count), allowing for how few rows there are.

    A signal, a marker or a coarse clock that is constant or empty in these rows may vary later, and a
    slow signal may look like a ramp.
    """
    statistics = ColumnStatistics.from_values(values)
    roles = {}
    for column, role in classify_columns(structure, values, statistics).items():
        is_padding = (
            role is ChannelRole.EMPTY
            and column > structure.numeric_columns[-1]
            and not structure.labels[column]
        )
        if role in NON_SIGNAL_ROLES - {ChannelRole.RAMP} or is_padding:
            roles[column] = role
    for column, label in enumerate(structure.labels):
        words = set(split_words(label))
        if words & MARKER_KEYWORDS:
            roles.setdefault(column, ChannelRole.MARKER)
        elif words & TIME_KEYWORDS and statistics.is_constant(column):
            roles[column] = ChannelRole.TIME
    # Unix times in whole seconds or in packets do not form a linear ramp in so few rows.
    is_nondecreasing = statistics.value_count[0] and not statistics.decrease_count[0]
    value_range = np.r_[statistics.minimum[0], statistics.maximum[0]]
    if not structure.labels[0] and is_nondecreasing and detect_unix_time_unit(value_range):
        roles[0] = ChannelRole.TIME
    return roles


def _may_be_signal_label(label: str) -> bool:
    """Whether a label such as x, i or s1 could name a slow signal, which starts like a time or a counter."""
    return label.lower() != "t" and all(len(word) == 1 for word in split_words(label))


def _estimate_sample_rate(
    structure: TableStructure, roles: ColumnRoles, values: Array, cells: Array
) -> float | None:
    """Use a time column that varies: in so few rows, a date next to the time of day does not."""
    varying_roles = {column: role for column, role in roles.items() if len(set(cells[column])) > 1}
    declared_rate = structure.find_declared_rate()
    if (time_column := select_time_column(structure, varying_roles)) is None:
        return declared_rate
    if time_column in structure.timestamp_columns:
        steps = iterate_timestamp_steps(StringIO("\n".join(cells[time_column]) + "\n"))
        return estimate_rate_from_steps(steps, declared_rate).sample_rate
    times = InMemorySignal(values[[time_column]])
    return estimate_rate_from_times(times, structure.format_heading(time_column), declared_rate).sample_rate
