"""Saving and loading of `report.json` and `model.npz`. Results of every earlier release can be loaded."""

import json
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn
lazy from zipfile import BadZipFile

import numpy as np
lazy from jsonschema import Draft202012Validator
lazy from jsonschema.exceptions import best_match

from icasep.errors import InputError
from icasep.ica.model import Model
from icasep.registry import TRANSFORM_CLASSES
from icasep.report.checksums import REPORT_TRAILER, compute_file_checksum

FORMAT_VERSION = 2
REPORT_FILENAME = "report.json"
MODEL_FILENAME = "model.npz"
SCHEMA_PATH = Path(__file__).with_name("report.schema.json")
MAX_REPORT_BYTES = 1 << 29
MAX_INTEGER_DIGITS = 100
OUTPUT_CHECKSUMS_KEY = "output_checksums"

_VERSION_1_KINDS = ("linear", "filters", "room", "crowd", "sparse", "pnl")
_MATRIX_KEYS = ("eigenvectors", "whitened_unmixing", "unmixing", "mixing")
_REPORT_SUFFIX = b"\n}\n"


def select_format_version(model: Model) -> int:
    """Select the lowest version that can store `model`, so that older releases load as much as possible."""
    return 1 if model.kind in _VERSION_1_KINDS else FORMAT_VERSION


def resolve_report_path(path: Path) -> Path:
    """Return the report's path, given either that or the result directory."""
    return path / REPORT_FILENAME if path.is_dir() else path


def save_result(directory: Path, report: dict[str, Any], model: Model | None = None) -> None:
    """Write the report, with the checksums of itself and of its `outputs` in `directory`.

    For a model with a transform, `model.npz` is written too, and added to `outputs`.
    """
    if model and model.transform is not None:
        transform: Any = model.transform
        arrays = {field.metadata["key"]: getattr(transform, field.name) for field in fields(transform)}
        np.savez(directory / MODEL_FILENAME, unmixing=model.unmixing, **arrays)
        report["outputs"] = [*report["outputs"], MODEL_FILENAME]
    report.pop("checksum", None)
    report.pop(OUTPUT_CHECKSUMS_KEY, None)
    paths = [directory / name for name in report["outputs"]]
    output_checksums = {path.name: compute_file_checksum(path) for path in paths if path.exists()}
    content = _format_report(report | {OUTPUT_CHECKSUMS_KEY: output_checksums}).encode()
    (directory / REPORT_FILENAME).write_bytes(REPORT_TRAILER.append_to(content.removesuffix(_REPORT_SUFFIX)))


def load_result(path: Path) -> tuple[dict[str, Any], Model]:
    """Load and validate a report and its model, given the report's path or the result directory.

    Raises
    ------
    InputError
        If a file is unreadable, malformed, or from a newer format version.
    """
    path = resolve_report_path(path)
    try:
        if path.stat().st_size > MAX_REPORT_BYTES:
            raise ValueError("it is far larger than any report")
        report = json.loads(path.read_bytes(), parse_constant=_reject_nonfinite, parse_int=_parse_integer)
        _check_compatibility(report, path)
        _validate_schema(report)
        return report, _load_model(report, path.with_name(MODEL_FILENAME))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        if path.suffix.lower() != ".json":
            raise InputError(
                f"{path} is not a report. Give a directory that `icasep separate` wrote, "
                "or the report.json in it."
            ) from None
        raise InputError(
            f"{path} is damaged, or is not a report of icasep: {error}. Run `icasep separate` again."
        ) from None


def _format_report(report: dict[str, Any]) -> str:
    """Format as JSON with one line for each key, matrix row, source and iteration."""

    def format_inline(value: Any) -> str:
        return json.dumps(value, allow_nan=False)

    def format_value(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], list | dict):
            return "[\n    " + ",\n    ".join(map(format_inline, value)) + "\n  ]"
        return format_inline(value)

    entries = (f"  {format_inline(key)}: {format_value(value)}" for key, value in report.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _reject_nonfinite(constant: str) -> NoReturn:
    raise ValueError(f"it contains {constant}")


def _parse_integer(digits: str) -> int:
    if len(digits) > MAX_INTEGER_DIGITS:
        raise ValueError("it contains a number that is too large")
    return int(digits)


def _check_compatibility(report: Any, path: Path) -> None:
    match report:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this icasep reads up to {FORMAT_VERSION}. "
                "Upgrade icasep."
            )
        case {"command": "debleed"}:
            raise InputError(
                f"{path} is from `icasep debleed`, which saves no model. For its page, run it with --html."
            )


def _validate_schema(report: Any) -> None:
    if isinstance(report, dict):
        # The validator is too slow for whole matrices. `_load_model` validates those that are used.
        report = {
            key: value[:2] if key in _MATRIX_KEYS and isinstance(value, list) else value
            for key, value in report.items()
        }
    validator = Draft202012Validator(json.loads(SCHEMA_PATH.read_bytes()))
    if error := best_match(validator.iter_errors(report)):
        raise ValueError(f"at {error.json_path}, {error.message[:120]}")


def _load_model(report: dict[str, Any], model_path: Path) -> Model:
    channel_count, source_count = len(report["input"]["channels"]), len(report["sources"])
    mean = _parse_array(report["mean"], "mean", (channel_count,))
    mixing = _parse_array(report["mixing"], "mixing", (channel_count, source_count))
    _parse_array([source["gain"] for source in report["sources"]], "gain", (source_count,))
    if report["model"] == "linear":
        unmixing = _parse_array(report["unmixing"], "unmixing", (source_count, channel_count))
        if not unmixing.any(1).all():
            raise ValueError("a row of unmixing is zero")
        return Model(mean, unmixing, mixing)

    try:
        with model_path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it contains NaN")
        unmixing = arrays.pop("unmixing")
        transform_class = resolve_name(TRANSFORM_CLASSES[report["model"]])
        field_names = {field.metadata["key"]: field.name for field in fields(transform_class)}
        transform = transform_class(**{field_names[key]: array for key, array in arrays.items()})
        output_count = transform.count_outputs(channel_count)
        unmixing = _parse_array(unmixing, "unmixing", (source_count, output_count))
        return Model(mean, unmixing, mixing, transform)
    except (BadZipFile, EOFError, LookupError, NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(f"{MODEL_FILENAME} does not contain its model ({error})") from None


def _parse_array(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    array = np.array(values, float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} is not {' x '.join(map(str, shape))} finite numbers")
    return array
