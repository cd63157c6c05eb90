"""The reasons for which a channel or a table column is excluded from the mixture."""

from enum import StrEnum


class ChannelRole(StrEnum):
    """What a column holds instead of a usable signal. The values appear in the report's `skipped` list."""

    TIME = "time"
    COUNTER = "an index or counter"
    TEXT = "text"
    MARKER = "markers"
    TRIGGER = "status or triggers"
    AXIS = "an axis"
    RAMP = "a ramp"
    IDENTIFIER = "identifiers"
    STATUS_CODE = "a status or counter"
    DIGITAL_LINE = "a digital line"
    CONSTANT = "constant"
    EMPTY = "empty"
    MOSTLY_EMPTY = "mostly empty"


# These are signal channels that carry no information in this recording.
INACTIVE_ROLES = frozenset({ChannelRole.CONSTANT, ChannelRole.EMPTY, ChannelRole.MOSTLY_EMPTY})
NON_SIGNAL_ROLES = frozenset(ChannelRole) - INACTIVE_ROLES
# A source can have these shapes, and the other sources of its file do not contain it.
WAVEFORM_ROLES = frozenset({ChannelRole.RAMP, ChannelRole.DIGITAL_LINE})
