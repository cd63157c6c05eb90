"""Presents an in-memory container as a recording, and copies it with new samples, for `icasep.clean`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.signal import Signal
from icasep.io.channel_labels import make_unique_names
from icasep.io.containers import NamedColumns, convert_to_mixture, get_named_columns, is_mne_object
from icasep.io.mne.instances import MneLayout, convert_mne_instance, copy_mne_instance
from icasep.io.recording import FileLayout, Recording
from icasep.io.selection import ChannelSelection


@dataclass
class _ContainerLayout(FileLayout):
    container: Any
    selected_columns: list[int]

    def reread(self, selection: ChannelSelection) -> Recording:
        return convert_to_recording(self.container, selection)


def convert_to_recording(container: Any, selection: ChannelSelection) -> Recording:
    """Select channels from any container that `convert_to_mixture` accepts."""
    if is_mne_object(container):
        return convert_mne_instance(container, selection)
    mixture, non_signals, conversion_warnings = convert_to_mixture(container)
    sample_rate = mixture.sample_rate
    columns = get_named_columns(container) or []
    names = make_unique_names([str(label) for label, _ in columns]) or mixture.channel_names
    roles = {names.index(name): reason for name, reason in non_signals}
    selection, matching_warnings = selection.adapt_to_roles(names, roles)
    selected_columns, skipped = selection.resolve_indices(names, roles)
    if roles.keys() & selected_columns:
        # An explicit selection overrides the classification, so the mixture lacks a selected column.
        selected = {names[column]: columns[column][1] for column in selected_columns}
        mixture, _, _ = convert_to_mixture(selected, keep_all_columns=True)
    indices = [mixture.channel_names.index(names[column]) for column in selected_columns]
    return Recording(
        select_channels(mixture.signal, indices),
        [mixture.channels[index] for index in indices],
        sample_rate,
        files=[],
        format="npy",
        layout=_ContainerLayout(container, selected_columns),
        skipped=skipped,
        warnings=[*conversion_warnings, *matching_warnings],
    )


def copy_container(recording: Recording, signal: Signal) -> Any:
    """Copy the container behind `recording`, keeping its type, with `signal` in the selected channels.

    Integer channels become floats. Unselected columns keep their values.
    """
    layout = recording.layout
    if isinstance(layout, MneLayout):
        return copy_mne_instance(layout, signal)
    assert isinstance(layout, _ContainerLayout)
    values = read_all(signal, recording.signal.read(0, 1).dtype)
    if (columns := get_named_columns(layout.container)) is None:
        copy = np.array(layout.container, values.dtype, subok=True)
        np.asarray(copy)[:, layout.selected_columns] = values.T
        return copy
    replacements = {
        index: channel.astype(_get_float_dtype(columns[index][1]))
        for index, channel in zip(layout.selected_columns, values, strict=True)
    }
    return _replace_columns(layout.container, columns, replacements)


def _get_float_dtype(column: Any) -> type[np.floating]:
    return np.float32 if np.asarray(column[:1]).dtype == np.float32 else np.float64


def _replace_columns(container: Any, columns: NamedColumns, replacements: dict[int, Array]) -> Any:
    """Build a container of the same type, with `replacements` at their column indices."""
    if hasattr(container, "isetitem"):
        # pandas allows duplicate labels, so its columns are assigned by index.
        frame = container.copy()
        for index, values in replacements.items():
            frame.isetitem(index, values)
        return frame
    new_columns: dict[Any, Any] = {
        label: replacements.get(index, column) for index, (label, column) in enumerate(columns)
    }
    if isinstance(container, np.ndarray):
        records = np.empty_like(container, [(label, column.dtype) for label, column in new_columns.items()])
        for label, column in new_columns.items():
            records[label] = column
        return records
    if isinstance(container, Mapping):
        return new_columns
    # Arrow builds a table with `from_pydict`, and Polars with the constructor.
    constructor = getattr(type(container), "from_pydict", type(container))
    return constructor(new_columns)
