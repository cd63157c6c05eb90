"""Converts arrays, data frames, dicts of columns and MNE objects to a mixture.

Containers are recognised by their attributes, so that pandas, Polars and Arrow are never imported.
"""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError, WarningRecord
from icasep.io.channel_labels import make_unique_names, parse_channel_label
from icasep.io.channel_roles import ChannelRole
from icasep.io.recording import SkippedItem
from icasep.io.selection import ChannelSelection
lazy from icasep.io.mne.instances import convert_mne_instance
lazy from icasep.io.table.frames import FrameAnalysis, analyze_columns

NOT_REAL_MESSAGE = "The input must be an array of real numbers"

type NamedColumns = list[tuple[Any, Any]]


class InputTypeError(InputError, TypeError):
    """An element is neither a number nor text. scikit-learn's estimator checks require a TypeError."""


def convert_to_mixture(
    container: Any, *, keep_all_columns: bool = False
) -> tuple[Mixture, list[SkippedItem], list[WarningRecord]]:
    """Wrap an in-memory container as a mixture, without copying it if it is one array of floats.

    Parameters
    ----------
    container : array-like of shape (sample_count, channel_count), mapping of columns, or MNE object
    keep_all_columns : bool
        Whether every named column is a channel. Otherwise columns that are not signals are skipped, and a
        time column or index gives the sample rate.

    Returns
    -------
    mixture : Mixture
    skipped : list of SkippedItem
    warnings : list of WarningRecord
    """
    if is_mne_object(container):
        recording = convert_mne_instance(container, ChannelSelection())
        return recording, recording.skipped, recording.warnings
    if isinstance(container, str | PathLike):
        raise InputError(
            "The input must be an array, not a path. Read the file first, or use the icasep command."
        )
    if hasattr(container, "toarray") and not hasattr(container, "columns"):
        raise InputError("A sparse matrix is not supported. Convert it with toarray().")
    try:
        if (columns := get_named_columns(container)) is not None:
            return _convert_frame(container, columns, keep_all_columns)
        values = _to_float_array(_to_array(container))
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        error_class = InputTypeError if keep_all_columns and isinstance(error, TypeError) else InputError
        raise error_class(f"{NOT_REAL_MESSAGE}: {error}") from error
    if values.ndim != 2:
        raise InputError(f"Reshape your data to samples x channels; its shape is {values.shape}.")
    names = [f"channel_{number}" for number in range(1, values.shape[1] + 1)]
    return Mixture(InMemorySignal(values.T), make_channels(names)), [], []


def is_mne_object(container: Any) -> bool:
    return any(base.__module__.startswith("mne.") for base in type(container).__mro__)


def get_named_columns(container: Any) -> NamedColumns | None:
    """Return the (label, column) pairs of a mapping, frame or structured array; None for a plain array."""
    if isinstance(container, Mapping) or (hasattr(container, "columns") and hasattr(container, "items")):
        return list(container.items())
    labels = (
        getattr(_get_dtype(container), "names", None)
        or getattr(container, "column_names", None)
        or getattr(container, "columns", None)
    )
    return None if labels is None else [(label, container[label]) for label in labels]


def _convert_frame(
    frame: Any, columns: NamedColumns, keep_all_columns: bool
) -> tuple[Mixture, list[SkippedItem], list[WarningRecord]]:
    labels = [str(label) for label, _ in columns]
    arrays = [_to_array(column) for _, column in columns]
    dtypes = [_get_dtype(column) for _, column in columns]
    names = make_unique_names(labels)
    _validate_columns(names, arrays, allow_times=not keep_all_columns)
    roles: dict[int, ChannelRole] = {}
    sample_rate, warnings = None, list[WarningRecord]()
    if not keep_all_columns:
        arrays, roles, (sample_rate, warnings) = _analyze_frame(frame, labels, arrays, dtypes)
    signal_columns = [column for column in range(len(arrays)) if column not in roles]
    skipped = [SkippedItem(names[column], role.value) for column, role in sorted(roles.items())]
    if not signal_columns:
        contents = ", ".join(f"{name} ({reason})" for name, reason in skipped)
        raise InputError(f"The input holds no signal, only {contents}.")
    # A pandas frame with a single float dtype is already one array, and needs no copy.
    if not skipped and hasattr(frame, "iloc") and set(dtypes) in ({np.dtype("f4")}, {np.dtype("f8")}):
        values = np.asarray(frame).T
    else:
        values = np.stack([_to_float_array(arrays[column]) for column in signal_columns])
    channels = [parse_channel_label(names[column]) for column in signal_columns]
    return Mixture(InMemorySignal(values), channels, sample_rate), skipped, warnings


def _validate_columns(names: list[str], arrays: list[Array], *, allow_times: bool) -> None:
    if not arrays:
        raise InputError("The input has no columns. Give one for each channel.")
    for name, array in zip(names, arrays, strict=True):
        if array.ndim != 1 or array.shape != arrays[0].shape:
            raise InputError(
                f"Column {name!r} has shape {array.shape}. Give columns that are 1-D and equally long."
            )
        if not allow_times and array.dtype.kind in "mM":
            raise InputError(
                f"{NOT_REAL_MESSAGE}: column {name!r} holds times. Drop it, or make it the index."
            )


def _analyze_frame(frame: Any, labels: list[str], arrays: list[Array], dtypes: list[Any]) -> FrameAnalysis:
    """Classify the columns, using what NumPy arrays lose: the index, time zones and categorical dtypes."""
    index = getattr(frame, "index", None)
    index_name = getattr(index, "name", None)
    may_be_time_index = isinstance(index_name, str) or _has_time_dtype(index)
    named_index = (str(index_name), _to_array(index)) if may_be_time_index else None
    has_time_zone = any(getattr(dtype, "tz", None) for dtype in [*dtypes, _get_dtype(index)])
    analysis = analyze_columns(labels, arrays, named_index, is_local_time=not has_time_zone)
    for column, dtype in enumerate(dtypes):
        if str(dtype) == "category":
            analysis.roles.setdefault(column, ChannelRole.MARKER)
    return analysis


def _get_dtype(container: Any) -> Any:
    return getattr(container, "dtype", None)


def _has_time_dtype(container: Any) -> bool:
    dtype = _get_dtype(container)
    return getattr(dtype, "kind", None) in ("m", "M") or str(dtype).startswith("period")


def _to_array(container: Any) -> Array:
    """Convert to NumPy, with NaN or NaT for missing values, and NumPy's time dtypes in place of pandas'."""
    is_pandas = hasattr(container, "isna")
    if is_pandas and _has_time_dtype(container):
        times = (
            container.array.to_timestamp() if str(container.dtype).startswith("period") else container.array
        )
        has_numpy_dtype = isinstance(container.dtype, np.dtype)
        return np.asarray(times if has_numpy_dtype else times.to_numpy(f"{times.dtype.kind}8[ns]"))
    values = np.asarray(container)
    if isinstance(container, np.ndarray) and hasattr(container, "mask") and container.mask.any():
        missing_value = values.dtype.type("NaT") if _has_time_dtype(container) else np.nan
        return np.where(container.mask, missing_value, values)
    return np.where(container.isna(), np.nan, values) if is_pandas and values.dtype == object else values


def _to_float_array(values: Array) -> Array:
    """Keep float32, and convert every other real dtype to float64."""
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if values.dtype.kind in "mM":
        raise ValueError("it holds times")
    return values.astype(np.float32 if values.dtype == np.float32 else np.float64, copy=False)
