"""Construction and modification of EDF and BDF headers."""

import math
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from itertools import accumulate
from typing import Any

import edfio
import numpy as np

from icasep.dsp.channels import Channel
from icasep.dsp.mixture import Mixture
from icasep.errors import OutputError
from icasep.io.channel_labels import split_unit
from icasep.io.edf.records import (
    ANNOTATION_LABEL,
    BYTES_PER_SAMPLE,
    HEADER_BLOCK_BYTES,
    IDENTIFICATION_FIELDS,
    OPAQUE_ANNOTATION_LABEL,
    RECORD_DURATION_FIELD,
    RESERVED_FIELD,
    START_YEARS,
    EdfHeader,
    EdfLayout,
    format_duration,
    round_durations,
)

EDFIO_CLASSES: dict[str, Any] = {"edf": (edfio.Edf, edfio.EdfSignal), "bdf": (edfio.Bdf, edfio.BdfSignal)}
# The per-signal fields, in order. The header stores one field for all signals, and then the next.
SIGNAL_FIELD_BYTES = {
    "label": 16,
    "transducer": 80,
    "unit": 8,
    "physical_min": 8,
    "physical_max": 8,
    "digital_min": 8,
    "digital_max": 8,
    "prefiltering": 80,
    "samples_per_record": 8,
}
SIGNAL_FIELD_OFFSETS = dict(
    zip(SIGNAL_FIELD_BYTES, accumulate(SIGNAL_FIELD_BYTES.values(), initial=0), strict=False)
)
MAX_RECORD_SECONDS = 2
MAX_RECORD_SAMPLES = 1 << 20
MAX_RELATIVE_RATE_ERROR = 1e-6


def build_header(
    mixture: Mixture,
    format: str,
    template: EdfLayout | None,
    start_time: datetime | None = None,
    annotation_bytes: int = 0,
) -> EdfHeader:
    """Build the header of a new file, with placeholder ranges.

    A `template` supplies the identification fields, the record duration and the annotation signals.
    Without one, `annotation_bytes` is the size of the annotation signal in each record, if there is any.
    """
    sample_count = mixture.signal.sample_count
    if template:
        record_length = sample_count // template.record_count
        duration_field = template.header.data[RECORD_DURATION_FIELD]
    else:
        record_length, duration_field = _select_record_length(sample_count, mixture.sample_rate or 0)

    file_class, signal_class = EDFIO_CLASSES[format]
    signals = [
        signal_class(
            np.zeros(record_length), record_length, label=label, physical_dimension=_format_unit(channel)
        )
        for label, channel in zip(make_labels(mixture.channels), mixture.channels, strict=True)
    ]
    annotation_label = format[0].upper() + OPAQUE_ANNOTATION_LABEL
    if template:
        byte_ranges = [template.header.byte_ranges[index] for index in template.header.annotation_indices]
        annotation_sizes = [byte_range.stop - byte_range.start for byte_range in byte_ranges]
    else:
        annotation_sizes = [annotation_bytes] if annotation_bytes else []
    for byte_count in annotation_sizes:
        length = math.ceil(byte_count / BYTES_PER_SAMPLE[format])
        signals.append(signal_class(np.zeros(length), length, label=annotation_label))
    header_bytes = HEADER_BLOCK_BYTES * (len(signals) + 1)
    file = file_class(signals, data_record_duration=1)
    if start_time and start_time.year in START_YEARS:
        file.startdate, file.starttime = start_time.date(), start_time.time().replace(microsecond=0)
    data = bytearray(file.to_bytes()[:header_bytes])

    data[RECORD_DURATION_FIELD] = duration_field
    data[RESERVED_FIELD] = _format_reserved_field(format, template, bool(annotation_sizes))
    if template:
        data[IDENTIFICATION_FIELDS] = template.header.data[IDENTIFICATION_FIELDS]
        if template.selected_names == mixture.channel_names:
            _copy_sensor_fields(template, data)
    return EdfHeader(bytes(data).replace(OPAQUE_ANNOTATION_LABEL.encode(), ANNOTATION_LABEL.encode()))


def _select_record_length(sample_count: int, sample_rate: float) -> tuple[int, bytes]:
    """Return the samples per record, and the duration field.

    The priorities are an exact sample rate, then the least padding, then a duration close to one second.
    """
    lengths = np.arange(1, min(MAX_RECORD_SECONDS * math.ceil(sample_rate), MAX_RECORD_SAMPLES) + 1)
    rate_errors = np.abs(lengths / round_durations(lengths / sample_rate) / sample_rate - 1)
    for tolerance in (0, MAX_RELATIVE_RATE_ERROR):
        if len(candidates := lengths[rate_errors <= tolerance]):
            padding = -sample_count % candidates
            record_length = int(candidates[np.lexsort([np.abs(candidates - sample_rate), padding])[0]])
            return record_length, format_duration(record_length / sample_rate)
    raise OutputError(f"EDF cannot represent a sample rate of {sample_rate:g} Hz. Write csv or npy.")


