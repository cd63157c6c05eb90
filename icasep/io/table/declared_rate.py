"""Finds a sample rate that is declared in a table's title lines or in its row of units."""

import re
from collections.abc import Sequence
from enum import IntEnum

from icasep.io.table.number_format import NumberFormat
from icasep.io.table.patterns import SECONDS_PER_UNIT, split_words

# The value of a setting: a number, with an optional unit in brackets before it or bare after it.
SETTING_VALUE_PATTERN = re.compile(
    r"(?:[(\[](?P<unit_before>[^\W\d][\w/]*)[)\]][\s\"':=,;]*)?(?<![\w.-])"
    r"(?P<number>\d+(?:\.\d+|,(?!\d{3}\b)\d+|(?<=\b0),\d+)?(?:e[-+]?\d{1,3})?)(?![.,]?\d)"
    r"[ \t]?(?P<unit_after>[^\W\d][\w/]*)?",
    re.I,
)
RATE_NAME_PATTERN = re.compile(
    r"(?:(?:samp|abtast|scan|acq)\w* ?(?:rate|freq\w*)|\b(?:fs|sr|sps|srate|sfreq)|per sec\w*)"
    r"(?: in)?(?: k?hz)?$"
)
INTERVAL_NAME_PATTERN = re.compile(
    r"(?:samp\w* ?(?:interval|period)|(?:time|x) ?(?:step|increment)|\bdt|delta [tx]|^interval)$"
)
MAX_SETTING_NAME_CHARACTERS = 40
# A larger interval without a unit is not assumed to be in seconds: it could be in nanometres.
MAX_UNITLESS_INTERVAL_SECONDS = 0.1


class _Evidence(IntEnum):
    """How certainly a setting gives the sample rate."""

    UNIT_OR_INTERVAL = 1
    RATE_NAME = 2


def is_plausible_magnitude(value: float) -> bool:
    """Whether `value` could be a sample rate in Hz, or a sampling interval in seconds."""
    return 1e-15 < value < 1e15


def find_rate_in_titles(title_lines: Sequence[str]) -> float | None:
    """Return the first setting that is named as a sample rate, or else the first that implies one, in Hz."""
    settings = [*SETTING_VALUE_PATTERN.finditer(line) for line in title_lines]
    candidates = [candidate for setting in settings if (candidate := _parse_setting(setting))]
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def find_rate_in_units(labels: list[str], units: list[str], number_format: NumberFormat) -> float | None:
    """Return the rate in Hz from a sampling interval in the row of units (oscilloscopes, PhysioNet)."""
    for label, unit in zip(labels, units, strict=True):
        interval = number_format.normalize_cell(re.sub(r" ?s(ec)?$", "", unit))
        is_interval_label = not {"increment", "interval"}.isdisjoint(split_words(label))
        if is_interval_label and interval and is_plausible_magnitude(float(interval)):
            return _convert_interval_to_rate(float(interval))
    return None


def _parse_setting(setting: re.Match[str]) -> tuple[_Evidence, float] | None:
    """Interpret a number as a rate or an interval, by its unit and the words before it."""
    name_start = max(setting.start() - MAX_SETTING_NAME_CHARACTERS, 0)
    name = " ".join(split_words(setting.string[name_start : setting.start()]))
    unit = (setting["unit_before"] or setting["unit_after"] or "").lower()
    value = float(setting["number"].replace(",", "."))
    if not is_plausible_magnitude(value):
        return None

    if unit.startswith(("khz", "ks")) or name.endswith("khz"):
        hertz_per_unit = 1e3
    elif unit in ("mhz", "ms/s") and "M" in setting[0]:
        hertz_per_unit = 1e6
    else:
        hertz_per_unit = 1.0
    seconds_per_unit = SECONDS_PER_UNIT.get(unit.removesuffix("/sample"))
    if RATE_NAME_PATTERN.search(name) and not seconds_per_unit:
        return _Evidence.RATE_NAME, value * hertz_per_unit
    if unit in ("sps", "samples/s", "samples/sec") or (name.endswith("rate") and unit.endswith("hz")):
        return _Evidence.UNIT_OR_INTERVAL, value * hertz_per_unit
    is_interval = INTERVAL_NAME_PATTERN.search(name) or unit.endswith("/sample")
    if is_interval and (seconds_per_unit or (not unit and value < MAX_UNITLESS_INTERVAL_SECONDS)):
        return _Evidence.UNIT_OR_INTERVAL, _convert_interval_to_rate(value * (seconds_per_unit or 1))
    return None


def _convert_interval_to_rate(interval_seconds: float) -> float:
    """Invert, and round to nine significant digits to remove the floating-point error."""
    return float(f"{1 / interval_seconds:.9g}")
