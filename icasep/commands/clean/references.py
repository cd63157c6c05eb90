"""Resolution of a `--like` argument to a signal: one channel of the input, or the difference of two."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from icasep.biosignal.montage import build_montage
from icasep.biosignal.positions import compute_scalp_positions, parse_electrode_names
from icasep.commands.settings import SeparationSettings
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.channels import Channel, compute_unit_factor
from icasep.dsp.signal import LinearTransformSignal, Signal, StackedSignal
from icasep.dsp.zero_order_hold import ZeroOrderHoldSignal
from icasep.errors import InputError
from icasep.formatting import format_list, format_option
from icasep.io.reading import read_recording
from icasep.io.recording import Recording
from icasep.io.selection import ChannelSelection


class Reference(NamedTuple):
    name: str
    signal: Signal
    """One channel, as long as the recording."""
    is_scalp: bool
    is_ecg: bool
    excludes_hum: bool = False
    """Whether line noise was subtracted from `signal`."""


def resolve_reference(recording: Recording, name: str, settings: SeparationSettings) -> Reference:
    """Find the channel `name` or, if there is none and `name` has the form `A-B`, the difference."""
    try:
        channel, signal = _read_channel(recording, name, settings)
    except InputError:
        if (difference := _resolve_difference(recording, name, settings)) is None:
            raise
        return difference
    return _build_reference(recording, [channel], signal)


def _resolve_difference(recording: Recording, name: str, settings: SeparationSettings) -> Reference | None:
    for first_name, second_name in _iterate_hyphen_splits(name):
        try:
            first_channel, first_signal = _read_channel(recording, first_name, settings)
            second_channel, second_signal = _read_channel(recording, second_name, settings)
        except InputError:
            continue
        if first_channel.name != second_channel.name:
            weights = np.array([[1.0, -(compute_unit_factor(second_channel, first_channel) or 1)]])
            difference = LinearTransformSignal(StackedSignal([first_signal, second_signal]), weights)
            return _build_reference(recording, [first_channel, second_channel], difference)
    return None


def _iterate_hyphen_splits(name: str) -> Iterator[tuple[str, str]]:
    """Split at each interior hyphen in turn, since channel names may contain hyphens too."""
    for index in range(1, len(name) - 1):
        if name[index] == "-":
            yield name[:index].strip(), name[index + 1 :].strip()


def _build_reference(recording: Recording, channels: list[Channel], signal: Signal) -> Reference:
    # Whether a name gives a position depends on the names of the other channels.
    is_scalp = build_montage([*channels, *recording.channels]).is_scalp[: len(channels)].all()
    is_ecg = all(channel.kind == "ecg" for channel in channels)
    return Reference("-".join(channel.name for channel in channels), signal, bool(is_scalp), is_ecg)


def _read_channel(recording: Recording, name: str, settings: SeparationSettings) -> tuple[Channel, Signal]:
    """Read any channel of the input, by name or number, even if it is not among those to be cleaned."""
    name = _expand_electrode_name(recording, name)
    if name in recording.channel_names and not name.isdecimal():
        index = recording.channel_names.index(name)
        return recording.channels[index], select_channels(recording.signal, [index])
    option = format_option("like")
    if not all(path.is_file() or path.is_dir() for path in recording.files):
        raise InputError(f"From a pipe, {option} must name one of {format_list(recording.channel_names)}.")
    selected = recording.layout.reread(ChannelSelection(name, option_name="like")) or read_recording(
        recording.files,
        channels=name,
        encoding=settings.encoding,
        transpose=settings.transpose,
        option_name="like",
    )
    if selected.signal.channel_count > 1:
        raise InputError(f"{option} takes one channel, not {name!r}. Repeat the option for each.")
    # An EDF file may store its EOG or ECG at another rate.
    return selected.channels[0], ZeroOrderHoldSignal(selected.signal, recording.signal.sample_count)


def _expand_electrode_name(recording: Recording, name: str) -> str:
    """Expand `Fp1` to `EEG Fp1-Ref`, if exactly one channel is at that electrode."""
    if name in recording.channel_names or name.isdecimal():
        return name
    has_position = np.isfinite(compute_scalp_positions(recording.channels)[:, 0])
    matches = [
        channel_name
        for channel_name in compress(recording.channel_names, has_position)
        if parse_electrode_names(channel_name)[:1] == parse_electrode_names(name)
    ]
    return matches[0] if len(matches) == 1 else name
