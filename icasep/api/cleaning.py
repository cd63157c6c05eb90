"""`icasep.clean`: the `clean` command for data in memory."""

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from icasep import registry
from icasep.commands.clean.command import clean_recording
from icasep.commands.clean.request import RemovalRequest
from icasep.commands.saved_model import SavedModel
from icasep.commands.settings import SeparationSettings
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import CleaningWarning, OptionError
from icasep.formatting import use_python_option_names
from icasep.io.in_memory import convert_to_recording, copy_container
from icasep.io.positions import assign_positions, read_positions
from icasep.io.selection import ChannelSelection
from icasep.io.units import assign_unit


@use_python_option_names()
def clean(
    x: Any,
    *,
    method: str | None = None,
    channels: Any = None,
    sample_rate: float | None = None,
    unit: str | None = None,
    positions: str | PathLike[str] | None = None,
    model: str | PathLike[str] | None = None,
    return_summary: bool = False,
    **options: Any,
) -> Any:
    """Return a copy of `x` with some of its sources removed.

    Parameters
    ----------
    x : array of shape (sample_count, channel_count), data frame, mapping of columns, or MNE object
        The recording. It is not modified.
    method : str, optional
        The separation method; `auto` by default.
    channels : str, int or sequence, optional
        The names or one-based numbers of the channels to clean. The others are copied.
    sample_rate : float, optional
        In hertz. It overrides the rate of `x`.
    unit : str, optional
        The unit of the channels that state none, such as "uV".
    positions : path, optional
        A file of electrode positions.
    model : path, optional
        A saved result to apply instead of fitting. It excludes `method`, `channels`, `positions` and the
        options of the fit.
    return_summary : bool
        Whether to return the summary too.
    **options
        The options of `icasep clean`, with `_` for `-`. `remove` and `keep` take one-based source numbers,
        `like` channel names and `artefacts` labels, singly or in a list; `mains` is a bool.

    Returns
    -------
    cleaned : same type as `x`
    summary : dict
        What was removed and why, as `icasep clean --json` prints it. Only if `return_summary`.

    Warns
    -----
    CleaningWarning
        For each warning in the summary.
    """
    request = _pop_removal_request(options)
    options = {name: value for name, value in options.items() if value is not None}
    fit_arguments = {"method": method, "channels": channels, "positions": positions} | options
    if model and (unused := [name for name, value in fit_arguments.items() if value is not None]):
        raise OptionError(f"model is already fitted, so {', '.join(unused)} would not be used.")
    settings = SeparationSettings(method or "auto", options)
    resolved_options = registry.resolve_options(settings.method, options | {"sample_rate": sample_rate})

    with limit_blas_threads():
        saved_model = SavedModel.load(Path(model)) if model else None
        model_channels = saved_model.report["input"]["channels"] if saved_model else None
        recording = convert_to_recording(x, ChannelSelection(_format_channel_list(channels), model_channels))
        recording.sample_rate = resolved_options["sample_rate"] or recording.sample_rate
        recording.check_sample_rate()
        recording.channels, unit_warnings = assign_unit(recording.channels, unit)
        recording.warnings += unit_warnings
        if positions:
            recording.channels = assign_positions(recording.channels, read_positions(Path(positions)))
        if saved_model:
            saved_model.check_sample_rate(recording)
        signal, summary = clean_recording(recording, request, settings, saved_model)
        cleaned = copy_container(recording, signal)
    for record in summary["warnings"]:
        # Level 2 is the decorator.
        warnings.warn(record["message"], CleaningWarning, stacklevel=3)
    return (cleaned, summary) if return_summary else cleaned


def _pop_removal_request(options: dict[str, Any]) -> RemovalRequest:
    like = options.pop("like", None)
    return RemovalRequest(
        remove=_format_list_option(options.pop("remove", None)),
        keep=_format_list_option(options.pop("keep", None)),
        like=() if like is None else tuple(_to_strings(like)),
        mains=bool(options.pop("mains", None)),
        artefacts=_format_list_option(options.pop("artefacts", None)),
    )


def _format_list_option(value: Any) -> str | None:
    """Convert a value or a list to the command's comma-separated text."""
    return None if value is None else ",".join(_to_strings(value))


def _format_channel_list(value: Any) -> str | None:
    """As `_format_list_option`, but a list item that contains a comma is one name, and is quoted."""
    if value is None or isinstance(value, str):
        return value
    return ",".join(f'"{item}"' if "," in item else item for item in _to_strings(value))


def _to_strings(value: Any) -> list[str]:
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(item) for item in value] if is_collection else [str(value)]
