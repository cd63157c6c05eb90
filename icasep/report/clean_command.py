"""The `icasep clean` command line on the HTML page. It runs in any directory, and only with its own model."""

import hashlib
import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from icasep.errors import InputError
from icasep.report import storage

INPUT_PLACEHOLDER = "INPUT"
OUTPUT_PLACEHOLDER = "OUTPUT"


class CleanCommand(NamedTuple):
    """A command line. The page inserts the selected source numbers between `prefix` and `suffix`."""

    prefix: str
    suffix: str
    hint: str
    """What the user must change first; empty if nothing."""


def compute_model_id(report: dict[str, Any]) -> str:
    """Hash the mixing matrix, which determines the numbering of the sources."""
    return hashlib.sha256(np.array(report["mixing"], "<f8").tobytes()).hexdigest()[:8]


def check_model_id(result_path: Path, expected_id: str) -> None:
    """Raise `InputError` if the result has been replaced by another fit."""
    report, _ = storage.load_result(result_path)
    if compute_model_id(report) != expected_id:
        raise InputError(
            f"{result_path} no longer contains model {expected_id}, so its sources may have other numbers. "
            "Select them again on its current page, which `icasep view` writes."
        )


def find_input_files(report: dict[str, Any], result_directory: Path) -> list[Path]:
    """Find the recording's files. Return an empty list if it was piped or cannot be found."""
    metadata = report["input"]
    relative_to_result = [result_directory.resolve() / name for name in metadata.get("from_result", ())]
    for paths in (relative_to_result, metadata["files"]):
        if paths and all(map(os.path.isfile, paths)):
            return [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    return []


def build_clean_command(
    report: dict[str, Any], result_directory: Path, suggest_filename: Callable[[Path], str]
) -> CleanCommand:
    """Build the command for a result. `suggest_filename` maps the input's path to the output's name."""
    metadata = report["input"]
    input_paths = find_input_files(report, result_directory)
    first_path = Path(next(iter(input_paths or metadata["files"]), "-"))
    output_name = suggest_filename(first_path) if first_path.suffix or input_paths else OUTPUT_PLACEHOLDER
    if output_name.startswith("-"):
        output_name = f"./{output_name}"

    arguments = [_format_path(path) for path in input_paths] or [INPUT_PLACEHOLDER]
    for name, value in metadata.get("read_with", {}).items():
        arguments.append(_quote_argument(f"--{name}"))
        if value is not True:
            arguments.append(_quote_argument(str(value)))
    arguments += ["--model", _format_path(result_directory.resolve()), "--model-id", compute_model_id(report)]

    if report["model"].startswith("dry_"):
        hint = "This needs a result fitted without --dereverb, which may number its sources differently."
    elif input_paths:
        hint = ""
    elif output_name == OUTPUT_PLACEHOLDER:
        hint = "Replace INPUT with the recording's path, and OUTPUT with the file to write."
    else:
        hint = "Replace INPUT with the recording's path."
    return CleanCommand(
        f"icasep clean {' '.join(arguments)} --remove ", f" -o {_quote_argument(output_name)}", hint
    )


def _format_path(path: Path) -> str:
    """Quote `path`. The home directory becomes `~`, so that a shared page does not reveal the user name."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111
    if os.name == "posix" and home.name and home in path.parents:
        return f"~/{_quote_argument(str(path.relative_to(home)))}"
    return _quote_argument(str(path))


def _quote_argument(argument: str) -> str:
    return shlex.quote(argument) if os.name == "posix" else subprocess.list2cmdline([argument])
