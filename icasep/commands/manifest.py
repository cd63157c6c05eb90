"""The output manifest: which files icasep wrote, and whether they are unchanged and may be replaced."""

import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from icasep.commands.locking import STAGING_PREFIX
from icasep.report import checksums
from icasep.report.storage import OUTPUT_CHECKSUMS_KEY, REPORT_FILENAME

HTML_REPORT_FILENAME = "report.html"
RESIDUAL_STEM = "rest"
SPEAKER_FILENAMES = ("speakers.rttm", "speakers.txt")
RESULT_FILENAME_PATTERN = re.compile(
    r"report\.json|(source_\d+|rest)\.(wav|flac)|sources\.(csv|npy|edf|bdf)|sources_raw\.fif"
    r"|speakers\.(rttm|txt)"
)
# These signatures identify icasep's reports within the first HEADER_BYTES of a file.
HTML_REPORT_SIGNATURE = b'<meta name="generator" content="icasep'
JSON_REPORT_SIGNATURE = re.compile(rb'\{\s*"\w*format_version": \d+,\s*"icasep_version"')
HEADER_BYTES = 512


class FileState(Enum):
    """What is known of an existing file. The value completes a sentence about the file."""

    UNCHANGED = "is as icasep wrote it"
    UNVERIFIED = "has no checksum"
    """Nothing suggests an edit, but nothing excludes one, so the file is backed up instead of deleted."""
    MODIFIED = "has been modified since icasep wrote it"
    RELOCATED = "belongs to a result that was written for another directory, or whose input is missing"
    UNMANAGED = "is not part of a result of icasep"

    @property
    def is_replaceable(self) -> bool:
        return self in (FileState.UNCHANGED, FileState.UNVERIFIED)


def read_existing_report(directory: Path) -> dict[str, Any] | None:
    """Return icasep's report in `directory`, or None. Only its list of outputs is validated."""
    match _read_json(directory / REPORT_FILENAME):
        case {"icasep_version": _, "outputs": list(names)} as report:
            if all(isinstance(name, str) for name in names):
                return dict(report)
    return None


def has_damaged_report(directory: Path) -> bool:
    """Whether report.json is empty or truncated, so that it no longer lists the result's files."""
    header = _read_header(path := directory / REPORT_FILENAME)
    is_empty_or_signed = header == b"" or bool(JSON_REPORT_SIGNATURE.match(header or b""))
    return is_empty_or_signed and not (
        path.read_bytes().rstrip().endswith(b"\n}") or read_existing_report(directory)
    )


def list_result_files(directory: Path) -> set[str]:
    """Return the names of the files in `directory` that a previous result lists, modified or not."""
    return {name for _, _, names in _find_reports(directory) for name in names}


def classify_result_files(directory: Path, names: Collection[str]) -> dict[str, FileState]:
    """Return the state of each of `names`, which exist in the output directory `directory`."""
    states = dict.fromkeys(names, FileState.UNMANAGED)
    for report_directory, report, listed_names in _find_reports(directory):
        selected_names = listed_names & states.keys()
        if _is_written_for(report, directory):
            states |= _verify_listed_files(report, report_directory, directory, selected_names)
        else:
            states |= dict.fromkeys(selected_names, FileState.RELOCATED)
    if HTML_REPORT_FILENAME in states:
        states[HTML_REPORT_FILENAME] = _classify_page(directory, states[HTML_REPORT_FILENAME])
    return states


def is_result_intact(directory: Path, report: dict[str, Any]) -> bool:
    """Whether every file of `report` is in `directory` and matches its checksum."""
    states = _verify_listed_files(report, directory, directory, {REPORT_FILENAME, *report["outputs"]})
    if HTML_REPORT_FILENAME in states:
        states[HTML_REPORT_FILENAME] = _classify_page(directory, states[HTML_REPORT_FILENAME])
    return all(state is FileState.UNCHANGED for state in states.values())


def make_relative_paths(files: Sequence[Path], directory: Path) -> list[str]:
    """Express `files` relative to `directory`, for a report's `input.from_result`.

    Such paths are valid from any working directory, and after the input and the result are moved together.
    """
    base = directory.resolve()
    paths = [file.parent.resolve() / file.name for file in files]
    return [os.path.relpath(path, base) if path.drive == base.drive else str(path) for path in paths]


def get_checksum_path(path: Path) -> Path:
    """Return the hidden file that holds the checksums of the files that were written with `path`."""
    return path.with_name(f".{path.name}.icasep")


def write_sidecar_checksums(path: Path, sidecars: Sequence[Path]) -> None:
    """Record the checksums of `sidecars`, which are beside `path`."""
    record = {sidecar.name: checksums.compute_file_checksum(sidecar) for sidecar in sorted(sidecars)}
    get_checksum_path(path).write_text(json.dumps(record, indent=2) + "\n", "utf-8")


def read_sidecar_checksums(path: Path) -> dict[str, object]:
    """Return the recorded checksum of each file that was written with `path` and still exists, by name."""
    record = _read_json(get_checksum_path(path))
    if not isinstance(record, dict):
        return {}
    return {
        name: record[name] for name in record if name == Path(name).name and (path.parent / name).is_file()
    }


