"""Writing of a result: the scaled sources, the residual and the reports."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icasep.commands import staging
from icasep.commands.html_report import render_html_report
from icasep.commands.manifest import (
    HTML_REPORT_FILENAME,
    RESIDUAL_STEM,
    RESULT_FILENAME_PATTERN,
    SPEAKER_FILENAMES,
    make_relative_paths,
)
from icasep.commands.speaker_files import write_speaker_files
from icasep.dsp.arrays import Array
from icasep.dsp.channels import make_source_names
from icasep.dsp.signal import Signal
from icasep.errors import WarningRecord
from icasep.formatting import format_list
from icasep.ica import scaling
from icasep.ica.model import Model
from icasep.io import writing
from icasep.io.byte_source import STANDARD_STREAM
from icasep.io.formats import FORMATS, load_function
from icasep.io.recording import Recording
from icasep.report import storage
from icasep.report.document import Report

SUMMARY_KEYS = (
    "method",
    "verdict",
    "overlapping",
    "unreliable_segments",
    "converged",
    "iterations",
    "sources",
    "warnings",
    "outputs",
)
CLIPPED_OUTPUT_WARNING = WarningRecord(
    "limited",
    "Some samples exceed the dynamic range of audio, and were clipped. Use --format npy to keep them.",
)


@dataclass(frozen=True)
class Destination:
    """Where and how a result is written."""

    directory: Path
    """`-` writes one multichannel stream to standard output, and no report."""
    format: str | None = None
    """None selects a format like the input's."""
    overwrite: bool = False
    html: bool = False
    scale: str | None = None
    """The level of newly fitted sources; see `compute_gains`. A saved model has its own gains."""
    fingerprint: str | None = None
    """Stored in the report, so that a resumed batch can recognise the result."""

    @property
    def is_stdout(self) -> bool:
        return self.directory == STANDARD_STREAM

    def check_writable(self, inputs: list[Path]) -> None:
        """Raise `OutputError` if the result cannot be written, or would replace one of `inputs`."""
        if self.is_stdout:
            staging.check_stdout(inputs)
        else:
            staging.check_output_directory(self.directory, self.overwrite, inputs)

    def check_result(
        self, recording: Recording, source_count: int | None = None, *, has_speakers: bool = False
    ) -> None:
        """Raise, before the fit, if the format is unsuitable or the sources would replace a protected file.

        By default, one source is expected for each channel.
        """
        format, channel_count = self.select_format(recording), recording.signal.channel_count
        if self.is_stdout:
            return
        source_count = source_count or channel_count
        names = [HTML_REPORT_FILENAME] if self.html else []
        names += SPEAKER_FILENAMES if has_speakers else ()
        if FORMATS[format].mono_writer:
            stems = [
                *make_source_names(source_count),
                *([RESIDUAL_STEM] if source_count < channel_count else []),
            ]
            names += [f"{stem}.{format}" for stem in stems]
        else:
            names.append("sources_raw.fif" if format == "fif" else f"sources.{format}")
        staging.check_output_directory(self.directory, self.overwrite, recording.files, names)

    def select_format(self, recording: Recording) -> str:
        """Return the format of the sources, or raise an error if it does not suit `recording`."""
        format = writing.select_source_format(recording, self.format)
        if self.is_stdout:
            writing.check_stdout_format(format)
        return format


def get_default_directory(inputs: list[Path]) -> Path:
    return Path("separated", "stdin" if inputs[0] == STANDARD_STREAM else inputs[0].stem)


def compute_gains(scale: str | None, format: str, sources: Signal, model: Model) -> Array:
    """Return the gain of each unit-variance source, of shape (source_count,).

    `scale` is `input` (the level in the reference channel), `unit` or `peak`. None selects `input` for an
    audio `format`, and otherwise `unit`.
    """
    match scale or ("input" if FORMATS[format].is_audio else "unit"):
        case "input":
            return scaling.compute_projection_gains(model)
        case "peak":
            return scaling.compute_peak_gains(sources)
        case _:
            return np.ones(sources.channel_count)


def record_gains(report: Report, gains: Array) -> None:
    for source, gain in zip(report["sources"], gains.tolist(), strict=True):
        source["gain"] = gain


