"""Channel selection: resolves `--channels`, or a saved model's channel names, to indices in a recording."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
lazy import csv
lazy from difflib import get_close_matches

from icasep.dsp.channels import Channel, compute_unit_factor
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_list, format_option
from icasep.io.channel_labels import DEFAULT_NAME_PATTERN, split_unit
from icasep.io.channel_roles import NON_SIGNAL_ROLES, WAVEFORM_ROLES, ChannelRole
from icasep.io.recording import SkippedItem

MAX_CHANNEL_COUNT = 100_000


class MissingChannelError(InputError):
    """The file is readable, but lacks a requested channel."""


class ChannelSelection(NamedTuple):
    """Which channels to read. With neither `expression` nor `model_names`, the reader takes every signal.

    In the methods, `names` lists all the channels of the file, and `roles` maps the index of each that is
    not a usable signal to the reason.
    """

    expression: str | None = None
    """Comma-separated names, 1-based numbers and ranges, as in `Fp1,3,5-8`."""
    model_names: Sequence[str] | None = None
    """The channels of a saved model, in its order."""
    encoding: str | None = None
    """The text encoding of a table."""
    transpose: bool = False
    """Whether the rows of a table or an array are its channels."""
    option_name: str = "channels"
    """The option that `expression` came from, for error messages."""
    holds_sources: bool = False
    """Whether the file holds sources, among which a ramp or a square wave is a signal."""

    @property
    def is_explicit(self) -> bool:
        return self.expression is not None or self.model_names is not None

    def match_audio_channels(self, names: Sequence[str]) -> tuple[ChannelSelection, list[WarningRecord]]:
        """Match a model's channels by position if their count agrees and none of their names does.

        Audio channels have only generated names, so a mismatch does not imply other sensors.
        """
        model_names = self.model_names
        if model_names is None or len(model_names) != len(names) or set(model_names) & set(names):
            return self, []
        pairs = [f"{name} as {model_name}" for name, model_name in zip(names, model_names, strict=True)]
        message = (
            "The audio has none of the model's channel names, so it is matched by position: "
            f"{format_list(pairs)}. If that is wrong, give the channels in the model's order."
        )
        return ChannelSelection(model_names=names), [WarningRecord("matched_by_position", message)]

    def adapt_to_roles(
        self, names: Sequence[str], roles: Mapping[int, str]
    ) -> tuple[ChannelSelection, list[WarningRecord]]:
        """Correct a selection whose channel numbers overlook the columns that are not signals."""
        if self.expression is None:
            return self._match_default_names(names, roles)
        return self._exclude_time_columns(self.expression, names, roles)

    def _exclude_time_columns(
        self, expression: str, names: Sequence[str], roles: Mapping[int, str]
    ) -> tuple[ChannelSelection, list[WarningRecord]]:
        """Warn of selected time columns, and drop them unless they are named or every column is selected."""
        option = format_option(self.option_name)
        indices = _parse_expression(expression, names, option)
        time_indices = [index for index in indices if roles.get(index) == ChannelRole.TIME]
        if len(time_indices) in (0, len(indices)):
            return self, []
        items = [item.casefold() for item in _split_expression(expression, names)]
        dropped = [
            index for index in time_indices if items != ["1-"] and names[index].casefold() not in items
        ]
        warnings = []
        for index in time_indices:
            clause = f"{option} includes the time column, {names[index]} (number {index + 1})"
            if index in dropped:
                message = f"{clause}, which is left out. If it is a signal, give its name, not its number."
                warnings.append(WarningRecord("time_skipped", message))
            else:
                message = (
                    f"{clause}, so the sources may be ramps, and cleaning alters it. Select only signals."
                )
                warnings.append(WarningRecord("time_fitted", message))
        numbers = [str(index + 1) for index in indices if index not in dropped]
        return self._replace(expression=",".join(numbers)), warnings

    def _match_default_names(
        self, names: Sequence[str], roles: Mapping[int, str]
    ) -> tuple[ChannelSelection, list[WarningRecord]]:
        """Match a model's `channel_N` names by position if they do not refer to signals in this file.

        A default name encodes a column number, which shifts when a time column is added or removed.
        """
        model_names = self.model_names or ()
        non_signals = {
            names[index]: role for index, role in roles.items() if role in NON_SIGNAL_ROLES - WAVEFORM_ROLES
        }
        default_names = [name for name in model_names if DEFAULT_NAME_PATTERN.fullmatch(name)]
        if all(name in names and name not in non_signals for name in default_names):
            return self, []
        active_signals = [name for index, name in enumerate(names) if index not in roles]
        all_signals = [name for name in names if name not in non_signals]
        for candidates in (active_signals, all_signals):
            if len(candidates) == len(model_names) == len(default_names):
                matched_names, warning = _match_by_position(model_names, candidates)
                return self._replace(model_names=matched_names), [warning]
        if conflicts := [name for name in default_names if name in non_signals]:
            raise MissingChannelError(
                f"the model needs {conflicts[0]}, but that column holds {non_signals[conflicts[0]]}. The "
                f"signals are {format_list(active_signals) or 'none'}, and the model has {len(model_names)}. "
                "Give it the columns that the model was fitted to, or fit a new model to it."
            )
        return self, []

    def resolve_explicit_indices(self, names: Sequence[str]) -> list[int] | None:
        """Return the indices of the requested channels, or None if the selection is not explicit."""
        if self.expression is not None:
            return _parse_expression(self.expression, names, format_option(self.option_name))
        if self.model_names is not None:
            return _find_model_channels(self.model_names, names)
        return None

    def resolve_indices(
        self, names: Sequence[str], roles: Mapping[int, str] | None = None
    ) -> tuple[list[int], list[SkippedItem]]:
        """Return the indices of the channels to read, and the reason why each other one is skipped."""
        roles = roles or {}
        indices = self.resolve_explicit_indices(names)
        if indices is None:
            signal_roles = {None, *WAVEFORM_ROLES} if self.holds_sources else {None}
            indices = [index for index in range(len(names)) if roles.get(index) in signal_roles]
        skipped_indices = sorted(set(range(len(names))) - set(indices))
        skipped = [
            SkippedItem(names[index], str(roles.get(index, "not selected"))) for index in skipped_indices
        ]
        if not indices:
            contents = format_list([f"{name} ({reason})" for name, reason in skipped])
            option = format_option(self.option_name)
            raise InputError(f"it holds no signal, only {contents}. Select channels with {option}.")
        return indices, skipped


def _match_by_position(model_names: Sequence[str], candidates: list[str]) -> tuple[list[str], WarningRecord]:
    """Pair default names, in numeric order, with `candidates`, and return those in the model's order."""
    numeric_order = sorted(model_names, key=lambda name: (len(name), name))
    matches = dict(zip(numeric_order, candidates, strict=True))
    pairs = [f"{matches[name]} as {name}" for name in model_names]
    message = (
        "The model's channels have only default names, so signals are matched by position: "
        f"{format_list(pairs)}. If that is wrong, give them in the model's order."
    )
    return [matches[name] for name in model_names], WarningRecord("matched_by_position", message)


