"""New EDF and BDF files, and copies of one with new samples in the selected channels."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import map_blocks
from icasep.dsp.channel_subset import replace_channels
from icasep.dsp.channels import Channel
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import MappedSignal, Signal
from icasep.errors import OutputError, WarningRecord
from icasep.formatting import format_list
from icasep.io.edf.annotations import encode_events, read_first_onset, scale_annotation_times
from icasep.io.edf.headers import build_header, make_labels, replace_duration, replace_ranges, strip_unit
from icasep.io.edf.records import RECORD_COUNT_FIELD, Calibration, EdfHeader, EdfLayout
from icasep.io.recording import FileLayout, Recording
lazy from icasep.io.timeline import Timeline, read_timeline

# Returns the initial bytes of a batch of output records, as uint8 of shape (len(batch), record_bytes).
type RecordFactory = Callable[[range], Array]

MAX_RECORD_COUNT = 99_999_999
# A value this many quantisation steps outside the physical range still rounds into the digital range.
RANGE_TOLERANCE_STEPS = 0.49


def write_edf(
    mixture: Mixture, file: IO[bytes], format: str, input_layout: FileLayout
) -> list[WarningRecord]:
    """Write a new EDF or BDF file. Non-finite samples become 0.

    If the input is also EDF or BDF, its patient, start time, record duration and annotations are copied.
    An MNE input supplies the start time and the annotations.
    """
    signal = MappedSignal(mixture.signal, replace_nonfinite)
    template = input_layout if isinstance(input_layout, EdfLayout) else None
    physical_ranges = {
        index: _select_physical_range(*extrema)
        for index, extrema in enumerate(_compute_extrema(signal).tolist())
    }
    header = build_header(mixture, format, template)
    if template:
        index_map = dict(zip(header.annotation_indices, template.header.annotation_indices, strict=True))
        header, make_records = _prepare_signal_copy(template, header, index_map, mixture.sample_rate)
    else:
        header, make_records = _prepare_timeline(mixture, header, read_timeline(input_layout))
    header = replace_ranges(header, physical_ranges)
    _write_records(file, header, make_records, signal, range(signal.channel_count))
    return _build_label_warnings(mixture.channels) + _build_padding_warnings(header, signal.sample_count)


def rewrite_edf(recording: Recording, layout: EdfLayout, signal: Signal, path: Path) -> list[WarningRecord]:
    """Write a copy of the input with `signal` in place of the selected channels.

    A channel keeps its calibration unless its new samples exceed its physical range.
    """
    original = recording.signal
    output = replace_channels(original, list(range(original.channel_count)), signal)
    widened_ranges = _widen_ranges(layout, original, output)
    header = replace_ranges(
        layout.header,
        {layout.selected_indices[channel]: limits for channel, limits in widened_ranges.items()},
    )
    make_records: RecordFactory = layout.read_records
    if layout.is_retimed(recording.sample_rate):
        index_map = {index: index for index in range(len(header.signals))}
        header, make_records = _prepare_signal_copy(layout, header, index_map, recording.sample_rate)
    with path.open("wb") as file:
        _write_records(file, header, make_records, output, layout.selected_indices)
    if not widened_ranges:
        return []
    names = [recording.channel_names[channel] for channel in widened_ranges]
    message = f"The physical range of {format_list(names)} was widened to prevent clipping."
    return [WarningRecord("range_widened", message)]


def _compute_extrema(signal: Signal) -> Array:
    """Return each channel's minimum and maximum, with shape (channel_count, 2)."""
    minima, maxima = np.full(signal.channel_count, np.inf), np.full(signal.channel_count, -np.inf)
    for block_minima, block_maxima in map_blocks(signal, lambda block: (block.min(1), block.max(1))):
        minima, maxima = np.minimum(minima, block_minima), np.maximum(maxima, block_maxima)
    return np.column_stack([minima, maxima])


def _select_physical_range(minimum: float, maximum: float) -> tuple[float, float]:
    """Return a symmetric range, which stores zero exactly, unless a DC offset would waste its resolution."""
    peak = max(-minimum, maximum) or 1
    return (minimum, maximum) if 0 < maximum - minimum < peak else (-peak, peak)


def _widen_ranges(layout: EdfLayout, original: Signal, output: Signal) -> dict[int, tuple[float, float]]:
    """Return a new physical range for each channel in which `output` would clip, by channel index."""
    edf_signals = [layout.header.signals[index] for index in layout.selected_indices]
    original_extrema, output_extrema = _compute_extrema(original), _compute_extrema(output)
    gains = Calibration.from_signals(edf_signals).gain[:, 0]
    widened_ranges = {}
    for channel, edf_signal in enumerate(edf_signals):
        # The declared range may be inverted, and the input's samples may exceed it.
        limits = [*edf_signal.physical_range, *original_extrema[channel]]
        minimum, maximum = output_extrema[channel].tolist()
        tolerance = abs(gains[channel]) * RANGE_TOLERANCE_STEPS
        if minimum < min(limits) - tolerance or maximum > max(limits) + tolerance:
            widened_ranges[channel] = min(minimum, *limits), max(maximum, *limits)
    return widened_ranges


