"""Patterns and keywords for the non-numeric content of tables: comments, units, timestamps and labels."""

import re
from collections.abc import Mapping, Sequence

from icasep.io.channel_labels import UNIT_PATTERN
from icasep.io.table.number_format import is_missing

COMMENT_PATTERN = re.compile(r"\s*(?:#|%|//|```|~~~)+\s*")
# The first cell of a row of totals or averages.
SUMMARY_PATTERN = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum(?:me)?|gesamt|mean|average|median)\W*", re.I)
TIME_OF_DAY_PATTERN = re.compile(r"(?<![\d:])(?:(\d{1,3}):)?(\d\d?):(\d\d(?:[.,]\d+)?)")
DATE_PATTERN = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}"
)
# A cell in a row of units: anything in brackets, a placeholder, a sampling interval or a known unit.
UNIT_CELL_PATTERN = re.compile(
    rf"[(\[].*[)\]]|[-1]|[\d.e+-]+ ?[mµu]?s(?:ec)?|(?i:sequence|hh:mm.*)|{UNIT_PATTERN.pattern}"
)
# A label such as `ID`, `gene_id` or `GeneID`.
IDENTIFIER_LABEL_PATTERN = re.compile(r"(?<![^\W_])(?i:id)(?![^\W_])|[a-z]I[Dd]$")

SECONDS_PER_UNIT = {
    unit: seconds
    for seconds, units in {
        1.0: "s sec secs second seconds",
        1e-3: "ms msec millis millisecond milliseconds",
        1e-6: "us µs μs usec micros microsecond microseconds",
        1e-9: "ns nsec nanos nanosecond nanoseconds",
        60.0: "min minute minutes",
        3600.0: "h hour hours",
    }.items()
    for unit in units.split()
}
TIME_KEYWORDS = frozenset(
    {"time", "times", "timestamp", "timestamps", "datetime", "date", "elapsed", "clock", "utc", "unix"}
    | {"zeit", "datum", "temps", "tiempo", "tempo", "fecha", "tijd", "tid", "czas", "время", "时间", "時間"}
)
# Signals have these labels too, so the values must also look like a time axis.
AMBIGUOUS_TIME_KEYWORDS = frozenset({"t", "ts", "x", "axis", "day", "year", *SECONDS_PER_UNIT})
COUNTER_KEYWORDS = frozenset(
    {"index", "idx", "sample", "samples", "counter", "count", "frame", "packet", "sequence", "seq", "row"}
    | {"id", "n", "i", "k", "no", "nr", "number", "unnamed", "tick", "ticks", "step", "scan", "record"}
)
MARKER_KEYWORDS = frozenset(
    {"marker", "markers", "mark", "mkr", "trigger", "triggers", "trig", "event", "events", "stim", "sti"}
    | {"stimulus", "label", "labels", "class", "status", "annotation", "annotations", "digital", "flag"}
    | {"condition", "trial", "epoch", "subject", "session", "target"}
)
AXIS_KEYWORDS = frozenset(
    {"wavelength", "wavenumber", "lambda", "frequency", "freq", "shift", "energy", "mass", "mz", "ppm", "nm"}
    | {"depth", "distance", "position", "height", "altitude", "angle", "theta", "axis", "x", "hz", "cm"}
)
# The words of a label for the state of the recorder. `battery current` and `air quality` are measurements.
DEVICE_STATE_PATTERN = re.compile(
    r"(?:v ?)?batt?(?:ery)?(?: (?:level|percent|percentage|pct|charge|voltage|volts|m?v))*"
    r"|(?:raw )?(?:cq|sqi|(?:signal |contact )?quality)(?: \w+)?|hsi \w+|interpolated"
)


def split_words(label: str) -> list[str]:
    """Split a label into lower-case words: `TimeStamp_ms2` gives time, stamp and ms."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label).lower())


def is_device_state_label(label: str) -> bool:
    """Whether the label names a battery level, or the quality of a contact or a radio link."""
    # Numbered RSSI columns are the measurements of indoor positioning.
    is_single_rssi = re.fullmatch(r"rssi[\W_]*(?:dbm\W*)?", label, re.IGNORECASE)
    return bool(is_single_rssi or DEVICE_STATE_PATTERN.fullmatch(" ".join(split_words(label))))


def is_comment(cells: list[str]) -> bool:
    """Whether the row starts with a comment prefix, other than a missing value such as `#N/A`."""
    return bool(cells and COMMENT_PATTERN.match(cells[0])) and not is_missing(cells[0])


def is_timestamp(cell: str) -> bool:
    """Whether the cell holds a date, a time of day or both."""
    return bool(TIME_OF_DAY_PATTERN.search(cell) or DATE_PATTERN.match(cell.strip()))


def find_date_time_columns(cells_by_column: Mapping[int, Sequence[str]]) -> tuple[int, int] | None:
    """Return the date column and the time-of-day column, if one timestamp is split across two.

    `cells_by_column` holds sample cells of each timestamp column.
    """
    date_columns, time_columns = (
        [column for column, cells in cells_by_column.items() if any(map(pattern.search, cells))]
        for pattern in (DATE_PATTERN, TIME_OF_DAY_PATTERN)
    )
    is_split = len(date_columns) == len(time_columns) == 1 and date_columns != time_columns
    return (date_columns[0], time_columns[0]) if is_split else None
