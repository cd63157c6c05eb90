"""Reading of reference sources, separated sources and mixing matrices, for `mix`, `score` and `view`."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from icasep.commands.batch.discovery import is_recording
from icasep.commands.manifest import RESULT_FILENAME_PATTERN
from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal, StackedSignal
from icasep.errors import InputError
from icasep.io import reading
from icasep.io.recording import Recording
from icasep.report import storage
from icasep.report.document import Report


class SourceSet(NamedTuple):
    """The channels of several files, each of which is one source."""

    signal: Signal
    """Of shape (source_count, sample_count)."""
    names: list[str]
    sample_rate: float | None
    files: list[Path]
    is_truncated: bool
    """Whether the files differ in length."""


def read_sources(paths: list[Path]) -> SourceSet:
    """Read every channel of these files and directories, truncated to the shortest file."""
    files = [*_list_recordings(path) for path in paths]
    recordings = [read_source_file(file) for file in files]
    file_by_rate: dict[float, Path] = {}
    names: list[str] = []
    for recording, file in zip(recordings, files, strict=True):
        if recording.sample_rate is not None:
            file_by_rate[recording.sample_rate] = file
        names += recording.channel_names if len(recording.channel_names) > 1 else [file.stem]
    if len(file_by_rate) > 1:
        conflict = " but ".join(f"{file} has {rate:g} Hz" for rate, file in file_by_rate.items())
        raise InputError(f"{conflict}. Resample them to one rate.")
    signals = [recording.signal for recording in recordings]
    is_truncated = len({signal.sample_count for signal in signals}) > 1
    return SourceSet(StackedSignal(signals), names, next(iter(file_by_rate), None), files, is_truncated)


def read_source_file(file: Path) -> Recording:
    """Read a file, including any `source_NN` column that the reader would skip as a marker or counter."""
    recording = reading.read_recording([file], holds_sources=True)
    skipped_sources = [item.name for item in recording.skipped if re.fullmatch(r"source_\d+", item.name)]
    if not skipped_sources:
        return recording
    names = sorted([*recording.channel_names, *skipped_sources], key=lambda name: (len(name), name))
    return reading.read_recording([file], model_names=names)


def list_source_files(report: Report, directory: Path) -> list[Path]:
    """List a result's source files. A report is untrusted, so only icasep's own file names are accepted."""
    names = filter(RESULT_FILENAME_PATTERN.fullmatch, report["outputs"])
    return [directory / name for name in names if name.startswith("source")]


def _list_recordings(path: Path) -> list[Path]:
    """Expand a result directory to its sources, and any other directory to its recordings."""
    if not path.is_dir():
        return [path]
    if storage.resolve_report_path(path).exists():
        report, _ = storage.load_result(path)
        files = list_source_files(report, path)
    else:
        files = sorted(filter(is_recording, path.iterdir()))
    if not files:
        raise InputError(f"{path} contains no recordings.")
    return files


def read_mixing_matrix(path: Path) -> Array:
    """Read a matrix of shape (channel_count, source_count) from a table, or from the JSON file of `mix`."""
    if path.suffix.lower() != ".json":
        table = reading.read_recording([path], channels="1-").signal
        mixing = table.read(0, table.sample_count).T
    else:
        try:
            mixing = np.array(json.loads(path.read_bytes())["mixing"], float)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except LookupError, TypeError, ValueError:
            mixing = np.array(np.nan)  # Rejected below.
    if mixing.ndim != 2 or not np.isfinite(mixing).all():
        raise InputError(f"{path} does not contain a mixing matrix, with one row of numbers per channel.")
    return mixing
