"""Channel metadata, which is read from the input and stored in the report, and conversion of units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_PREFIX_EXPONENTS = {"f": -15, "p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "c": -2, "": 0, "k": 3}
_ABBREVIATIONS = {"nano": "n", "micro": "u", "milli": "m", "volts": "V", "volt": "V"}
# Upper-case headers mean microvolts and millivolts, never megavolts.
_UPPERCASE_UNITS = {"UV": "uV", "MV": "mV"}
_UNIT_PATTERN = re.compile(rf"([{''.join(_PREFIX_EXPONENTS)}]?)(V|v|A|T|T/m|Pa|N|g|m|m/s|m/s\^?[2²]|bar|S)")


@dataclass(frozen=True)
class Channel:
    """The metadata of one channel."""

    name: str
    unit: str | None = None
    """As spelt in the input."""
    kind: str | None = None
    """`audio`, `eeg`, `eog`, `ecg` or `emg`."""
    position: tuple[float, float, float] | None = None
    """In head coordinates, in any unit: x to the right ear, y to the nose, z up."""
    bad: bool = False
    """A bad channel gets zero weight in a fit."""


def make_channels(names: Sequence[str], kind: str | None = None) -> list[Channel]:
    return [Channel(name, kind=kind) for name in names]


def make_source_names(source_count: int) -> list[str]:
    return [f"source_{number:02}" for number in range(1, source_count + 1)]


def compute_unit_factor(channel: Channel, target: Channel) -> float | None:
    """Compute the factor that converts values from the unit of `channel` to that of `target`.

    It is 1 if either unit is unknown, and None if the units measure different quantities.
    """
    if not (channel.unit and target.unit):
        return 1
    exponent, base_unit = _parse_unit(channel.unit)
    target_exponent, target_base_unit = _parse_unit(target.unit)
    return 10.0 ** (exponent - target_exponent) if base_unit == target_base_unit else None


def _parse_unit(unit: str) -> tuple[int, str]:
    """Split a unit into its decimal exponent and base unit: `mV` gives (-3, "V")."""
    symbol = re.sub(
        "|".join(_ABBREVIATIONS), lambda word: _ABBREVIATIONS[word[0].lower()], unit.strip(), flags=re.I
    )
    symbol = _UPPERCASE_UNITS.get(symbol, symbol)
    match = _UNIT_PATTERN.fullmatch(symbol)
    return (_PREFIX_EXPONENTS[match[1]], match[2].replace("v", "V")) if match else (0, symbol.casefold())
