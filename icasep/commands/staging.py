"""Atomic output: files are written in a hidden staging directory, and then renamed to their final paths."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from icasep.commands import manifest
from icasep.commands.locking import STAGING_PREFIX, acquire_staging_directory
from icasep.commands.manifest import FileState
from icasep.errors import OutputError, translate_output_errors
from icasep.formatting import format_list, format_option
from icasep.io.byte_source import get_file_identity, get_input_identity
from icasep.io.formats import get_sidecar_paths
from icasep.report.storage import MODEL_FILENAME, REPORT_FILENAME

BACKUP_DIRECTORY_PREFIX = "icasep-backup-"
COMPARISON_BLOCK_BYTES = 1 << 20

type Move = tuple[Path, Path]


@contextmanager
def stage_directory(directory: Path, *, overwrite: bool, inputs: Sequence[Path]) -> Iterator[Path]:
    """Yield an empty hidden directory, whose files are moved to `directory` if the block succeeds.

    With `overwrite`, the unchanged files of a previous result are removed. Other files, and `inputs`, are
    preserved.
    """
    target = resolve_path(directory)
    with (
        translate_output_errors(directory),
        acquire_staging_directory(target, _find_staging_parent(target)) as staging_directory,
    ):
        check_output_directory(directory, overwrite, inputs)
        new_directory = staging_directory / "new"
        new_directory.mkdir()
        yield new_directory
        if not target.exists():
            _rename_with_parents(new_directory, target)
            return
        states = _select_superseded_files(directory, new_directory, overwrite, inputs)
        _replace_result(target, states, new_directory, staging_directory / "old")


@contextmanager
def stage_file(
    path: Path, *, overwrite: bool, inputs: Sequence[Path], is_named: bool = True
) -> Iterator[Path]:
    """Yield a hidden path with the same file name, which replaces `path` if the block succeeds.

    Other files that the block writes beside it are sidecars. They replace only unchanged sidecars of a
    previous run, and so does `path` itself unless `is_named` says that the user chose it.
    """
    check_output_file(path, overwrite, inputs, is_named=is_named)
    target = resolve_path(path)
    with (
        translate_output_errors(path),
        acquire_staging_directory(target, _find_staging_parent(target.parent)) as staging_directory,
    ):
        staged_path = staging_directory / "new" / path.name
        staged_path.parent.mkdir()
        yield staged_path
        sidecars = [file for file in staged_path.parent.iterdir() if file != staged_path or not is_named]
        _check_replaceable([path, *(path.with_name(file.name) for file in sidecars)], overwrite, inputs)
        _copy_mode(target, staged_path)
        if sidecars or manifest.get_checksum_path(path).exists():
            _replace_with_sidecars(path, staged_path, sidecars, inputs)
        else:
            _rename_with_parents(staged_path, target)


def check_output_directory(
    directory: Path, overwrite: bool, inputs: Sequence[Path], output_names: Collection[str] = ()
) -> None:
    """Raise, before any computation, the `OutputError` that `stage_directory` would raise after it.

    `output_names` are the files that the new result is expected to have, apart from the report and the model.
    """
    check_directory_access(directory, overwrite, inputs)
    with translate_output_errors(directory):
        # A damaged report lists no files, so they can only be identified by comparison with the new ones.
        if not directory.exists() or manifest.has_damaged_report(directory):
            return
        names = {REPORT_FILENAME, *output_names} | ({MODEL_FILENAME} & manifest.list_result_files(directory))
        states = manifest.classify_result_files(
            directory, [name for name in names if _has_data(directory / name)]
        )
        reject_protected_files({directory / name: state for name, state in states.items()})


def check_directory_access(directory: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    """Raise `OutputError` if `directory` is unwritable, needs `overwrite`, or has `inputs` in its result."""
    with translate_output_errors(directory):
        _find_staging_parent(resolve_path(directory))
        if directory.exists() and (existing_names := _list_existing_names(directory, overwrite)):
            names = manifest.list_result_files(directory)
            names.update(filter(manifest.RESULT_FILENAME_PATTERN.fullmatch, existing_names))
            check_not_inputs([directory / name for name in sorted(names)], inputs)


def check_output_file(path: Path, overwrite: bool, inputs: Sequence[Path], *, is_named: bool = True) -> None:
    """Raise, before any computation, the `OutputError` that `stage_file` would raise after it."""
    with translate_output_errors(path):
        _find_staging_parent(resolve_path(path).parent)
        if get_sidecar_paths(path):
            path.name.encode()  # The header stores the names of its sidecars, in UTF-8.
        _check_replaceable([path], overwrite, inputs)
        check_sidecars(path, get_sidecar_paths(path) if is_named else [path], overwrite, inputs)


def check_sidecars(path: Path, sidecars: Sequence[Path], overwrite: bool, inputs: Sequence[Path]) -> None:
    """Raise `OutputError` if one of `sidecars`, which will be written with `path`, may not be replaced."""
    _check_replaceable(sidecars, overwrite, inputs)
    reject_protected_files(
        {file: manifest.classify_sidecar(path, file) for file in sidecars if _has_data(file)}
    )


def check_stdout(inputs: Sequence[Path]) -> None:
    """Raise `OutputError` if standard output is redirected to one of `inputs`."""
    stdout_identity = get_file_identity(sys.stdout)
    if stdout_identity and stdout_identity in map(get_input_identity, inputs):
        raise OutputError("Standard output is redirected to an input file. Redirect it elsewhere.")


def check_not_inputs(targets: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Raise `OutputError` if one of `targets` is the same file as one of `inputs`, under any name."""
    input_identities = set(map(get_input_identity, inputs)) - {None}
    for target in targets:
        if get_file_identity(target) in input_identities:
            raise OutputError(f"{target} is an input, and is never overwritten. Choose another output path.")


