"""BrainVision header (.vhdr) and marker (.vmrk) files.

MNE's exporter is not used because it holds all samples in memory, and drops the electrode positions.
"""

import re
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from icasep.errors import InputError, OutputError
from icasep.io.mne.annotations import extract_events
from icasep.io.mne.channel_info import UNIT_BY_FIFF_CODE, extract_channels
from icasep.io.mne.sidecar import VOLTS_PER_MICROVOLT, DataFile

DATA_FORMAT_SETTINGS = {
    "DataFormat": "BINARY",
    "DataOrientation": "MULTIPLEXED",
    "BinaryFormat": "IEEE_FLOAT_32",
}
# The only channel names that MNE's reader recognises as EOG.
MNE_EOG_NAMES = ("HEOGL", "HEOGR", "VEOGb")
MARKER_TYPES = ("Stimulus", "Response", "Comment", "New Segment", "SyncStatus", "Bad Interval")


def write_headers(raw: Any, path: Path, input_path: Path | None) -> DataFile:
    """Write the header and the marker file, as copies of the input's if it is binary BrainVision."""
    data_path, marker_path = path.with_suffix(".eeg"), path.with_suffix(".vmrk")
    templates = _read_templates(input_path)
    if templates:
        header, markers = templates
        resolutions = [channel["cal"] * channel["range"] for channel in raw.info["chs"]]
    else:
        header, markers = _build_header(raw), _build_marker_file(raw)
        resolutions = [
            VOLTS_PER_MICROVOLT if UNIT_BY_FIFF_CODE.get(channel["unit"]) == "V" else 1
            for channel in raw.info["chs"]
        ]
    settings = DATA_FORMAT_SETTINGS | {"DataFile": data_path.name, "MarkerFile": marker_path.name}
    path.write_bytes(_replace_settings(header, settings))
    marker_path.write_bytes(_replace_settings(markers, settings))
    return DataFile(data_path, np.array(resolutions), has_copied_header=templates is not None)


def check_byte_order(header_path: Path) -> None:
    """Raise `InputError` for big-endian samples, which MNE would decode as little-endian."""
    if re.search(rb"(?im)^\s*UseBigEndianOrder\s*=\s*YES", header_path.read_bytes()):
        raise InputError(
            "its header has UseBigEndianOrder=YES, and MNE reads only little-endian samples. "
            "Export it again in little-endian (Intel) byte order, or as EDF."
        )


def find_marker_file(header_path: Path) -> Path | None:
    match = re.search(rb"(?im)^MarkerFile *= *([^\r\n]+)", header_path.read_bytes())
    return header_path.parent / match[1].decode(errors="surrogateescape").strip() if match else None


def list_unpositioned_electrodes(raw: Any) -> list[str]:
    """List the EEG channels without a position, if any channel has one.

    MNE does not read a channel without coordinates as EEG, so coordinates are written for all or for none.
    """
    channels = extract_channels(raw.info)
    if not any(channel.position for channel in channels):
        return []
    return [channel.name for channel in channels if channel.kind == "eeg" and not channel.position]


def list_channels_misread_as_eeg(raw: Any) -> list[str]:
    """List the EOG, ECG and EMG channels that MNE will read as EEG.

    If the header has no coordinates, MNE reads every voltage channel as EEG, except for `MNE_EOG_NAMES`.
    """
    channels = extract_channels(raw.info)
    if any(channel.position for channel in channels) and not list_unpositioned_electrodes(raw):
        return []
    return [
        channel.name
        for channel in channels
        if channel.kind in ("eog", "ecg", "emg") and channel.name not in MNE_EOG_NAMES
    ]


def _read_templates(input_path: Path | None) -> tuple[bytes, bytes] | None:
    """Return the input's header and marker file, which also hold references, filters and impedances.

    The header of an ASCII data file has different sections, so it cannot be reused.
    """
    if input_path is None or input_path.suffix.lower() != ".vhdr":
        return None
    header, marker_path = input_path.read_bytes(), find_marker_file(input_path)
    if not (marker_path and marker_path.is_file() and re.search(rb"(?im)^BinaryFormat *=", header)):
        return None
    return header, marker_path.read_bytes()


