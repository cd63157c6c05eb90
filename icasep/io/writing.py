"""The entry points for writing sources, mixtures and cleaned recordings, which dispatch on the format."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.channels import make_channels, make_source_names
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import MappedSignal, Signal
from icasep.errors import InputError, OptionError, OutputError, WarningRecord, translate_output_errors
from icasep.io.formats import (
    CONTAINER_FORMATS,
    EDF_FAMILY,
    FORMAT_BY_SUFFIX,
    FORMATS,
    MNE_FAMILY,
    SOURCE_FORMATS,
    TABLE_FAMILY,
    WRITABLE_SUFFIXES,
    get_mne_format,
    load_function,
)
from icasep.io.recording import FileLayout, Recording
lazy from icasep.io.mne.writing import check_mne_output


def select_source_format(recording: Recording, requested_format: str | None) -> str:
    """Return the requested format or the default for this input, and check that it can be written."""
    format = requested_format or recording.family.source_format or recording.format
    if format not in SOURCE_FORMATS:
        raise OptionError(f"--format {format} is unknown. Choose from {', '.join(SOURCE_FORMATS)}.")
    _check_format(format, recording)
    return format


def write_sources(
    sources: Signal, recording: Recording, output_directory: Path, format: str
) -> tuple[list[str], list[WarningRecord]]:
    """Write one file per source for audio, and otherwise one file. Return the file names and any warnings."""
    if mono_writer := FORMATS[format].mono_writer:
        paths = [output_directory / f"{name}.{format}" for name in make_source_names(sources.channel_count)]
        load_function(mono_writer)(sources, round(recording.sample_rate or 0), paths)
        return [path.name for path in paths], []
    # MNE warns of any other name ending, and splits a file that exceeds 2 GB into numbered parts.
    path = output_directory / ("sources_raw.fif" if format == "fif" else f"sources.{format}")
    warnings = write_mixture(_make_source_mixture(sources, recording, format), path, recording.layout)
    split_names = sorted(split_path.name for split_path in output_directory.glob(f"{path.stem}-*"))
    return [path.name, *split_names], warnings


def check_stdout_format(format: str) -> None:
    """Raise, before the fit, the errors that would prevent writing `format` to standard output."""
    if not FORMATS[format].is_streamable:
        raise OptionError(
            f"{format.upper()} cannot be sent to standard output. Use --format wav, or give -o a directory."
        )
    if sys.stdout is None:
        raise OutputError("Standard output is closed. Give -o a directory.")
    if FORMATS[format].family is not TABLE_FAMILY and sys.stdout.isatty():
        raise OutputError(f"Standard output is a terminal, which cannot show {format}. Pipe it, or use `>`.")


def write_sources_to_stdout(sources: Signal, recording: Recording, format: str) -> list[WarningRecord]:
    """Write all sources to standard output, as the channels of one file."""
    check_stdout_format(format)
    with translate_output_errors("standard output"):
        sys.stdout.flush()
        mixture = _make_source_mixture(sources, recording, format)
        warnings = _call_writer(mixture, sys.stdout.buffer, format, recording.layout)
        sys.stdout.buffer.flush()
    return warnings


def get_output_format(path: Path) -> str:
    """Return the writable format that the suffix of `path` names."""
    if get_mne_format(path) == "fif":
        return "fif"
    if FORMAT_BY_SUFFIX.get(path.suffix.lower()) in CONTAINER_FORMATS:
        raise OptionError(
            f"Cannot write {path.name}: {path.suffix} is written only as a cleaned copy of one {path.suffix} "
            "file. Give the output the input's suffix, or .wav."
        )
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise OptionError(
            f"The name {path.name} gives no format. Name a file that ends in {', '.join(WRITABLE_SUFFIXES)}."
        )
    return FORMAT_BY_SUFFIX[path.suffix.lower()]


def write_mixture(
    mixture: Mixture, path: Path, input_layout: FileLayout | None = None
) -> list[WarningRecord]:
    """Write a new file in the format of its suffix, with the metadata of `input_layout` that it can store."""
    format = get_output_format(path)
    _check_sample_rate(format, mixture.sample_rate)
    input_layout = input_layout or FileLayout()
    if FORMATS[format].family is MNE_FAMILY:
        return _call_writer(mixture, path, format, input_layout)
    with path.open("wb") as file:
        return _call_writer(mixture, file, format, input_layout)


def check_recording_output(recording: Recording, path: Path) -> None:
    """Raise, before the fit, the errors that would prevent `rewrite_recording` from writing to `path`."""
    if _is_same_format(recording, path):
        recording.layout.check_output_rate(recording.sample_rate)
        recording.layout.check_rewritable()
    else:
        _check_format(get_output_format(path), recording, path)


def rewrite_recording(recording: Recording, signal: Signal, path: Path) -> list[WarningRecord]:
    """Write a copy of the recording's file, with `signal` in place of the selected channels.

    Where `signal` is not finite, the copy keeps the original samples. If the suffix of `path` names another
    format, a new file is written instead, which may hold only the selected channels.
    """
    if recording.byte_source is None or not _is_same_format(recording, path):
        return _convert_recording(recording, signal, path)
    if recording.layout.is_retimed(recording.sample_rate) or _has_changes(recording.signal, signal):
        return list(load_function(recording.family.rewriter)(recording, recording.layout, signal, path))
    with path.open("wb") as file:
        recording.byte_source.copy_range(0, recording.byte_source.size, file)
    return []


def _convert_recording(recording: Recording, signal: Signal, path: Path) -> list[WarningRecord]:
    warnings = write_mixture(replace(recording, signal=signal), path, recording.layout)
    passthrough_names = recording.layout.get_passthrough_names(get_output_format(path))
    loses_skipped_items = any(item.name not in passthrough_names for item in recording.skipped)
    loses_events = not _keeps_events(recording, get_output_format(path)) and recording.layout.has_events
    if loses_skipped_items or loses_events:
        message = f"{path.name} is not in the input's format, so it holds only the channels that were used."
        warnings.append(WarningRecord("converted", message))
    return warnings


def _keeps_events(recording: Recording, format: str) -> bool:
    """Return whether `format` stores the input's events. EDF has no epochs."""
    family = FORMATS[format].family
    return family is MNE_FAMILY or (
        family is EDF_FAMILY and not getattr(recording.layout, "is_epoched", False)
    )


