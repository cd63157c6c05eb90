"""Discovery of a batch's recordings, and the output directory of each."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import NoReturn
from unicodedata import normalize

from icasep.commands import manifest, staging
from icasep.commands.batch.summary import SUMMARY_FILENAME, is_summary_file
from icasep.errors import InputError, OutputError
from icasep.io.formats import FORMAT_BY_SUFFIX, get_mne_format
lazy from icasep.io.mne.reading import list_recording_files as list_mne_files
lazy from icasep.io.mne.reading import open_mne_file

JOINT_MODEL_DIRECTORY = "joint-model"
# MNE's names for FIF files that contain no recording, and BIDS's names for splits after the first.
NON_RECORDING_FIF_PATTERN = re.compile(
    r"[-_](annot|ave|bem|cov|eve|fiducials|fwd|head|ica|inv|morph|proj|sol|src|trans)\.fif|_split-(?!0*1_)\d+_"
)


def map_output_directories(
    paths: Sequence[Path], include_patterns: Sequence[str], output_root: Path, joint: bool = False
) -> dict[Path, Path]:
    """Map each recording to a directory in `output_root`, mirroring the tree below the paths' common parent.

    Directories in `paths` are searched recursively, for names that match one of `include_patterns` or, if
    there are none, for known formats. `joint` reserves the name of the joint model's directory.
    """
    recordings = _find_recordings(paths, include_patterns, output_root)
    if not recordings:
        raise InputError(
            f"There are no recordings in {', '.join(map(str, paths))}, apart from any results of icasep. "
            f"Searched for: {', '.join(include_patterns or sorted(FORMAT_BY_SUFFIX))}."
        )
    input_root = os.path.commonpath(
        [_make_absolute(path if path.is_dir() else path.parent) for path in paths]
    )
    subdirectories = {
        file: absolute_path.relative_to(input_root).with_suffix("")
        for absolute_path, file in recordings.items()
    }
    _check_no_collisions(subdirectories, output_root, joint)
    return {file: output_root / subdirectory for file, subdirectory in subdirectories.items()}


def is_recording(path: Path) -> bool:
    """Whether `path` is a visible file of a known format, and not a later split of a FIF recording."""
    if path.name.startswith("."):
        return False
    if get_mne_format(path) != "fif":
        return path.suffix.lower() in FORMAT_BY_SUFFIX
    first_split = path.with_name(re.sub(r"-\d+(?=\.fif)", "", path.name))
    is_later_split = first_split != path and _make_absolute(path) in list_recording_files(first_split)
    return not (is_later_split or NON_RECORDING_FIF_PATTERN.search(path.name))


def list_recording_files(file: Path) -> list[Path]:
    """List all the files in which the recording `file` is stored."""
    if get_mne_format(file):
        with suppress(InputError, OSError), open_mne_file(_make_absolute(file)) as instance:
            return list_mne_files(instance, _make_absolute(file))
    return [file] if file.is_file() else []


def _find_recordings(
    paths: Sequence[Path], include_patterns: Sequence[str], output_root: Path
) -> dict[Path, Path]:
    """Map each recording's absolute path to its first spelling. Outputs of icasep are excluded."""

    @cache
    def is_result_directory(directory: Path) -> bool:
        return manifest.read_existing_report(directory) is not None

    recordings: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"Cannot read {path}: there is no such file or directory. Check the path.")
        for file in _search_directory(path, include_patterns, output_root) if path.is_dir() else [path]:
            has_result_name = manifest.RESULT_FILENAME_PATTERN.fullmatch(file.name)
            is_result = has_result_name and is_result_directory(file.parent)
            if not (is_result or is_summary_file(file)):
                recordings.setdefault(_make_absolute(file), file)
    return recordings


def _search_directory(root: Path, include_patterns: Sequence[str], output_root: Path) -> Iterator[Path]:
    """Walk `root` and follow symlinks, skipping `output_root` and hidden or visited directories."""
    visited = {staging.resolve_path(output_root), root.resolve()}
    for directory, subdirectory_names, filenames in os.walk(
        root, onerror=_raise_walk_error, followlinks=True
    ):
        unvisited_names = []
        for name in sorted(subdirectory_names):
            if not name.startswith(".") and (resolved := Path(directory, name).resolve()) not in visited:
                visited.add(resolved)
                unvisited_names.append(name)
        subdirectory_names[:] = unvisited_names
        for name in sorted(filenames):
            if _is_included(file := Path(directory, name), include_patterns):
                yield file


def _raise_walk_error(error: OSError) -> NoReturn:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")


def _is_included(file: Path, include_patterns: Sequence[str]) -> bool:
    if not include_patterns:
        return is_recording(file)
    return not file.name.startswith(".") and any(fnmatch(file.name, pattern) for pattern in include_patterns)


def _check_no_collisions(subdirectories: dict[Path, Path], output_root: Path, joint: bool) -> None:
    """Raise `OutputError` if one output path equals or contains another."""
    owners: dict[str, Path | str] = {SUMMARY_FILENAME: "the summary"}
    if joint:
        owners[JOINT_MODEL_DIRECTORY] = "the joint model"
    for file, subdirectory in sorted(subdirectories.items(), key=lambda item: len(item[1].parts)):
        for ancestor in (subdirectory, *subdirectory.parents):
            if owner := owners.get(_normalize_path(ancestor)):
                raise OutputError(
                    f"{owner} and {file} would both be written to {output_root / ancestor}. "
                    "Rename one, or select one with --include."
                )
        owners[_normalize_path(subdirectory)] = file


def _normalize_path(path: Path) -> str:
    """Return a key that ignores case and Unicode normalisation, as many file systems do."""
    return normalize("NFC", str(path)).casefold()


def _make_absolute(path: Path) -> Path:
    """Do not resolve symlinks, so that a result is named after the path that the user sees."""
    return Path(os.path.abspath(path))  # noqa: PTH100