def reject_protected_files(states: Mapping[Path, FileState]) -> None:
    """Raise `OutputError` unless every file of `states`, which are all to be replaced, may be."""
    if paths := sorted(path for path, state in states.items() if not state.is_replaceable):
        others = (
            f" Nor does it replace {format_list([path.name for path in paths[1:]])}." if paths[1:] else ""
        )
        raise OutputError(
            f"{paths[0]} {states[paths[0]].value}, so icasep does not replace it.{others} "
            f"Move {'them' if paths[1:] else 'it'} elsewhere, or choose another output path."
        )


def reject_unmanaged_files(paths: Collection[Path]) -> None:
    """Raise `OutputError` if there are any `paths`: files to be replaced that icasep did not write."""
    reject_protected_files(dict.fromkeys(paths, FileState.UNMANAGED))


def back_up_file(path: Path) -> None:
    """Move `path` to a backup directory beside it."""
    _rename_with_parents(path, _find_backup_directory(path.parent, [path.name]) / path.name)


def resolve_path(path: Path) -> Path:
    """Follow symlinks. A symlink loop, which `Path.resolve` ignores, raises `OutputError`."""
    with translate_output_errors(path), suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
    return path.resolve()


def _find_staging_parent(directory: Path) -> Path:
    """Return `directory` or its nearest existing ancestor, which must be writable.

    It is on the file system of the output, and using it creates no visible directory before the rename.
    """
    parent = next(ancestor for ancestor in (directory, *directory.parents) if ancestor.exists())
    if not parent.is_dir():
        raise OutputError(f"{parent} is a file, not a directory. Choose another output path.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise OutputError(f"{parent} is read-only. Choose another output path.")
    return parent


def _list_existing_names(directory: Path, overwrite: bool) -> set[str]:
    """List `directory` without its staging directories. Unless `overwrite` is set, it must be empty."""
    names = {path.name for path in directory.iterdir() if not path.name.startswith(STAGING_PREFIX)}
    if names and not overwrite:
        raise OutputError(
            f"{directory} is not empty. Choose another output directory, "
            f"or pass {format_option('overwrite')}."
        )
    return names


def _check_replaceable(paths: Sequence[Path], overwrite: bool, inputs: Sequence[Path]) -> None:
    """Raise `OutputError` if one of `paths` is an input, is not a regular file, or needs `overwrite`."""
    existing_files = [path for path in paths if path.exists()]
    check_not_inputs(existing_files, inputs)
    for file in existing_files:
        if not file.is_file():
            raise OutputError(f"{file} exists and is not a regular file. Choose another output path.")
        if not overwrite:
            raise OutputError(
                f"{file} exists. Choose another output name, or pass {format_option('overwrite')}."
            )


def _has_data(path: Path) -> bool:
    """Whether replacing `path` could lose anything. A crash can leave an output empty."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def _is_file_prefix(old_path: Path, new_path: Path) -> bool:
    """Whether the old file's bytes are a prefix of the new file's, so that replacing it loses no data."""
    if not old_path.is_file():
        return False
    with old_path.open("rb") as old_file, new_path.open("rb") as new_file:
        while block := old_file.read(COMPARISON_BLOCK_BYTES):
            if block != new_file.read(len(block)):
                return False
    return True


def _select_removable_files(states: Mapping[Path, FileState], new_directory: Path) -> dict[Path, FileState]:
    """Return the files to remove, or raise if a file of `new_directory` would replace a protected one."""
    removable = {}
    for path, state in states.items():
        new_path = new_directory / path.name
        if state is not FileState.UNCHANGED and new_path.exists() and _is_file_prefix(path, new_path):
            removable[path] = FileState.UNCHANGED
        elif state.is_replaceable or new_path.exists():
            removable[path] = state
    reject_protected_files(removable)
    return removable


def _select_superseded_files(
    directory: Path, new_directory: Path, overwrite: bool, inputs: Sequence[Path]
) -> dict[str, FileState]:
    """Return the files in `directory` that the new result supersedes, or raise if data would be lost."""
    new_names = {path.name for path in new_directory.iterdir()}
    candidate_names = new_names | manifest.list_result_files(directory) | {manifest.HTML_REPORT_FILENAME}
    names = sorted(candidate_names & _list_existing_names(directory, overwrite))
    states = manifest.classify_result_files(directory, names)
    removable = _select_removable_files({directory / name: states[name] for name in names}, new_directory)
    check_not_inputs(list(removable), inputs)
    return {path.name: state for path, state in removable.items()}


def _replace_result(
    target: Path, states: dict[str, FileState], new_directory: Path, old_directory: Path
) -> None:
    """Move the files of `states` out of `target`, and the files of `new_directory` into it."""
    new_names = {path.name for path in new_directory.iterdir()}
    for name in states.keys() & new_names:
        _copy_mode(target / name, new_directory / name)
    # The report is removed first and added last, so that a partly replaced result never appears complete.
    removal_order = sorted(states, key=lambda name: name != REPORT_FILENAME)
    addition_order = sorted(new_names, key=lambda name: name == REPORT_FILENAME)
    removals = _plan_removals({target / name: states[name] for name in removal_order}, target, old_directory)
    _rename_with_rollback(removals + [(new_directory / name, target / name) for name in addition_order])


def _replace_with_sidecars(
    path: Path, staged_path: Path, sidecars: list[Path], inputs: Sequence[Path]
) -> None:
    """Replace `path`, its sidecars and their checksums. Unchanged sidecars that are obsolete are removed."""
    new_directory, checksum_path = staged_path.parent, manifest.get_checksum_path(path)
    names = {file.name for file in sidecars} | manifest.read_sidecar_checksums(path).keys()
    old_sidecars = [file for name in sorted(names) if (file := path.with_name(name)).exists()]
    states = {file: manifest.classify_sidecar(path, file) for file in old_sidecars}
    states = _select_removable_files(states, new_directory)
    check_not_inputs(list(states), inputs)
    # A backup of the sidecars would be unreadable without their header.
    named_state = FileState.UNVERIFIED if FileState.UNVERIFIED in states.values() else FileState.UNCHANGED
    # The checksums are removed first and added last, so that they never describe other files.
    leading_states = {checksum_path: FileState.UNCHANGED, path: named_state}
    states = {file: state for file, state in leading_states.items() if file.exists()} | states
    new_files = [*(file for file in sidecars if file != staged_path), staged_path]
    if sidecars:
        manifest.write_sidecar_checksums(staged_path, sidecars)
        new_files.append(manifest.get_checksum_path(staged_path))
    # Readers look for sidecar files beside the path that they are given, even if that is a symlink.
    additions = [(file, resolve_path(path.with_name(file.name))) for file in new_files]
    for file, destination in additions:
        _copy_mode(destination, file)
    old_files = {resolve_path(file): state for file, state in states.items()}
    _rename_with_rollback(_plan_removals(old_files, path.parent, new_directory.with_name("old")) + additions)


def _plan_removals(states: Mapping[Path, FileState], directory: Path, old_directory: Path) -> list[Move]:
    """Move unchanged files to the temporary `old_directory`, and the others to a backup in `directory`."""
    backup_names = [path.name for path, state in states.items() if state is FileState.UNVERIFIED]
    backup_directory = _find_backup_directory(directory, backup_names)
    return [
        (path, (backup_directory if state is FileState.UNVERIFIED else old_directory) / path.name)
        for path, state in states.items()
    ]


def _find_backup_directory(directory: Path, names: Sequence[str]) -> Path:
    """Return the first numbered backup directory in `directory` that has none of `names`."""
    candidates = (directory / f"{BACKUP_DIRECTORY_PREFIX}{number}" for number in count(1))
    return next(path for path in candidates if not any(os.path.lexists(path / name) for name in names))


def _copy_mode(old_path: Path, new_path: Path) -> None:
    # The old file may not exist, and some file systems have no permission bits.
    with suppress(OSError):
        shutil.copymode(old_path, new_path)


@contextmanager
def _create_parents(destinations: Sequence[Path]) -> Iterator[None]:
    """Create any missing parents of `destinations`. After a failure, remove them again."""
    directories = {destination.parent for destination in destinations}
    missing = {
        path for directory in directories for path in (directory, *directory.parents) if not path.exists()
    }
    try:
        for directory in directories:
            directory.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for directory in sorted(missing, reverse=True):
            with suppress(OSError):
                directory.rmdir()
        raise


def _rename_with_parents(source: Path, destination: Path) -> None:
    with _create_parents([destination]):
        source.replace(destination)


def _rename_with_rollback(moves: Sequence[Move]) -> None:
    """Rename each (source, destination) pair in order. After an error or Ctrl-C, undo them all."""
    started_moves = []
    with _create_parents([destination for _, destination in moves]):
        try:
            for source, destination in moves:
                started_moves.append((source, destination))
                source.replace(destination)
        except BaseException:
            for source, destination in reversed(started_moves):
                if not os.path.lexists(source):
                    destination.replace(source)
            raise