def _has_changes(original: Signal, replacement: Signal) -> bool:
    """Return whether any finite sample of `replacement` differs from `original`."""

    def is_block_changed(start: int, stop: int) -> bool:
        block = replacement.read(start, stop)
        return bool(((original.read(start, stop) != block) & np.isfinite(block)).any())

    return any(map_block_ranges(replacement, is_block_changed))


def _is_same_format(recording: Recording, path: Path) -> bool:
    """Return whether `path` can name a copy of the input, which must be a single file that icasep parsed."""
    suffix = path.suffix.lower()
    is_same_suffix = suffix in ("", recording.files[0].suffix.lower())
    return recording.byte_source is not None and (
        is_same_suffix or recording.layout.is_suffix_compatible(recording.format, suffix)
    )


def _make_source_mixture(sources: Signal, recording: Recording, format: str) -> Mixture:
    signal = MappedSignal(sources, _round_to_float32) if FORMATS[format].family is TABLE_FAMILY else sources
    return Mixture(signal, make_channels(make_source_names(sources.channel_count)), recording.sample_rate)


def _round_to_float32(block: Array) -> Array:
    """Round a block unless it would overflow or underflow.

    Seven digits exceed the accuracy of any separation, and halve the time and size of text output.
    """
    peak = np.fmax.reduce(np.abs(block), axis=None, initial=0)
    return block.astype(np.float32) if 1e-20 < peak < 1e30 else block


def _check_format(format: str, recording: Recording, path: Path | None = None) -> None:
    _check_sample_rate(format, recording.sample_rate)
    if FORMATS[format].family is MNE_FAMILY:
        check_mne_output(format, recording, path)
    if FORMATS[format].family is recording.family:
        recording.layout.check_output_rate(recording.sample_rate)


def _check_sample_rate(format: str, sample_rate: float | None) -> None:
    if not FORMATS[format].requires_sample_rate:
        return
    if sample_rate is None:
        raise InputError(f"The recording has no sample rate, which {format} needs. Give it with --rate.")
    if not FORMATS[format].supports_sample_rate(sample_rate):
        raise InputError(
            f"{format} cannot represent a sample rate of {sample_rate:g} Hz. "
            "Set another with --rate, or write csv."
        )


def _call_writer(
    mixture: Mixture, destination: Path | IO[bytes], format: str, input_layout: FileLayout
) -> list[WarningRecord]:
    return list(load_function(FORMATS[format].writer or "")(mixture, destination, format, input_layout))