def _find_model_channels(model_names: Sequence[str], names: Sequence[str]) -> list[int]:
    """Look up each model channel by its exact name, or else by a unique one that differs only in unit."""
    index_by_name = {name: index for index, name in enumerate(names)}
    for model_name in [name for name in model_names if name not in index_by_name]:
        candidates = [
            index
            for index, name in enumerate(names)
            if name not in model_names and _is_same_channel(name, model_name)
        ]
        if len(candidates) == 1 and candidates[0] not in map(index_by_name.get, model_names):
            index_by_name[model_name] = candidates[0]
    if missing_names := [name for name in model_names if name not in index_by_name]:
        raise MissingChannelError(
            f"no channel is named {format_list(missing_names)}, which the model needs. "
            f"The channels are {format_list(names)}. "
            "Give it the model's channels under the model's names, or fit a new model to it."
        )
    return [index_by_name[name] for name in model_names]


def _is_same_channel(label: str, other_label: str) -> bool:
    """Compare two labels, ignoring units that are convertible or that only one of them states."""
    (name, unit), (other_name, other_unit) = split_unit(label), split_unit(other_label)
    return name == other_name and compute_unit_factor(Channel("", unit), Channel("", other_unit)) is not None


def _parse_expression(expression: str, names: Sequence[str], option: str) -> list[int]:
    """Resolve a CSV list of channels and ranges. `option` is its source, as spelt in error messages."""
    indices = [*_parse_item(item, names, option) for item in _split_expression(expression, names)]
    if not indices:
        raise InputError(f"{option} names no channel. Give names, numbers or ranges, as in Fp1,3,5-8.")
    if len(set(indices)) < len(indices):
        duplicate = next(index for index in indices if indices.count(index) > 1)
        raise InputError(f"{option} lists {names[duplicate]} twice. Give each channel once.")
    return indices


def _split_expression(expression: str, names: Sequence[str]) -> list[str]:
    if expression in names:
        return [expression]
    items = next(csv.reader([" ".join(expression.split())], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def _parse_item(item: str, names: Sequence[str], option: str) -> Sequence[int]:
    """Resolve one channel, or an inclusive range whose end may be omitted."""
    if (index := _find_channel(item, names)) is not None:
        return [index]
    # Names can contain hyphens, so each is tried as the range operator.
    for hyphen in re.finditer("-", item):
        first_item, last_item = item[: hyphen.start()].strip(), item[hyphen.end() :].strip()
        first = _find_channel(first_item, names)
        last = _find_channel(last_item, names) if last_item else len(names) - 1
        if first is not None and last is not None and first <= last:
            return range(first, last + 1)
    remedy = f"Give numbers from 1 to {len(names)}, ranges such as 1-2, or names: {format_list(names)}."
    is_numeric = re.fullmatch("[0-9 -]+", item)
    if not is_numeric and (suggestions := _suggest_channels(item, names)):
        remedy = f"Give its full name or its number. Closest: {format_list(suggestions)}."
    raise MissingChannelError(f"{option}: there is no channel {item!r}. {remedy}")


def _suggest_channels(item: str, names: Sequence[str]) -> list[str]:
    """Describe the channels whose names contain `item`, or else resemble it."""
    descriptions = {name.casefold(): f"{name!r} ({number})" for number, name in enumerate(names, 1)}
    query = item.casefold()
    matches = [name for name in descriptions if query in name] or get_close_matches(query, descriptions)
    return [descriptions[name] for name in matches]


def _find_channel(item: str, names: Sequence[str]) -> int | None:
    """Look up a 1-based number, an exact name or a unique case-insensitive name, in that order.

    Numbers take precedence over a numeric header, so that a range is unambiguous.
    """
    if re.fullmatch("[0-9]{1,9}", item) and 1 <= int(item) <= len(names):
        return int(item) - 1
    if item == "0":
        return None
    if item in names:
        return names.index(item)
    matches = [index for index, name in enumerate(names) if name.casefold() == item.casefold()]
    return matches[0] if len(matches) == 1 else None