def write_result(
    report: Report,
    model: Model,
    sources: Signal,
    gains: Array,
    recording: Recording,
    destination: Destination,
    protected_paths: list[Path],
) -> Report:
    """Write a result atomically, and return `report` with the input and output files added.

    Parameters
    ----------
    sources : Signal
        Of shape (source_count, sample_count), at unit variance.
    gains : ndarray of shape (source_count,)
        The requested gains. For audio they are reduced if the sources would clip.
    protected_paths : list of Path
        Files that must not be replaced.
    """
    format = destination.select_format(recording)
    needs_clipping = False
    if FORMATS[format].is_audio:
        # Under a common attenuation, the sources and the residual still sum to a microphone signal.
        preserve_balance = _has_residual(report, model)
        gains, needs_clipping = scaling.limit_gains(gains, sources, preserve_balance=preserve_balance)
    if needs_clipping:
        report["warnings"].append(CLIPPED_OUTPUT_WARNING.to_dict())
    scaled_sources = scaling.scale_sources(sources, gains, clip=needs_clipping)
    record_gains(report, gains)
    _record_input(report, recording)
    if destination.fingerprint:
        report["fingerprint"] = destination.fingerprint

    if destination.is_stdout:
        warnings = writing.write_sources_to_stdout(scaled_sources, recording, format)
        report["warnings"] += [warning.to_dict() for warning in warnings]
        return report | {"outputs": []}

    is_regular = STANDARD_STREAM not in recording.files and all(file.is_file() for file in recording.files)
    regular_files = recording.files if is_regular else []
    report["input"]["from_result"] = make_relative_paths(regular_files, destination.directory)
    with staging.stage_directory(
        destination.directory, overwrite=destination.overwrite, inputs=protected_paths
    ) as staged_directory:
        report["outputs"], warnings = writing.write_sources(
            scaled_sources, recording, staged_directory, format
        )
        report["warnings"] += [warning.to_dict() for warning in warnings]
        if _has_residual(report, model) and (writer := FORMATS[format].mono_writer):
            residual = scaling.scale_residual(model.compute_residual(recording.signal, sources), gains, model)
            residual_path = staged_directory / f"{RESIDUAL_STEM}.{format}"
            load_function(writer)(residual, round(recording.sample_rate or 0), [residual_path])
            report["outputs"].append(residual_path.name)
        if "active_segments" in report["sources"][0]:
            segments = {
                source.get("speaker", source["name"]): source["active_segments"]
                for source in report["sources"]
            }
            file_id = recording.files[0].stem if regular_files else "stdin"
            report["outputs"] += write_speaker_files(segments, file_id, staged_directory)
        if destination.html:
            html = render_html_report(report, sources, recording.signal, destination.directory)
            (staged_directory / HTML_REPORT_FILENAME).write_bytes(html)
            report["outputs"].append(HTML_REPORT_FILENAME)
        storage.save_result(staged_directory, report, model)
    # This concerns the directory and not the result, so it is not saved.
    source_names = {path.name for path in destination.directory.glob("source_[0-9]*")}
    if names := sorted(filter(RESULT_FILENAME_PATTERN.fullmatch, source_names - {*report["outputs"]})):
        message = (
            f"{destination.directory} also has {format_list(names)}, which this run did not write. Move such "
            "files elsewhere, or select the sources by the key outputs in the report."
        )
        report["warnings"].append(WarningRecord("stale_files", message).to_dict())
    return report


def _has_residual(report: Report, model: Model) -> bool:
    """Whether the sources omit part of the input: discarded dimensions, or suppressed noise."""
    is_reduced = len(report["sources"]) < report["input"]["rank"]
    return bool(is_reduced or (model.transform and model.transform.suppresses_noise))


def _record_input(report: Report, recording: Recording) -> None:
    report["input"] |= {
        "files": [str(path) for path in recording.files],
        "samples": recording.signal.sample_count,
        "sample_rate": recording.sample_rate,
        "skipped": [item.to_dict() for item in recording.skipped],
    }
    if recording.alignment:
        report["input"]["alignment"] = recording.alignment


def summarize_report(report: Report, directory: Path) -> dict[str, Any]:
    """Return the record that `--json` prints: the report without its matrices and convergence history."""
    return {
        "files": report["input"]["files"],
        "output": str(directory),
        **{key: report.get(key) for key in SUMMARY_KEYS},
    }
