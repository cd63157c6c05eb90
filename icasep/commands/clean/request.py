"""The options of `clean` that say what to remove, parsed and validated."""

import re
from dataclasses import dataclass

from icasep.biosignal.classification import ARTIFACT_LABELS
from icasep.errors import InputError, OptionError
from icasep.formatting import format_count, format_option

# It labels no source: the beats are subtracted from the channels.
MATERNAL = "maternal"
ARTIFACT_NAMES = (*ARTIFACT_LABELS, MATERNAL)
_RANGE_PATTERN = re.compile(r"(?:source_)?(?P<first>[0-9]{1,9})(?:-(?P<last>[0-9]{1,9}))?")


@dataclass(frozen=True)
class RemovalRequest:
    """Each field is the option of the same name. Lists are text, as on the command line: `1,3-5`."""

    remove: str | None = None
    keep: str | None = None
    like: tuple[str, ...] = ()
    mains: bool = False
    artefacts: str | None = None

    def __post_init__(self) -> None:
        if self.remove is not None and self.keep is not None:
            raise OptionError(
                f"{format_option('remove')} and {format_option('keep')} are mutually exclusive. Give one."
            )
        if self.keep is not None and not _parse_ranges(self.keep, "keep"):
            raise OptionError(
                f"{format_option('keep')} names no source. Give numbers or ranges, as in 1,3 or 2-4."
            )
        _parse_ranges(self.remove or "", "remove")
        if self.artefacts is not None and not (self._names and set(self._names) <= set(ARTIFACT_NAMES)):
            raise OptionError(
                f"{format_option('artefacts')} takes any of {', '.join(ARTIFACT_NAMES)}, "
                f"not {self.artefacts!r}."
            )
        if self.includes_maternal and "heart" in self.labels:
            raise OptionError(
                f"{format_option('artefacts')} has both heart and maternal, but heart removes the foetus's "
                "heartbeat too. Give one."
            )

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys((self.artefacts or "").lower().replace(",", " ").split()))

    @property
    def labels(self) -> list[str]:
        """The distinct source labels in `artefacts`, in order."""
        return [name for name in self._names if name != MATERNAL]

    @property
    def includes_maternal(self) -> bool:
        return MATERNAL in self._names

    @property
    def is_only_maternal(self) -> bool:
        return self._names == [MATERNAL] and self == RemovalRequest(artefacts=self.artefacts)

    @property
    def includes_line_noise(self) -> bool:
        return self.mains or "line" in self.labels

    @property
    def needs_sources(self) -> bool:
        """False if only hum or the maternal heartbeat is named, since those are estimated on the channels."""
        if self.remove is not None or self.keep is not None or self.like or set(self.labels) - {"line"}:
            return True
        return not (self.includes_line_noise or self.includes_maternal)

    def resolve_removed_indices(self, source_count: int) -> list[int]:
        """Return the sorted zero-based indices of the sources that `remove` lists, or that `keep` omits."""
        option, text = ("remove", self.remove or "") if self.keep is None else ("keep", self.keep)
        ranges = _parse_ranges(text, option)
        for numbers in ranges:
            if numbers[-1] > source_count:
                raise InputError(
                    f"{format_option(option)} names source {numbers[-1]}, but the model has only "
                    f"{format_count(source_count, 'source')}."
                )
        indices = {number - 1 for numbers in ranges for number in numbers}
        return sorted(indices if self.keep is None else set(range(source_count)) - indices)


def _parse_ranges(text: str, option: str) -> list[range]:
    """Parse one-based source numbers, such as `1,3-5` or `source_02`."""
    ranges = []
    for item in text.replace(",", " ").split():
        match = _RANGE_PATTERN.fullmatch(item)
        first, last = (int(match["first"]), int(match["last"] or match["first"])) if match else (0, 0)
        if not 1 <= first <= last:
            raise OptionError(
                f"{format_option(option)} takes source numbers from 1, as in 1,3 or 2-4, not {item!r}."
            )
        ranges.append(range(first, last + 1))
    return ranges
