"""EDF+ annotations: record onsets, discontinuities, events, and intervals that are annotated as bad.

An annotation signal holds time-stamped annotation lists (TALs). In bytes, a TAL is
onset [0x15 duration] 0x14 text 0x14 ... 0x00. The first TAL of a record gives that record's onset.
"""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.io.edf.records import IDENTIFICATION_FIELDS, START_YEARS, EdfHeader, EdfLayout
from icasep.io.recording import Event

# The groups are the onset and the optional duration, in seconds.
TAL_TIMES_PATTERN = re.compile(rb"(?<![^\0])([+-]\d+(?:\.\d*)?)(?:\x15(\d+\.?\d*|\.\d+))?(?=\x14)")
# The third group holds the texts.
TAL_PATTERN = re.compile(TAL_TIMES_PATTERN.pattern + rb"([^\0]*)")
# Only the recording field of EDF+ has the century.
START_YEAR_PATTERN = re.compile(rb"Startdate \d\d-\w{3}-(\d{4})")
# MNE's description of a discontinuity, across which it does not filter.
DISCONTINUITY_DESCRIPTION = "EDGE boundary"


def parse_record_onset(annotation_bytes: Array) -> float:
    """Return a record's onset in seconds, from the bytes of its first annotation signal; NaN if absent."""
    match = TAL_TIMES_PATTERN.match(annotation_bytes.tobytes())
    return float(match[1]) if match else np.nan


@dataclass
class AnnotationScanner:
    """Collects contiguous segments and annotations from batches of records, which must come in order."""

    header: EdfHeader
    record_length: int
    """Samples per record, in the selected channels."""
    text_prefix: bytes = b"bad"
    """Only annotations whose text starts with this, in lower case, are collected."""
    record_count: int = 0
    segments: list[tuple[float, int]] = field(default_factory=list)
    """The onset in seconds and the first sample index of each contiguous segment."""
    annotations: list[tuple[float, float, bytes]] = field(default_factory=list)
    """The start and the end in seconds, and the text, of each annotation."""
    previous_onset: float = np.nan

    @property
    def discontinuities(self) -> list[int]:
        return [start for _, start in self.segments[1:]]

    def scan_records(self, records: Array) -> None:
        """Scan the next batch, uint8 of shape (record_count, record_bytes)."""
        signals = [records[:, self.header.byte_ranges[index]] for index in self.header.annotation_indices]
        if signals:
            self._scan_onsets(signals[0])
        for annotation_rows in signals:
            self._scan_annotations(annotation_rows)
        self.record_count += len(records)

    def _scan_onsets(self, annotation_rows: Array) -> None:
        """Start a segment at each record whose onset is more than half a sample from the expected one."""
        if not self.segments:
            self.segments.append((float(np.nan_to_num(parse_record_onset(annotation_rows[0]))), 0))
        if not self.header.is_discontinuous:
            return
        record_seconds = self.header.record_seconds
        onsets = np.array([self.previous_onset, *map(parse_record_onset, annotation_rows)])
        is_shifted = np.abs(np.diff(onsets) - record_seconds) > record_seconds / self.record_length / 2
        self.segments += [
            (onsets[index + 1], (self.record_count + index) * self.record_length)
            for index in np.flatnonzero(is_shifted).tolist()
        ]
        self.previous_onset = onsets[-1]

    def _scan_annotations(self, annotation_rows: Array) -> None:
        if b"\x14" + self.text_prefix not in annotation_rows.tobytes().lower():
            return
        tals = b"\0".join(row.tobytes().rstrip(b"\0") for row in annotation_rows)
        self.annotations += [
            (float(onset), float(onset) + float(duration or 0), text)
            for onset, duration, texts in TAL_PATTERN.findall(tals)
            for text in texts.split(b"\x14")
            if text and text.lower().startswith(self.text_prefix)
        ]

    def compute_sample_ranges(self) -> Array:
        """Return the start and the end of each annotation in fractional samples, with shape (count, 2)."""
        times = np.array([annotation[:2] for annotation in self.annotations]).reshape(-1, 2)
        onsets, starts = np.array(self.segments).reshape(-1, 2).T
        lengths = np.diff(starts, append=self.record_count * self.record_length)
        segment = (np.searchsorted(np.maximum.accumulate(onsets), times, "right") - 1).clip(0)
        offsets = (times - onsets[segment]) * self.record_length / self.header.record_seconds
        # A time between two segments maps to the discontinuity.
        ranges: Array = starts[segment] + offsets.clip(0, lengths[segment])
        return ranges

    def build_marked_intervals(self) -> dict[str, IntervalSet]:
        """Convert the annotations to sample indices, in the form of `Mixture.marked_intervals`."""
        if not self.annotations:
            return {}
        intervals = IntervalSet(self.record_count * self.record_length, np.rint(self.compute_sample_ranges()))
        return {"annotated": intervals} if intervals else {}


