"""`--unit`: the unit of the channels whose file states none."""

from collections.abc import Sequence
from dataclasses import replace

from icasep.dsp.channels import Channel, compute_unit_factor
from icasep.errors import OptionError, WarningRecord
from icasep.formatting import format_list, format_option
from icasep.io.channel_labels import UNIT_PATTERN


def validate_unit(unit: object) -> None:
    """Raise `OptionError` unless `unit` is None, or a unit that a channel label could state."""
    if unit is not None and not (isinstance(unit, str) and UNIT_PATTERN.fullmatch(unit)):
        raise OptionError(f"{format_option('unit')} must be a unit such as uV, mV, V or fT, not {unit!r}.")


def assign_unit(channels: Sequence[Channel], unit: str | None) -> tuple[list[Channel], list[WarningRecord]]:
    """Give `unit` to each channel that has none. Warn if every channel states another unit."""
    validate_unit(unit)
    if unit is None:
        return list(channels), []
    assigned = [channel if channel.unit else replace(channel, unit=unit) for channel in channels]
    if any(compute_unit_factor(channel, Channel("", unit)) == 1 for channel in assigned):
        return assigned, []
    stated_units = list(dict.fromkeys(channel.unit for channel in channels))
    message = (
        f"{format_option('unit', unit)} is not used, because every channel states its unit: "
        f"{format_list(stated_units)}. If that is wrong, correct the input's header."
    )
    return assigned, [WarningRecord("unit_unused", message)]