def _format_reserved_field(format: str, template: EdfLayout | None, has_annotations: bool) -> bytes:
    if has_annotations:
        variant = format.upper() + ("+D" if template and template.header.is_discontinuous else "+C")
    else:
        variant = "24BIT" if format == "bdf" else ""
    return variant.encode().ljust(RESERVED_FIELD.stop - RESERVED_FIELD.start)


def _copy_sensor_fields(template: EdfLayout, data: bytearray) -> None:
    template_data = template.header.data
    for index, template_index in enumerate(template.selected_indices):
        for name in ("transducer", "prefiltering"):
            data[_locate_field(data, name, index)] = template_data[
                _locate_field(template_data, name, template_index)
            ]


def make_labels(channels: Sequence[Channel]) -> list[str]:
    """Return a unique label of at most 16 ASCII characters for each channel."""
    labels: list[str] = []
    for number, channel in enumerate(channels, 1):
        name = strip_unit(channel)
        stem = convert_to_ascii(name)
        has_lost_all_letters = any(map(str.isalpha, name)) and not any(map(str.isalpha, stem))
        if not stem or has_lost_all_letters:
            stem = f"channel_{number}"
        label, occurrence = _truncate_label(stem, ""), 1
        while label in labels:
            occurrence += 1
            label = _truncate_label(stem, f"_{occurrence}")
        labels.append(label)
    return labels


def _truncate_label(stem: str, suffix: str) -> str:
    return stem[: SIGNAL_FIELD_BYTES["label"] - len(suffix)].rstrip() + suffix


def strip_unit(channel: Channel) -> str:
    """Return the channel's name, without its unit if the header's unit field will store that."""
    name, unit = split_unit(channel.name)
    return name if unit == channel.unit and _format_unit(channel) else channel.name


def replace_ranges(header: EdfHeader, physical_ranges: dict[int, tuple[float, float]]) -> EdfHeader:
    """Set the physical ranges, by signal index, and map each to the full symmetric digital range.

    edfio would round to six decimals, which erases values in tesla, and would reject values beyond 1e8.
    """
    data = bytearray(header.data)
    digital_max = (1 << (8 * header.bytes_per_sample - 1)) - 1
    for index, (physical_min, physical_max) in physical_ranges.items():
        min_text = _format_number(physical_min, ROUND_FLOOR)
        # If both ranges are symmetric, zero is stored exactly.
        is_symmetric = physical_min == -physical_max
        fields = {
            "physical_min": min_text,
            "physical_max": min_text[1:] if is_symmetric else _format_number(physical_max, ROUND_CEILING),
            "digital_min": b"%d" % -digital_max,
            "digital_max": b"%d" % digital_max,
        }
        for name, text in fields.items():
            data[_locate_field(data, name, index)] = text.ljust(SIGNAL_FIELD_BYTES[name])
    return EdfHeader(bytes(data))


def replace_duration(header: EdfHeader, duration_field: bytes, annotation_bytes: int) -> EdfHeader:
    """Set the record duration, and resize each annotation signal to `annotation_bytes` per record."""
    data = bytearray(header.data)
    data[RECORD_DURATION_FIELD] = duration_field
    annotation_length = math.ceil(annotation_bytes / header.bytes_per_sample)
    for index in header.annotation_indices:
        data[_locate_field(data, "samples_per_record", index)] = b"%-8d" % annotation_length
    return EdfHeader(bytes(data))


def _locate_field(header_data: bytes | bytearray, name: str, signal_index: int) -> slice:
    signal_count = len(header_data) // HEADER_BLOCK_BYTES - 1
    field_bytes = SIGNAL_FIELD_BYTES[name]
    start = HEADER_BLOCK_BYTES + signal_count * SIGNAL_FIELD_OFFSETS[name] + signal_index * field_bytes
    return slice(start, start + field_bytes)


def convert_to_ascii(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    transliterated = decomposed.replace("μ", "u").replace("°", "deg").replace("\u03a9", "Ohm")
    return transliterated.encode("ascii", "ignore").decode().strip()


def _format_unit(channel: Channel) -> str:
    """Return the unit in ASCII, or "" if it does not fit in the field."""
    unit = convert_to_ascii(channel.unit or "")
    return unit if len(unit) <= SIGNAL_FIELD_BYTES["unit"] else ""


def _format_number(value: float, rounding: str) -> bytes:
    """Format with as many digits as fit in 8 characters, avoiding an exponent, which some readers reject."""
    number = Decimal(repr(float(value)))
    candidates = [Context(precision, rounding).normalize(number) for precision in range(8, 0, -1)]
    texts = [format(candidate, notation) for notation in "fe" for candidate in candidates]
    return next(text for text in texts if len(text) <= 8).encode()
