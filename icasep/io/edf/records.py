"""Access to EDF and BDF data records through edfio, one batch of records at a time.

edfio needs 3 to 7 times a file's size in memory. It is therefore given the header and one batch of records,
which together form a small valid file.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import edfio
import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.threads import imap_parallel
from icasep.errors import InputError
from icasep.io.byte_source import ByteSource
from icasep.io.recording import FileLayout
lazy from icasep.io.edf.annotations import read_events

type EdfSignal = edfio.EdfSignal | edfio.BdfSignal

# The size of the header's fixed section, and also of the fields that it has for each signal.
HEADER_BLOCK_BYTES = 256
# The fields of the fixed section. The first spans the patient, the recording, and the start date and time.
IDENTIFICATION_FIELDS = slice(8, 184)
HEADER_BYTES_FIELD = slice(184, 192)
RESERVED_FIELD = slice(192, 236)
RECORD_COUNT_FIELD = slice(236, 244)
RECORD_DURATION_FIELD = slice(244, 252)
SIGNAL_COUNT_FIELD = slice(252, 256)

# The label of an annotation signal, after its initial E or B.
ANNOTATION_LABEL = "DF Annotations"
# With this label instead, edfio treats annotations as an ordinary signal, and leaves their bytes unchanged.
OPAQUE_ANNOTATION_LABEL = "DF (annotated)"
# The years that the two digits of the start date stand for.
START_YEARS = range(1985, 2085)
BYTES_PER_SAMPLE = {"edf": 2, "bdf": 3}
BATCH_BYTES = 1 << 20


def round_durations(seconds: Array) -> Array:
    """Round record durations to the header field's 8 characters. One that is out of range becomes NaN."""
    scale = 10.0 ** (7 - np.floor(np.log10(seconds) + 1).clip(0, 7))
    rounded = np.rint(seconds * scale) / scale
    durations: Array = np.where((rounded > 0) & (rounded < 1e8), rounded, np.nan)
    return durations


def format_duration(seconds: float) -> bytes:
    """Format a record duration as the header's 8-character field."""
    text = (b"%.7f" % float(round_durations(np.array(seconds)))).rstrip(b"0").rstrip(b".")
    return (text if len(text) <= 8 else text.removeprefix(b"0")).ljust(8)


class Calibration(NamedTuple):
    """physical = gain × digital + offset. Both fields have shape (channel_count, 1)."""

    gain: Array
    offset: Array

    @classmethod
    def from_signals(cls, signals: Sequence[EdfSignal]) -> Calibration:
        ranges = np.array([[*signal.physical_range, *signal.digital_range] for signal in signals], float)
        physical_min, physical_max, digital_min, digital_max = np.hsplit(ranges, 4)
        with np.errstate(all="ignore"):
            gain = (physical_max - physical_min) / (digital_max - digital_min)
            return cls(gain, physical_max - gain * digital_max)

    def to_physical(self, digital: Array) -> Array:
        physical = digital.astype(np.float64, order="C")
        physical *= self.gain
        physical += self.offset
        return physical

    def to_digital(self, physical: Array) -> Array:
        digital: Array = physical - self.offset
        digital /= self.gain
        np.rint(digital, out=digital)
        return digital


@dataclass(frozen=True)
class EdfHeader:
    """The bytes of a complete header, and the record layout that they declare."""

    data: bytes

    @property
    def format(self) -> str:
        return "bdf" if self.data[0] == 0xFF else "edf"

    @property
    def is_discontinuous(self) -> bool:
        """Whether the file is EDF+D or BDF+D, in which records need not be contiguous in time."""
        return b"+D" in self.data[RESERVED_FIELD]

    @property
    def bytes_per_sample(self) -> int:
        return BYTES_PER_SAMPLE[self.format]

    @property
    def record_seconds(self) -> float:
        return float(self.data[RECORD_DURATION_FIELD])

    @property
    def record_bytes(self) -> int:
        return int(self.byte_ranges[-1].stop)

    @cached_property
    def signals(self) -> Sequence[EdfSignal]:
        """The signals' header fields, without samples."""
        return self.parse_records(np.empty((0, 0), np.uint8)).signals

    @cached_property
    def annotation_indices(self) -> list[int]:
        return [
            index
            for index, signal in enumerate(self.signals)
            if signal.label.endswith(OPAQUE_ANNOTATION_LABEL)
        ]

    @cached_property
    def byte_ranges(self) -> list[slice]:
        """The bytes of each signal within a record."""
        sizes = (signal.samples_per_data_record * self.bytes_per_sample for signal in self.signals)
        return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]

    def compute_sample_rate(self, signal_index: int) -> float:
        # Decimal arithmetic is needed because 7 / 0.028 is not 250 in binary floating point.
        return float(self.signals[signal_index].samples_per_data_record / Decimal(repr(self.record_seconds)))

    def map_batches[Result](self, record_count: int, function: Callable[[range], Result]) -> Iterator[Result]:
        """Apply `function` to consecutive ranges of record indices in parallel. Results are in order."""
        batch_size = max(BATCH_BYTES // self.record_bytes, 1)
        batches = (
            range(start, min(start + batch_size, record_count))
            for start in range(0, record_count, batch_size)
        )
        return imap_parallel(function, batches)

    def parse_records(self, records: Array) -> edfio.Edf | edfio.Bdf:
        """Parse this header and `records`, uint8 of shape (record_count, record_bytes), as a file."""
        header = bytearray(self.data.replace(ANNOTATION_LABEL.encode(), OPAQUE_ANNOTATION_LABEL.encode()))
        header[RECORD_COUNT_FIELD] = b"%-8d" % len(records)
        read_file = edfio.read_bdf if self.format == "bdf" else edfio.read_edf
        return read_file(b"".join([header, records.data]), header_encoding="latin-1")


@dataclass
class EdfLayout(FileLayout):
    """An opened EDF or BDF file."""

    byte_source: ByteSource
    header: EdfHeader
    record_count: int
    selected_indices: list[int]
    """The signal indices of the selected channels, which all have the same sample rate."""
    selected_names: list[str]

    @property
    def has_events(self) -> bool:
        return bool(read_events(self))

    def is_retimed(self, sample_rate: float | None) -> bool:
        return sample_rate not in (None, self.header.compute_sample_rate(self.selected_indices[0]))

    def check_output_rate(self, sample_rate: float | None) -> None:
        self.format_retimed_duration(sample_rate)

    def format_retimed_duration(self, sample_rate: float | None) -> bytes | None:
        """Return the record duration field that gives `sample_rate`, or None if the file has that rate."""
        if sample_rate is None or not self.is_retimed(sample_rate):
            return None
        record_length = self.header.signals[self.selected_indices[0]].samples_per_data_record
        seconds = record_length / sample_rate
        relative_error = abs(round_durations(np.array(seconds)) * sample_rate / record_length - 1)
        if not relative_error < 1e-12:  # The negation also rejects NaN.
            raise InputError(
                f"EDF cannot represent {sample_rate:g} Hz with the input's data records of {record_length} "
                "samples. Leave out --rate, or write csv or npy."
            )
        return format_duration(seconds)

    def read_records(self, batch: range) -> Array:
        """Return the records' bytes, as uint8 of shape (len(batch), record_bytes)."""
        record_bytes = self.header.record_bytes
        offset = len(self.header.data) + batch.start * record_bytes
        data = self.byte_source.read(offset, len(batch) * record_bytes)
        return np.frombuffer(data, np.uint8).reshape(len(batch), record_bytes)