def _prepare_timeline(
    mixture: Mixture, header: EdfHeader, timeline: Timeline
) -> tuple[EdfHeader, RecordFactory]:
    """Return `header` with the start time and any annotation signal, and a factory of its records."""
    sample_rate = mixture.sample_rate or 1
    start_time = timeline.compute_start_time(sample_rate)
    origin_seconds = start_time.microsecond / 1e6 if start_time else 0
    record_count = math.ceil(mixture.signal.sample_count / header.signals[0].samples_per_data_record)
    rows = np.empty((record_count, 0), np.uint8)
    if timeline.events or origin_seconds:
        rows = encode_events(
            timeline.events, record_count, header.record_seconds, sample_rate, origin_seconds
        )
    annotation_offset = header.record_bytes
    if start_time or rows.size:
        header = build_header(mixture, header.format, None, start_time, rows.shape[1])

    def make_records(batch: range) -> Array:
        records = np.zeros((len(batch), header.record_bytes), np.uint8)
        records[:, annotation_offset:][:, : rows.shape[1]] = rows[batch.start : batch.stop]
        return records

    return header, make_records


def _prepare_signal_copy(
    template: EdfLayout, header: EdfHeader, index_map: dict[int, int], sample_rate: float | None
) -> tuple[EdfHeader, RecordFactory]:
    """Return the output's header, and a factory of records that contain signals copied from `template`.

    `index_map` maps output signal indices to the template's. If `sample_rate` differs from the template's,
    the record duration and the annotation times are rescaled, so that annotations stay with their samples.
    """
    input_header = template.header
    duration_field = template.format_retimed_duration(sample_rate)
    time_factor = float(duration_field) / input_header.record_seconds if duration_field else 1
    retimed_indices = input_header.annotation_indices if duration_field else []
    origin_seconds = read_first_onset(template)

    def extract_signal_bytes(records: Array, index: int) -> Array:
        rows = records[:, input_header.byte_ranges[index]]
        if index not in retimed_indices:
            return rows
        tals = np.array([scale_annotation_times(row.tobytes(), origin_seconds, time_factor) for row in rows])
        return tals.view(np.uint8).reshape(len(tals), -1)

    def measure_annotation_bytes(batch: range) -> int:
        widths = (
            extract_signal_bytes(template.read_records(batch), index).shape[1] for index in retimed_indices
        )
        return int(max(widths, default=0))

    if duration_field:
        annotation_bytes = max(input_header.map_batches(template.record_count, measure_annotation_bytes))
        header = replace_duration(header, duration_field, annotation_bytes)

    def make_records(batch: range) -> Array:
        records = np.zeros((len(batch), header.record_bytes), np.uint8)
        input_records = template.read_records(batch if index_map else range(0))
        for output_index, input_index in index_map.items():
            rows = extract_signal_bytes(input_records, input_index)
            records[:, header.byte_ranges[output_index]][:, : rows.shape[1]] = rows
        return records

    return header, make_records


def _write_records(
    file: IO[bytes],
    header: EdfHeader,
    make_records: RecordFactory,
    signal: Signal,
    signal_indices: Sequence[int],
) -> None:
    """Write the header and the records, with the channels of `signal` stored at `signal_indices`.

    The last record is padded by repeating each channel's last sample.
    """
    calibration = Calibration.from_signals([header.signals[index] for index in signal_indices])
    record_length = header.signals[signal_indices[0]].samples_per_data_record
    record_count = math.ceil(signal.sample_count / record_length)
    if record_count > MAX_RECORD_COUNT:
        raise OutputError(
            f"The recording is too long for EDF: {record_count:,} data records. Write wav or npy."
        )

    def encode_batch(batch: range) -> memoryview:
        batch_file = header.parse_records(make_records(batch))
        edf_signals = batch_file.signals
        block = signal.read(batch.start * record_length, min(batch.stop * record_length, signal.sample_count))
        # edfio's `update_data` would round the range again, and rejects an inverted one.
        for index, samples in zip(signal_indices, calibration.to_digital(block), strict=True):
            digital = edf_signals[index].digital
            digital[: len(samples)] = samples
            digital[len(samples) :] = samples[-1]
        return memoryview(batch_file.to_bytes())[len(header.data) :]

    header_data = bytearray(header.data)
    header_data[RECORD_COUNT_FIELD] = b"%-8d" % record_count
    file.write(header_data)
    file.writelines(header.map_batches(record_count, encode_batch))


def _build_label_warnings(channels: Sequence[Channel]) -> list[WarningRecord]:
    changes = [
        f"{channel.name} is {label}"
        for channel, label in zip(channels, make_labels(channels), strict=True)
        if label != strip_unit(channel)
    ]
    if not changes:
        return []
    return [WarningRecord("renamed", f"An EDF label has 16 ASCII characters, so {format_list(changes)}.")]


def _build_padding_warnings(header: EdfHeader, sample_count: int) -> list[WarningRecord]:
    padding = -sample_count % header.signals[0].samples_per_data_record
    if not padding:
        return []
    message = (
        f"EDF stores whole data records, so the last sample is repeated to make {sample_count + padding:,} "
        "samples. Write csv or npy to keep the length."
    )
    return [WarningRecord("padded", message)]
