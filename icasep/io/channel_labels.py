"""Channel labels: unique names, and the unit and the sensor kind that a label states."""

import re
from collections.abc import Sequence

from icasep.dsp.channels import Channel

UNIT_PATTERN = re.compile(
    r"[%°]|[fpnµμumckMG]?(?:[VATsgmNWKJS]|Hz|Pa|Ohm|bar)|[mµμu]v|UV|°[CF]|.*/s.*|[fp]?T/c?m"
    r"|(?i:(?:milli|micro|nano)?(?:volts?|sec(?:ond)?s?|amps?)|units?|a\.?u\.?|db|mmhg|deg\w*|rad|rpm|bpm|ppm"
    r"|counts?|lsb|min|h|lux|psi)"
)
# A kind may have a letter for its direction or side, as in vEOG.
KIND_PATTERN = re.compile(r"(?<![a-z])[hvlr]?(eeg|eog|e[ck]g|emg)[hvlr]?(?![a-z])")
DEFAULT_NAME_PATTERN = re.compile("channel_[0-9]{1,9}")


def make_unique_names(labels: Sequence[str]) -> list[str]:
    """Turn labels into unique, printable names. A blank becomes `channel_3`, and a duplicate `name_2`."""
    base_names = [_sanitize_label(label) or f"channel_{number}" for number, label in enumerate(labels, 1)]
    reserved_names = set(base_names)
    last_suffixes = dict.fromkeys(base_names, 0)
    names = []
    for base_name in base_names:
        name = base_name
        while last_suffixes[base_name] and name in reserved_names:
            last_suffixes[base_name] += 1
            name = f"{base_name}_{last_suffixes[base_name]}"
        last_suffixes[base_name] = last_suffixes[base_name] or 1
        reserved_names.add(name)
        names.append(name)
    return names


def _sanitize_label(label: str) -> str:
    """Collapse every run of whitespace and control characters to one space."""
    printable = "".join(character if character.isprintable() else " " for character in label)
    return " ".join(printable.split())


def split_unit(label: str) -> tuple[str, str | None]:
    """Split `Fp1 (µV)` into `Fp1` and `µV`. A bracket that holds no unit, as in `Fp1 (left)`, is kept."""
    match = re.fullmatch(r"(.+?) ?[(\[] ?([^()\[\]]+?) ?[)\]]", label)
    return (match[1], match[2]) if match and UNIT_PATTERN.fullmatch(match[2]) else (label, None)


def format_channel_label(channel: Channel) -> str:
    """Return the channel's name with its unit in brackets, unless the name already states one."""
    if channel.unit and not split_unit(channel.name)[1]:
        return f"{channel.name} ({channel.unit})"
    return channel.name


def parse_channel_label(name: str, unit: str = "", sensor: str = "") -> Channel:
    """Build a channel from its name and from the file's `unit` and `sensor` fields, if it has them."""
    unit = "".join(filter(str.isprintable, unit)).strip()
    return Channel(name, unit or split_unit(name)[1], _detect_kind(name) or _detect_kind(sensor))


def _detect_kind(text: str) -> str | None:
    """Prefer any other kind to EEG, since some recorders prefix every label with it, as in `EEG EOG1`."""
    kinds = [kind.replace("ekg", "ecg") for kind in KIND_PATTERN.findall(text.lower())]
    return min(kinds, key=lambda kind: kind == "eeg", default=None)