def read_events(layout: EdfLayout) -> list[Event]:
    """Read every annotation, in samples of the selected channels, and add one for each discontinuity."""
    header = layout.header
    if not header.annotation_indices:
        return []
    record_length = header.signals[layout.selected_indices[0]].samples_per_data_record
    scanner = AnnotationScanner(header, record_length, text_prefix=b"")
    for records in header.map_batches(layout.record_count, layout.read_records):
        scanner.scan_records(records)
    ranges = scanner.compute_sample_ranges().tolist()
    events = [
        Event(start, stop - start, _decode_text(text))
        for (start, stop), (_, _, text) in zip(ranges, scanner.annotations, strict=True)
    ]
    return events + [Event(start, 0, DISCONTINUITY_DESCRIPTION) for start in scanner.discontinuities]


def _decode_text(text: bytes) -> str:
    """Decode UTF-8, which EDF+ prescribes, or else Latin-1, which some recorders write."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")


def read_start_time(layout: EdfLayout) -> datetime | None:
    """Return the time of the first sample, or None if it is invalid. EDF has no time zone, so UTC is used."""
    identification = layout.header.data[IDENTIFICATION_FIELDS]
    try:
        day, month, year, hour, minute, second = map(int, re.findall(rb"\d\d?", identification[-16:]))
        full_year = START_YEAR_PATTERN.search(identification)
        year = int(full_year[1]) if full_year else START_YEARS[(year - START_YEARS.start) % 100]
        start_time = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
        return start_time + timedelta(seconds=read_first_onset(layout))
    except ValueError, OverflowError:
        return None


def read_first_onset(layout: EdfLayout) -> float:
    """Return the onset of the first record, in seconds after the header's start time."""
    header = layout.header
    if not header.annotation_indices:
        return 0
    annotation_bytes = layout.read_records(range(1))[0, header.byte_ranges[header.annotation_indices[0]]]
    return float(np.nan_to_num(parse_record_onset(annotation_bytes)))


def encode_events(
    events: list[Event], record_count: int, record_seconds: float, sample_rate: float, origin_seconds: float
) -> Array:
    """Return an annotation signal, uint8 of shape (record_count, byte_count), starting at `origin_seconds`.

    An annotation may be in any record, so they are spread evenly, which keeps the signal narrow.
    """
    rows = [
        _format_tal_times(origin_seconds + index * record_seconds) + b"\x14\x14\0"
        for index in range(record_count)
    ]
    for index, (onset, duration, description) in enumerate(events):
        times = _format_tal_times(origin_seconds + onset / sample_rate, duration / sample_rate or None)
        text = re.sub("[\0\x14\x15]", " ", description).encode(errors="replace")
        rows[index * record_count // len(events)] += b"%b\x14%b\x14\0" % (times, text)
    return np.array(rows).view(np.uint8).reshape(record_count, -1)


def _format_tal_times(onset_seconds: float, duration_seconds: float | None = None) -> bytes:
    onset, duration = (
        (b"%+.7f" % seconds).rstrip(b"0").rstrip(b".") for seconds in (onset_seconds, duration_seconds or 0)
    )
    return onset if duration_seconds is None else onset + b"\x15" + duration.removeprefix(b"+")


def scale_annotation_times(tals: bytes, origin_seconds: float, factor: float) -> bytes:
    """Multiply every duration, and every onset relative to `origin_seconds`, by `factor`."""

    def scale_times(match: re.Match[bytes]) -> bytes:
        onset = origin_seconds + (float(match[1]) - origin_seconds) * factor
        return _format_tal_times(onset, float(match[2]) * factor if match[2] else None)

    return TAL_TIMES_PATTERN.sub(scale_times, tals.rstrip(b"\0")) + b"\0"