def classify_sidecar(path: Path, sidecar: Path) -> FileState:
    """Return the state of the existing file `sidecar`, which is written together with `path`."""
    if checksum := read_sidecar_checksums(path).get(sidecar.name):
        return _verify_file(sidecar, checksum)
    if get_checksum_path(path).exists() or not path.exists():
        return FileState.UNMANAGED
    return _compare_timestamps(sidecar, path)


def _find_reports(directory: Path) -> Iterator[tuple[Path, dict[str, Any], set[str]]]:
    """Yield each report's directory, its content, and the files in `directory` that it lists."""
    existing_names = {path.name for path in directory.iterdir() if not path.is_dir()}
    # A killed process may have left a report in the staging directory. Files that it lists but that are
    # absent there are in `directory`.
    for staged_directory in directory.glob(f"{STAGING_PREFIX}*/*/*"):
        if report := read_existing_report(staged_directory):
            names = existing_names.intersection(report["outputs"])
            yield staged_directory, report, {name for name in names if not (staged_directory / name).exists()}
    if report := read_existing_report(directory):
        yield directory, report, existing_names & {REPORT_FILENAME, *report["outputs"]}


def _is_written_for(report: dict[str, Any], directory: Path) -> bool:
    """Whether the report's paths to its input are valid from `directory`.

    The report does not name its directory, because two runs of one command must give the same bytes.
    """
    input_record = report.get("input")
    files, relative_paths = (_get_paths(input_record, key) for key in ("files", "from_result"))
    inputs = [directory.resolve() / path for path in relative_paths]
    if report.get("command") == "debleed":
        # Tracks have the names of their originals, and are the only copies if they were moved over those.
        return all(
            os.path.isfile(file) and file.resolve() != (directory / file.name).resolve()  # noqa: PTH113
            for file in inputs or files
        )
    # The second condition holds if the input was temporary, and the working directory is the same.
    return all(map(os.path.isfile, inputs)) or relative_paths == [
        *map(Path, make_relative_paths(files, directory))
    ]


def _get_paths(record: object, key: str) -> list[Path]:
    values = record.get(key) if isinstance(record, dict) else None
    return [Path(str(value).replace("\0", "")) for value in values] if isinstance(values, list) else []


def _verify_listed_files(
    report: dict[str, Any], report_directory: Path, directory: Path, names: set[str]
) -> dict[str, FileState]:
    """Compare the files `names` in `directory` with `report`, which was read from `report_directory`."""
    report_path = report_directory / REPORT_FILENAME
    content = report_path.read_bytes()
    if isinstance(recorded := report.get(OUTPUT_CHECKSUMS_KEY), dict):
        states = {name: _verify_file(directory / name, recorded.get(name)) for name in names}
        if REPORT_FILENAME in names and checksums.REPORT_TRAILER.is_valid_in(content):
            states[REPORT_FILENAME] = FileState.UNCHANGED
        return states
    # In 0.2.0, only a batch wrote a checksum, which covers the report and all of its outputs.
    outputs = [directory / name for name in report["outputs"]]
    has_checksum = "checksum" in report and all(map(Path.is_file, outputs))
    if has_checksum and checksums.REPORT_TRAILER.is_valid_in(content, outputs):
        return dict.fromkeys(names, FileState.UNCHANGED)
    return {name: _compare_timestamps(directory / name, report_path) for name in names}


def _verify_file(path: Path, checksum: object) -> FileState:
    return FileState.UNCHANGED if checksums.has_checksum(path, checksum) else FileState.MODIFIED


def _compare_timestamps(path: Path, last_written_path: Path) -> FileState:
    """Classify a file that has no checksum. It was modified if it is newer than the last file of its run."""
    with suppress(OSError):
        last_status = last_written_path.stat()
        if path.stat().st_mtime_ns <= max(last_status.st_mtime_ns, last_status.st_ctime_ns):
            return FileState.UNVERIFIED
    return FileState.MODIFIED


def _classify_page(directory: Path, listed_state: FileState) -> FileState:
    """`icasep view` does not change the report, so its page carries its own checksum."""
    path = directory / HTML_REPORT_FILENAME
    if listed_state is FileState.UNCHANGED:
        return listed_state
    if HTML_REPORT_SIGNATURE not in (_read_header(path) or b""):
        return FileState.UNMANAGED
    content = path.read_bytes()
    if checksums.HTML_TRAILER.is_valid_in(content):
        return FileState.UNCHANGED
    is_recorded = OUTPUT_CHECKSUMS_KEY in (read_existing_report(directory) or {})
    return (
        FileState.MODIFIED
        if is_recorded or checksums.HTML_TRAILER.prefix in content
        else FileState.UNVERIFIED
    )


def _read_json(path: Path) -> Any:
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file():
            return json.loads(path.read_bytes())
    return None


def _read_header(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(HEADER_BYTES)
    return None
