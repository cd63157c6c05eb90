"""Reads a file of electrode positions, and assigns them to a recording's channels."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from icasep.biosignal.positions import compute_scalp_positions, parse_electrode_names
from icasep.dsp.channels import Channel
from icasep.errors import InputError
from icasep.formatting import format_list, format_option

type Point = tuple[float, float, float]
type ElectrodePositions = Mapping[str, Point]

POLAR_SUFFIXES = (".loc", ".locs")
# In EEGLAB's polar files, the ring through Fpz and Oz has radius 0.5. On a head, it is 72° from the vertex.
DEGREES_PER_POLAR_RADIUS = 144
# If most electrodes are further than this from their standard positions, the file's axes are wrong.
MAX_DEVIATION_RADIANS = math.radians(45)


def read_positions(path: Path) -> ElectrodePositions:
    """Read rows of name, x, y, z or, from a .loc or .locs file, of number, angle, radius, name."""
    try:
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the path given to {format_option('positions')}."
        ) from None
    parse_line = _parse_polar_line if path.suffix.lower() in POLAR_SUFFIXES else _parse_cartesian_line
    positions = {}
    for line in lines:
        try:
            name, point = parse_line(line)
        except ValueError:  # A header, a comment, or an electrode whose position is n/a.
            continue
        if math.isfinite(sum(point)):
            positions[name] = point
    if not positions:
        raise InputError(f"{path} has no positions. Give rows of name, x, y, z, or an EEGLAB .locs file.")
    return positions


def _split_cells(line: str, separator_pattern: str) -> list[str]:
    return [cell.strip(' "') for cell in re.split(separator_pattern, line.strip())]


def _parse_cartesian_line(line: str) -> tuple[str, Point]:
    separator_pattern = next((separator for separator in "\t;," if separator in line), r"\s+")
    name, *coordinates = _split_cells(line, separator_pattern)[:4]
    x, y, z = (float(cell.replace(",", ".")) for cell in coordinates)
    return name, (x, y, z)


def _parse_polar_line(line: str) -> tuple[str, Point]:
    _, angle, radius, name = _split_cells(line, r"\s+")[:4]
    azimuth = math.radians(float(angle))
    inclination = math.radians(float(radius) * DEGREES_PER_POLAR_RADIUS)
    x, y = math.sin(inclination) * math.sin(azimuth), math.sin(inclination) * math.cos(azimuth)
    return name, (x, y, math.cos(inclination))


def assign_positions(channels: list[Channel], positions: ElectrodePositions) -> list[Channel]:
    """Return copies of `channels` with their positions.

    A channel such as `EEG Fp1-Ref` takes the position of that name or, failing that, of `Fp1`.
    """
    point_by_electrodes = {tuple(parse_electrode_names(name)): point for name, point in positions.items()}

    def find_point(name: str) -> Point | None:
        electrodes = tuple(parse_electrode_names(name))
        if name in positions or not any(electrodes):
            return positions.get(name)
        return point_by_electrodes.get(electrodes) or point_by_electrodes.get(electrodes[:1])

    points = [find_point(channel.name) for channel in channels]
    if not any(points):
        raise InputError(
            f"{format_option('positions')} names {format_list(list(positions))}, but the channels are "
            f"{format_list([channel.name for channel in channels])}. Give them the same names."
        )
    positioned_channels = [
        replace(channel, position=point or channel.position)
        for channel, point in zip(channels, points, strict=True)
    ]
    _check_orientation(positioned_channels)
    return positioned_channels


def _check_orientation(channels: list[Channel]) -> None:
    """Reject positions that contradict the standard positions of most electrode names."""
    standard_positions = compute_scalp_positions([Channel(channel.name) for channel in channels])
    cosines = np.vecdot(compute_scalp_positions(channels), standard_positions)
    if np.sum(cosines < np.cos(MAX_DEVIATION_RADIANS)) > np.isfinite(cosines).sum() / 2:
        raise InputError(
            f"{format_option('positions')} puts most electrodes far from the standard positions of their "
            "names. Give x to the right ear, y to the nose and z up, from the centre of the head. "
            "EEGLAB's X is y, and its Y is -x."
        )
