"""Conversion between `Channel` records and MNE's measurement info (`mne.Info`)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel, compute_unit_factor
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_list, format_option
from icasep.io.channel_labels import make_unique_names, parse_channel_label
from icasep.io.mne.dependency import use_quiet_mne
lazy from icasep.biosignal.positions import compute_scalp_positions
lazy from icasep.io.edf.headers import convert_to_ascii

UNIT_BY_FIFF_CODE = {107: "V", 112: "T", 201: "T/m"}
VOLTAGE_KINDS = ("eeg", "eog", "ecg", "emg")
MEG_KINDS = ("mag", "grad", "ref_meg")
# The radius that MNE assumes without a digitised head shape.
HEAD_RADIUS_METERS = 0.095
# A position that is further from the origin is assumed to be in another unit.
MAX_SENSOR_DISTANCE_METERS = 3 * HEAD_RADIUS_METERS


def extract_channels(info: Any) -> list[Channel]:
    """Return a `Channel` for each channel of an `mne.Info`, with its position in head coordinates."""
    channels = []
    names = make_unique_names(info["ch_names"])
    for name, kind, channel_info in zip(names, info.get_channel_types(), info["chs"], strict=True):
        location = channel_info["loc"][:3]
        has_position = np.isfinite(location).all() and location.any()
        if kind in MEG_KINDS and info["dev_head_t"]:
            location = (info["dev_head_t"]["trans"] @ [*location, 1])[:3]
        # If a format stores no channel types, MNE reports EEG, so a type in the name takes precedence.
        if kind == "eeg":
            kind = parse_channel_label(name).kind or kind
        elif kind == "misc":
            kind = parse_channel_label(name).kind
        unit = UNIT_BY_FIFF_CODE.get(channel_info["unit"])
        position = tuple(location.tolist()) if has_position else None
        channels.append(Channel(name, unit, kind, position, channel_info["ch_name"] in info["bads"]))
    return channels


def compute_si_factors(channels: Sequence[Channel]) -> Array:
    """Return the factor that converts each channel to V, T or T/m, as MNE stores it; 1 for other units."""

    def compute_factor(channel: Channel) -> float:
        factors = (compute_unit_factor(channel, Channel("", unit)) for unit in UNIT_BY_FIFF_CODE.values())
        return next(filter(None, factors), 1)

    return np.array([compute_factor(channel) for channel in channels], float)


def require_units(channels: Sequence[Channel]) -> None:
    """Raise `InputError` if any of `channels`, which are to be stored as voltages, has no unit."""
    if names := [channel.name for channel in channels if not channel.unit]:
        raise InputError(
            f"The input states no unit for {format_list(names)}, and the output format needs one. "
            f"Give the unit of the values, as in {format_option('unit', 'uV')}."
        )


def build_info(channels: Sequence[Channel], sample_rate: float) -> Any:
    """Build an `mne.Info`. A channel of unknown kind becomes EEG if it is a voltage or has a position.

    MNE reads EEG, EOG, ECG and EMG as volts. Such a channel must have a unit, and becomes `misc` if that is
    not a voltage.
    """
    with use_quiet_mne() as mne:
        mne_kinds = mne.io.get_channel_type_constants()
        kinds = [channel.kind if channel.kind in mne_kinds else "misc" for channel in channels]
        positions = _compute_positions(channels)
        for index, channel in enumerate(channels):
            is_voltage = channel.unit and compute_unit_factor(channel, Channel("", "V"))
            if channel.kind is None and (is_voltage or index in positions):
                kinds[index] = "eeg"
            if channel.unit and not is_voltage and kinds[index] in VOLTAGE_KINDS:
                kinds[index] = "misc"
        require_units(
            [channel for channel, kind in zip(channels, kinds, strict=True) if kind in VOLTAGE_KINDS]
        )
        info = mne.create_info([channel.name for channel in channels], sample_rate, kinds)
        info["bads"] = [channel.name for channel in channels if channel.bad]
        for index, position in positions.items():
            info["chs"][index]["loc"][:3] = position
        add_montage(info, channels)
    return info


def rename_channels_for_fif(instance: Any) -> list[WarningRecord]:
    """Give the channels of a Raw, Epochs or Info ASCII names, since MNE cannot save others."""
    names = instance.ch_names
    if all(map(str.isascii, names)):
        return []
    ascii_names = make_unique_names([convert_to_ascii(name) for name in names])
    changes = {name: new_name for name, new_name in zip(names, ascii_names, strict=True) if name != new_name}
    instance.rename_channels(changes)
    descriptions = [f"{name} is {new_name}" for name, new_name in changes.items()]
    return [WarningRecord("renamed", f"A channel name in FIF is ASCII, so {format_list(descriptions)}.")]


def add_montage(info: Any, channels: Sequence[Channel]) -> None:
    """Give `info` a montage if it has none, from the channels' positions or standard electrode names."""
    names = info["ch_names"]
    eeg_indices = [index for index, kind in enumerate(info.get_channel_types()) if kind == "eeg"]
    positions = _compute_positions(channels)
    montage_positions = {names[index]: positions[index] for index in eeg_indices if index in positions}
    with use_quiet_mne() as mne:
        if montage_positions and not info["dig"]:
            montage = mne.channels.make_dig_montage(montage_positions, coord_frame="head")
            info.set_montage(montage, on_missing="ignore")
        unpositioned_indices = [
            index for index in eeg_indices if not np.nan_to_num(info["chs"][index]["loc"][:3]).any()
        ]
        # MNE's topographic maps fail if only some EEG channels have a position, so the others are retyped.
        if len(unpositioned_indices) < len(eeg_indices):
            info.set_channel_types({names[index]: "bio" for index in unpositioned_indices})


def _compute_positions(channels: Sequence[Channel]) -> dict[int, Array]:
    """Return the known positions in metres, by channel index. Any other unit supplies only the direction."""
    positions = {}
    directions = compute_scalp_positions(channels)
    for index, (channel, direction) in enumerate(zip(channels, directions, strict=True)):
        if np.isfinite(direction).all():
            is_in_meters = channel.position and np.linalg.norm(channel.position) < MAX_SENSOR_DISTANCE_METERS
            positions[index] = np.array(channel.position) if is_in_meters else HEAD_RADIUS_METERS * direction
    return positions