def _replace_settings(content: bytes, settings: dict[str, str]) -> bytes:
    """Replace the value of each key in `settings` that `content` has, in the code page of `content`."""
    encoding = "utf-8" if re.search(rb"(?im)^Codepage=UTF-8", content) else "cp1252"
    for key, value in settings.items():
        try:
            replacement = f"{key}={value}".encode(encoding, "surrogateescape").replace(b"\\", b"\\\\")
        except UnicodeEncodeError:
            raise OutputError(
                f"The recording's header is in {encoding}, which cannot encode {value}. "
                "Give -o a name in Latin letters."
            ) from None
        content = re.sub(rb"(?im)^%s *=[^\r\n]*" % key.encode(), replacement, content, count=1)
    return content


def _build_header(raw: Any) -> bytes:
    """Build a header whose file names and data format are blank, for `_replace_settings` to fill in."""
    units = [UNIT_BY_FIFF_CODE.get(channel["unit"], "n/a").replace("V", "µV") for channel in raw.info["chs"]]
    channel_lines = [
        f"Ch{number}={_escape_field(name)},,1,{unit}"
        for number, (name, unit) in enumerate(zip(raw.ch_names, units, strict=True), 1)
    ]
    return _join_lines(
        "Brain Vision Data Exchange Header File Version 1.0",
        "",
        "[Common Infos]",
        "Codepage=UTF-8",
        "DataFile=",
        "MarkerFile=",
        "DataFormat=",
        "DataOrientation=",
        f"NumberOfChannels={len(units)}",
        f"SamplingInterval={1e6 / raw.info['sfreq']}",
        "",
        "[Binary Infos]",
        "BinaryFormat=",
        "",
        "[Channel Infos]",
        *channel_lines,
        *_build_coordinates_section(raw),
    )


def _build_coordinates_section(raw: Any) -> list[str]:
    """Format the positions in spherical coordinates, if every electrode has one.

    The radius is in millimetres. Theta is in degrees from the vertex, negative in the left hemisphere.
    Phi is in degrees from the interaural axis.
    """
    x, y, z = np.nan_to_num([channel["loc"][:3] for channel in raw.info["chs"]]).T
    radii = np.sqrt(x * x + y * y + z * z)
    if "eeg" not in raw or not radii.any() or list_unpositioned_electrodes(raw):
        return []
    hemisphere = np.where(x < 0, -1, 1)
    thetas = np.degrees(hemisphere * np.arctan2(np.hypot(x, y), z))
    phis = np.degrees(np.arctan2(hemisphere * y, hemisphere * x))
    lines = [
        f"Ch{number}={radius:.3f},{theta:.3f},{phi:.3f}"
        for number, (radius, theta, phi) in enumerate(zip(1000 * radii, thetas, phis, strict=True), 1)
    ]
    return ["", "[Coordinates]", *lines]


def _build_marker_file(raw: Any) -> bytes:
    start_time = raw.info["meas_date"] and raw.info["meas_date"] + timedelta(seconds=raw.first_time)
    markers = ["New Segment,,1,1,0" + (start_time.strftime(",%Y%m%d%H%M%S%f") if start_time else "")]
    for event in extract_events(raw):
        marker_type, description = _split_marker_type(event.description)
        markers.append(
            f"{marker_type},{_escape_field(description)},{round(event.onset) + 1},{round(event.duration)},0"
        )
    return _join_lines(
        "Brain Vision Data Exchange Marker File, Version 1.0",
        "",
        "[Common Infos]",
        "Codepage=UTF-8",
        "DataFile=",
        "",
        "[Marker Infos]",
        *(f"Mk{number}={marker}" for number, marker in enumerate(markers, 1)),
    )


def _split_marker_type(description: str) -> tuple[str, str]:
    """Split an annotation into a marker's type and description. MNE reads them back as "type/description"."""
    prefix, separator, remainder = description.partition("/")
    if separator and prefix in MARKER_TYPES:
        return prefix, remainder
    # MNE rejects a segment only if the combined text starts with "bad".
    return "Bad Interval" if description.lower().startswith("bad") else "Comment", description


def _escape_field(text: str) -> str:
    return " ".join(text.splitlines()).replace(",", r"\1")


def _join_lines(*lines: str) -> bytes:
    return "".join(f"{line}\r\n" for line in lines).encode()
