"""The result of every reader: a mixture, with the metadata needed to write results in the same format."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from icasep.dsp.mixture import Mixture
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_option
from icasep.io.byte_source import ByteSource
from icasep.io.formats import FORMAT_BY_SUFFIX, FORMATS, FormatFamily
from icasep.registry import MAX_SAMPLE_RATE_HZ
lazy from icasep.io.selection import ChannelSelection


class SkippedItem(NamedTuple):
    """Content of the file that is not part of the mixture, such as a time column or a title line."""

    name: str
    reason: str

    def to_dict(self) -> dict[str, str]:
        return {"what": self.name, "why": self.reason}


class Event(NamedTuple):
    """An annotation, with times in samples from the recording's first sample."""

    onset: float
    duration: float
    description: str


class FileLayout:
    """Format-specific details that a reader passes to the writers. Each format family has a subclass."""

    @property
    def has_events(self) -> bool:
        """Whether the file holds events that are not listed among the skipped items."""
        return False

    def reread(self, selection: ChannelSelection) -> Recording | None:
        """Select other channels of an in-memory input. Return None if the input is a file."""
        return None

    def get_passthrough_names(self, format: str) -> list[str]:
        """Return the names of the skipped items that are still copied to a new file in `format`."""
        return []

    def is_retimed(self, sample_rate: float | None) -> bool:
        """Whether a copy at `sample_rate` needs new timing fields."""
        return False

    def check_output_rate(self, sample_rate: float | None) -> None:
        """Raise if a file in the input's format, with its metadata, cannot have `sample_rate`."""

    def check_rewritable(self) -> None:
        """Raise if a program that a copy of this file needs cannot write it."""

    def is_suffix_compatible(self, format: str, suffix: str) -> bool:
        """Whether `suffix` is valid for a copy of this file, which is in `format`."""
        return FORMAT_BY_SUFFIX.get(suffix) == format


@dataclass(kw_only=True)
class Recording(Mixture):
    """The mixture of the selected channels, and where it came from."""

    files: list[Path]
    format: str
    """A key of `FORMATS`; `csv` for any table."""
    layout: FileLayout
    byte_source: ByteSource | None = None
    """None for several files, for a file that MNE reads and for an in-memory input."""
    skipped: list[SkippedItem] = field(default_factory=list)
    warnings: list[WarningRecord] = field(default_factory=list)
    alignment: list[dict[str, Any]] = field(default_factory=list)
    """For several files, the offset and clock drift of each, in the report's form."""

    @property
    def family(self) -> FormatFamily:
        return FORMATS[self.format].family

    def check_sample_rate(self) -> None:
        """Raise `InputError` if the sample rate exceeds `MAX_SAMPLE_RATE_HZ`."""
        if self.sample_rate and self.sample_rate > MAX_SAMPLE_RATE_HZ:
            raise InputError(
                f"The input's sample rate, {self.sample_rate:g} Hz, exceeds the limit of "
                f"{MAX_SAMPLE_RATE_HZ:g} Hz. Correct its header or its times, or set "
                f"{format_option('sample_rate')}."
            )
