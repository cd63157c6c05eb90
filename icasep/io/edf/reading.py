"""Reads the signals of one sample rate from an EDF or BDF file, in physical units."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import MappedSignal, Signal
from icasep.dsp.spool import spool_blocks
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_list
from icasep.io.byte_source import ByteSource
from icasep.io.channel_labels import make_unique_names, parse_channel_label
from icasep.io.channel_roles import ChannelRole
from icasep.io.edf.annotations import AnnotationScanner
from icasep.io.edf.records import (
    ANNOTATION_LABEL,
    HEADER_BLOCK_BYTES,
    HEADER_BYTES_FIELD,
    RECORD_COUNT_FIELD,
    SIGNAL_COUNT_FIELD,
    Calibration,
    EdfHeader,
    EdfLayout,
)
from icasep.io.housekeeping import find_housekeeping_channels
from icasep.io.recording import Recording, SkippedItem
from icasep.io.selection import ChannelSelection
from icasep.io.table.patterns import is_device_state_label

# Slower channels hold quantities such as temperature, body position and oxygen saturation.
MIN_WAVEFORM_RATE_HZ = 50
TRIGGER_LABEL_PATTERN = re.compile(
    r"(status|trig(ger)?s?|stim?|(event[ _]?)?markers?|events?|mkr)[ _\d+-]*", re.IGNORECASE
)


class _RecordSignal(Signal):
    """The channels of `layout` at `channels`, which have one sample rate, decoded from the file when read."""

    def __init__(self, layout: EdfLayout, channels: list[int]) -> None:
        self._layout = layout
        self._indices = [layout.selected_indices[channel] for channel in channels]
        signals = [layout.header.signals[index] for index in self._indices]
        self._calibration = Calibration.from_signals(signals)
        self._record_length = signals[0].samples_per_data_record
        self.channel_count, self.sample_count = len(channels), layout.record_count * self._record_length

    def read(self, start: int, stop: int) -> Array:
        first_record, offset = divmod(start, self._record_length)

        def decode_batch(batch: range) -> Array:
            records = self._layout.read_records(range(first_record + batch.start, first_record + batch.stop))
            return _decode_records(self._layout.header, records, self._indices)

        record_count = math.ceil(stop / self._record_length) - first_record
        digital = np.hstack(list(self._layout.header.map_batches(record_count, decode_batch)))
        return self._calibration.to_physical(digital[:, offset : offset + stop - start])


def _decode_records(header: EdfHeader, records: Array, signal_indices: list[int]) -> Array:
    """Return the digital samples of some signals, of shape (len(signal_indices), sample_count)."""
    signals = header.parse_records(records).signals
    return np.array([signals[index].digital for index in signal_indices])


def read_edf(path: Path, source: ByteSource, selection: ChannelSelection) -> Recording:
    """Read the selected channels. By default these are the largest group with a common sample rate."""
    try:
        header = _read_header(source)
        record_count, warnings = _count_records(header, source)
    except InputError:
        raise
    except ValueError, ArithmeticError, LookupError, UnboundLocalError:
        raise InputError("its EDF header is corrupt, or it is not EDF or BDF. Export it again.") from None

    signal_indices = [index for index in range(len(header.signals)) if index not in header.annotation_indices]
    labels = [header.signals[index].label for index in signal_indices]
    names = make_unique_names(labels)
    rates = [header.compute_sample_rate(index) for index in signal_indices]
    make_signal = partial(_RecordSignal, EdfLayout(source, header, record_count, signal_indices, names))
    selected, skipped, selection_warnings = _select_channels(labels, names, rates, make_signal, selection)
    layout = EdfLayout(
        source,
        header,
        record_count,
        [signal_indices[channel] for channel in selected],
        [names[channel] for channel in selected],
    )

    edf_signals = [header.signals[index] for index in layout.selected_indices]
    scanner = AnnotationScanner(header, edf_signals[0].samples_per_data_record)
    signal = _read_physical_signal(layout, scanner)
    channels = [
        parse_channel_label(name, edf_signal.physical_dimension, edf_signal.transducer_type)
        for name, edf_signal in zip(layout.selected_names, edf_signals, strict=True)
    ]
    sample_rate = rates[selected[0]]
    return Recording(
        signal,
        channels,
        sample_rate,
        scanner.build_marked_intervals(),
        scanner.discontinuities,
        files=[path],
        format=header.format,
        layout=layout,
        byte_source=source,
        skipped=skipped,
        warnings=warnings
        + selection_warnings
        + _build_discontinuity_warnings(scanner.discontinuities, sample_rate),
    )


def _read_header(source: ByteSource) -> EdfHeader:
    """Read and validate the header. An invalid field raises ValueError."""
    truncation_message = "it is truncated within its header. Copy it again."
    fixed_section = source.read(0, HEADER_BLOCK_BYTES)
    if len(fixed_section) < HEADER_BLOCK_BYTES:
        raise InputError(truncation_message)
    signal_count = int(fixed_section[SIGNAL_COUNT_FIELD])
    header_bytes = HEADER_BLOCK_BYTES * (signal_count + 1)
    if source.size < header_bytes:
        raise InputError(truncation_message)
    header = EdfHeader(source.read(0, header_bytes))
    if header.data.count(ANNOTATION_LABEL.encode()) == signal_count:
        raise InputError("it holds annotations but no signals. Use the recording that they belong to.")
    if int(fixed_section[HEADER_BYTES_FIELD]) != header_bytes or not 1e-9 < header.record_seconds < 1e9:
        raise ValueError("invalid header size or record duration")
    if min(signal.samples_per_data_record for signal in header.signals) < 1:
        raise ValueError("a signal has no samples per record")
    return header


def _count_records(header: EdfHeader, source: ByteSource) -> tuple[int, list[WarningRecord]]:
    """Reconcile the declared record count with the file size. edfio would accept a truncated file."""
    declared_count = int(header.data[RECORD_COUNT_FIELD])
    available_count, remainder_bytes = divmod(source.size - len(header.data), header.record_bytes)
    if available_count < declared_count:
        raise InputError(
            f"it is truncated: only {available_count:,} of {declared_count:,} data records are present. "
            "Copy it again, or repair its header with a tool such as EDFbrowser."
        )
    # A recorder declares -1 or 0 until it closes the file.
    if declared_count <= 0 and remainder_bytes:
        message = "The recording stopped within its last data record, which is ignored."
        return available_count, [WarningRecord("truncated", message)]
    if 0 < declared_count < available_count:
        message = (
            f"The header declares {declared_count:,} data records, but the file has {available_count:,}. "
            "Repair the header to use them all."
        )
        return declared_count, [WarningRecord("extra_data", message)]
    return available_count, []


def _select_channels(
    labels: Sequence[str],
    names: list[str],
    rates: Sequence[float],
    make_signal: Callable[[list[int]], Signal],
    selection: ChannelSelection,
) -> tuple[list[int], list[SkippedItem], list[WarningRecord]]:
    """Return the indices into `names` of the selected channels, the skipped channels, and any warnings."""
    # Trigger codes need not be calibrated to integers, so EDF's conventional labels alone identify them.
    roles = {
        index: ChannelRole.TRIGGER
        for index, label in enumerate(labels)
        if TRIGGER_LABEL_PATTERN.fullmatch(label.strip())
    }
    candidates = [index for index in range(len(labels)) if index not in roles]
    measurements = [index for index in candidates if not is_device_state_label(labels[index])] or candidates
    default_rate = _select_default_rate([rates[index] for index in measurements])
    with suppress(ValueError):  # A range that is not a number is reported if its channel is selected.
        roles |= find_housekeeping_channels(
            labels, [index for index in candidates if rates[index] == default_rate], make_signal, [1]
        )
    other_rates = {
        index: f"sampled at {rate:g} Hz, not {default_rate:g}"
        for index, rate in enumerate(rates)
        if rate != default_rate
    }
    skip_reasons = other_rates | roles
    selection, warnings = selection.adapt_to_roles(names, skip_reasons)
    selected, skipped = selection.resolve_indices(names, skip_reasons)
    if len({rates[index] for index in selected}) > 1:
        channel_rates = format_list([f"{names[index]} {rates[index]:g} Hz" for index in selected])
        raise InputError(
            f"the channels have different rates: {channel_rates}. Select those of one rate with --channels."
        )
    omitted_names = [names[index] for index in measurements if index in other_rates]
    if omitted_names and not selection.is_explicit:
        message = (
            f"Only the channels at {default_rate:g} Hz are used. To use {format_list(omitted_names)} "
            "instead, pass --channels."
        )
        warnings = [*warnings, WarningRecord("mixed_rates", message)]
    return selected, skipped, warnings


def _select_default_rate(rates: Sequence[float]) -> float:
    """Prefer a rate with several channels, then a waveform rate, then more channels, then a higher rate."""
    counts = Counter(rates)
    return max(
        counts,
        key=lambda rate: (counts[rate] > 1, rate >= MIN_WAVEFORM_RATE_HZ, counts[rate], rate),
        default=0,
    )


def _read_physical_signal(layout: EdfLayout, scanner: AnnotationScanner) -> Signal:
    """Spool the digital samples, passing each batch of records to `scanner`, and calibrate them on access."""
    header, indices = layout.header, layout.selected_indices
    calibration = _read_calibration(layout)

    def decode_batch(batch: range) -> tuple[Array, Array]:
        records = layout.read_records(batch)
        return records, _decode_records(header, records, indices)

    def iterate_digital_blocks() -> Iterator[Array]:
        for records, block in header.map_batches(layout.record_count, decode_batch):
            scanner.scan_records(records)
            yield block

    dtype = np.int16 if header.format == "edf" else np.int32
    return MappedSignal(spool_blocks(iterate_digital_blocks(), len(indices), dtype), calibration.to_physical)


def _read_calibration(layout: EdfLayout) -> Calibration:
    try:
        calibration = Calibration.from_signals(
            [layout.header.signals[index] for index in layout.selected_indices]
        )
    except ValueError:
        raise InputError(
            "a physical or digital range in its header is not a number. Export it again."
        ) from None
    is_degenerate = ~np.isfinite(calibration.offset) | (calibration.gain == 0)
    if names := [layout.selected_names[channel] for channel in np.flatnonzero(is_degenerate).tolist()]:
        raise InputError(
            f"its header gives {format_list(names)} a range of zero. "
            "Repair the header, or select other channels with --channels."
        )
    return calibration


def _build_discontinuity_warnings(discontinuities: list[int], sample_rate: float) -> list[WarningRecord]:
    if not discontinuities:
        return []
    count = len(discontinuities)
    subject = "a discontinuity" if count == 1 else f"{count:,} discontinuities, the first"
    message = (
        f"The recording has {subject} after {discontinuities[0] / sample_rate:g} s. Each segment is centred "
        "on its own mean. If the sensors moved between segments, separate each segment by itself."
    )
    return [WarningRecord("discontinuous", message)]
