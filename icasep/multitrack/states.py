"""The outcome of crosstalk cancellation for one channel."""

from enum import StrEnum
from typing import NamedTuple

RESIDUAL_CODE = "bleed_remains"


class ChannelState(StrEnum):
    """The outcome for one channel. The values are stored in the report."""

    CLEANED = "cleaned"
    NOT_CLEANED = "not_cleaned"
    VACANT = "vacant"
    AMBIENT = "ambient"
    NO_CROSSTALK = "no_bleed"
    SILENT = "silent"
    MIXDOWN = "mix"
    UNRELATED = "no_shared_sound"
    SAME_SOURCE = "same_sound"
    TOO_SHORT = "too_short"
    NOT_CLOSE = "not_close"
    REFERENCE = "reference"


class ChannelResult(NamedTuple):
    """A channel's state and, if crosstalk was found, its level relative to the target before and after."""

    state: ChannelState
    crosstalk_db: float | None = None
    residual_db: float | None = None
    has_audible_residual: bool = False
    source_index: int | None = None
    """Equal for the channels of one group of tracks that have the same target, such as a stereo pair."""

    @property
    def is_changed(self) -> bool:
        return self.crosstalk_db is not None and self.state is not ChannelState.NOT_CLEANED

    def to_dict(self) -> dict[str, str | float | None]:
        return {
            "state": self.state.value,
            "bleed_before_db": self.crosstalk_db,
            "bleed_after_db": self.residual_db,
        }
