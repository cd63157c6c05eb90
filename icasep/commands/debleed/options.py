"""The options of `debleed`, and the combinations of options and tracks that it rejects."""

from collections.abc import Sequence
from math import inf
from numbers import Real
from typing import Any, NamedTuple

from icasep.errors import InputError, OptionError
from icasep.formatting import format_option, select_for_caller

MAX_TOTAL_CHANNEL_COUNT = 128


class DebleedOptions(NamedTuple):
    """The options that change the audio."""

    dereverb: bool = False
    max_reduction_db: float | None = None
    align: bool = True
    sync: bool = False

    def validate(self, track_count: int, reference_count: int) -> None:
        """Raise for an invalid value, and for an option that conflicts with another or has no effect."""
        limit: Any = self.max_reduction_db
        is_number = isinstance(limit, Real) and not isinstance(limit, bool)
        if limit is not None and not (is_number and 0 < float(limit) < inf):
            raise OptionError(
                f"{format_option('max_reduction')} must be a positive number of dB, not {limit!r}."
            )
        sync, no_align = format_option("sync"), select_for_caller(command="--no-align", python="align=False")
        if self.sync and not self.align:
            raise OptionError(f"{sync} needs the alignment that {no_align} skips. Give only one of them.")
        if self.sync and track_count < 2:
            raise OptionError(
                f"{sync} puts other tracks on the first one's clock, and there is only one. Omit it."
            )
        if not self.align and track_count + reference_count < 2:
            raise OptionError(
                f"{no_align} has no effect on one track, whose channels are never moved. Omit it."
            )
        check_total_channel_count(track_count + reference_count)

    def validate_single_channel(self, name: str) -> None:
        """Raise unless the options can be applied to `name`, which is mono and the only input."""
        if not self.dereverb:
            raise InputError(
                f"{name} has one channel. Give the other microphones' tracks too, or what a loudspeaker "
                f"played as {format_option('reference')}. To remove only reverberation, use "
                f"{format_option('dereverb')}."
            )
        if self.max_reduction_db is not None:
            raise OptionError(
                f"{format_option('max_reduction')} limits the reduction of bleed, and {name} is the only "
                "channel. Omit it."
            )

    def to_dict(self, reference_names: Sequence[str]) -> dict[str, Any]:
        return {
            "dereverb": self.dereverb,
            "reference": list(reference_names),
            "max_reduction": None if self.max_reduction_db is None else float(self.max_reduction_db),
            "align": self.align,
            "sync": self.sync,
        }


def check_total_channel_count(channel_count: int) -> None:
    """Raise if `channel_count`, which may be that of only some of the inputs, exceeds the limit."""
    if channel_count > MAX_TOTAL_CHANNEL_COUNT:
        raise InputError(
            f"The tracks have at least {channel_count:,} channels, and debleed takes "
            f"{MAX_TOTAL_CHANNEL_COUNT} in all, including references. Process them in groups of neighbouring "
            "microphones."
        )
