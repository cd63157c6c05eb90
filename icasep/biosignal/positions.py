"""Electrode positions on a spherical head, from a channel's metadata or from its name in the 10-05 system.

References
----------
R. Oostenveld and P. Praamstra, "The five percent electrode system for high-resolution EEG and ERP
measurements", Clinical Neurophysiology 112(4), 2001.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.channels import Channel

# The coronal rows from the nasion to the inion, in steps of 5%. Near the ears, T replaces C in their names.
_ROW_NAMES = "n nfp fp afp af aff f ffc fc fcc c ccp cp cpp p ppo po poo o oi i"
_ROW_INDICES = {name: index for index, name in enumerate(_ROW_NAMES.split())}
_CENTRAL_ROW = _ROW_INDICES["c"]
_STEP_RADIANS = np.pi / 20
# The circumference through Fpz, T7 and Oz is 10% above the nasion, the ears and the inion.
_RING_POLAR_RADIANS = 8 * _STEP_RADIANS
# Columns count from the midline, in steps of 10%.
_RING_COLUMN = 4
_LEGACY_ALIASES = {"t1": "ft9", "t2": "ft10", "t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_EAR_ALIASES = {"a1": "t9", "a2": "t10", "m1": "tp9", "m2": "tp10"}
_ELECTRODE_PATTERN = re.compile(r"(?P<row>[a-z]+?)(?:z|(?P<number>[1-9]|10)(?P<half>h?))")


def compute_scalp_positions(channels: Sequence[Channel]) -> Array:
    """Compute the position of each channel. A position in its metadata overrides its name.

    Returns
    -------
    ndarray of shape (channel_count, 3)
        Unit vectors with x towards the right ear, y towards the nose and z up; NaN where unknown.
    """
    positions = _infer_positions_from_names(channels)
    for index, channel in enumerate(channels):
        if channel.position is not None and np.linalg.norm(channel.position) > 0:
            positions[index] = channel.position
    return normalize_rows(positions)


def locate_bipolar_channels(channels: Sequence[Channel]) -> Array:
    """Locate each bipolar derivation, such as `EEG FP1-F7`, at the more anterior of its two electrodes.

    Returns
    -------
    ndarray of shape (channel_count, 3)
        As `compute_scalp_positions` gives them; NaN for other channels.
    """
    positions = np.full((len(channels), 3), np.nan)
    electrode_names: set[str] = set()
    for index, channel in enumerate(channels):
        names = parse_electrode_names(channel.name) if channel.kind in (None, "eeg") else []
        located = {name: position for name in names if (position := _locate_electrode(name)) is not None}
        if len(located) == 2:
            positions[index] = max(located.values(), key=lambda position: position[1])
            electrode_names |= located.keys()
    if not _is_standard_montage(list(electrode_names), np.ones(len(electrode_names), bool)):
        positions[:] = np.nan
    return positions


def parse_electrode_names(channel_name: str) -> list[str]:
    """Split a channel name into its electrode and its reference: `EEG Fp1-Ref` gives `["fp1", "ref"]`."""
    return [token for token in re.findall(r"[a-z0-9]+", channel_name.lower()) if token != "eeg"] or [""]


def _infer_positions_from_names(channels: Sequence[Channel]) -> Array:
    positions = np.full((len(channels), 3), np.nan)
    parsed_names = [
        parse_electrode_names(channel.name) if channel.kind in (None, "eeg") else [""] for channel in channels
    ]
    reference_counts = Counter(tokens[1] for tokens in parsed_names if len(tokens) > 1)
    for index, tokens in enumerate(parsed_names):
        # A bipolar derivation, such as Fp1-F7, has no single position.
        is_bipolar = len(tokens) > 1 and _is_bipolar_reference(tokens[1], reference_counts)
        if not is_bipolar and (position := _locate_electrode(tokens[0])) is not None:
            positions[index] = position
    if not _is_standard_montage([tokens[0] for tokens in parsed_names], np.isfinite(positions[:, 0])):
        positions[:] = np.nan
    return positions


def _is_bipolar_reference(reference: str, reference_counts: Counter[str]) -> bool:
    """Test for a scalp electrode that is the reference of fewer than half of the channels."""
    is_common = 2 * reference_counts[reference] >= reference_counts.total()
    return not is_common and reference not in _EAR_ALIASES and _locate_electrode(reference) is not None


def _is_standard_montage(names: list[str], is_located: Array) -> bool:
    """Test whether the names that match the 10-05 system do so by more than coincidence."""
    located_names = list(compress(names, is_located))
    # F1, F2, F3 may be any three columns of a table.
    if len({name.rstrip("0123456789") for name in located_names}) < 2:
        return False
    # On a cap that is numbered A1 to D32, C3 is not at the standard position.
    is_numbered = np.array([re.fullmatch(r"[a-z]\d+", name) is not None for name in names], bool)
    if (is_numbered & ~is_located).sum() >= len(located_names):
        return False
    name_set = set(names)
    return not all(_is_in_sensor_series(name, name_set) for name in located_names)


def _is_in_sensor_series(name: str, names: set[str]) -> bool:
    """Test for an axis (Fz, with Fx) or a count from 1 (T1, T2, T3). No EEG cap has only such names."""
    if name.endswith("z"):
        return f"{name[:-1]}x" in names
    letter, number = name[0], name[1:]
    return number.isdecimal() and all(f"{letter}{lower}" in names for lower in range(1, int(number)))


def _locate_electrode(name: str) -> Array | None:
    """Return the unit vector of a lower-case 10-05 name, or None for any other name."""
    match = _ELECTRODE_PATTERN.fullmatch(_LEGACY_ALIASES.get(name) or _EAR_ALIASES.get(name) or name)
    if not match or (row := _ROW_INDICES.get(match["row"].replace("t", "c"))) is None:
        return None
    number = int(match["number"] or 0)
    column = (number + 1) // 2 - (0.5 if match["half"] else 0.0)
    if _ROW_INDICES["fp"] < row < _ROW_INDICES["o"]:
        position = _interpolate_row(row, column)
    elif column <= 1:
        azimuth = 2 * _STEP_RADIANS * column
        polar_angle = abs(row - _CENTRAL_ROW) * _STEP_RADIANS
        position = _to_cartesian(polar_angle, azimuth if row < _CENTRAL_ROW else np.pi - azimuth)
    else:
        return None
    # Odd numbers are on the left.
    return position * [-1 if number % 2 else 1, 1, 1]


def _interpolate_row(row: int, column: float) -> Array:
    """Locate a right-hand column on the circle through its row's electrodes on the midline and the ring."""
    if column >= _RING_COLUMN:
        polar_angle = _RING_POLAR_RADIANS + (column - _RING_COLUMN) * 2 * _STEP_RADIANS
        return _to_cartesian(polar_angle, row * _STEP_RADIANS)
    on_midline = _to_cartesian((_CENTRAL_ROW - row) * _STEP_RADIANS, 0)
    on_ring = _to_cartesian(_RING_POLAR_RADIANS, row * _STEP_RADIANS)
    normal = np.cross([1, 0, 0], on_ring - on_midline)
    center = normal * (normal @ on_midline) / (normal @ normal)
    radial = on_midline - center
    radius = np.linalg.norm(radial)
    angle = column / _RING_COLUMN * np.arctan2(on_ring[0], (on_ring - center) @ radial / radius)
    return np.asarray(center + np.cos(angle) * radial + np.sin(angle) * np.array([radius, 0, 0]))


def _to_cartesian(polar_angle: float, azimuth: float) -> Array:
    """`polar_angle` is from the vertex, and `azimuth` from the nose towards the right ear, in radians."""
    horizontal = np.sin(polar_angle)
    return np.array([horizontal * np.sin(azimuth), horizontal * np.cos(azimuth), np.cos(polar_angle)])
