"""The report of `debleed`: one row per channel, the warnings and the verdict."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from icasep import __version__
from icasep.commands.debleed.options import DebleedOptions
from icasep.dsp.synchronization import ClockModel
from icasep.errors import WarningRecord
from icasep.formatting import format_list, format_option, select_for_caller
from icasep.io.multifile import describe_unsynchronized_files
from icasep.io.recording import Recording
from icasep.multitrack.states import RESIDUAL_CODE, ChannelResult, ChannelState
from icasep.multitrack.tracks import GroupSegments, TrackResult
from icasep.report.document import Report

# A track in one of these states was not found to contain another track's sound.
_STATES_WITHOUT_BLEED = (ChannelState.NO_CROSSTALK, ChannelState.SILENT, ChannelState.REFERENCE)


class _ChannelRow(NamedTuple):
    file_name: str
    channel_number: int
    display_name: str
    result: ChannelResult

    def to_dict(self) -> Report:
        identity = {"file": self.file_name, "channel": self.channel_number, "name": self.display_name}
        return {**identity, **self.result.to_dict(), "reverberation_removed_db": None, "active_segments": []}


def build_debleed_report(
    recordings: Sequence[Recording],
    results: Sequence[TrackResult],
    groups: Sequence[dict[int, ClockModel]],
    group_segments: Sequence[GroupSegments],
    options: DebleedOptions,
) -> Report:
    """Build the contents of report.json. `groups` is the result of `synchronize_tracks`."""
    rows = list(_iterate_rows(recordings, results))
    segments = [*_describe_segments(recordings, rows, group) for group in group_segments]
    warnings = [
        *_warn_of_unrelated_files(recordings, results, groups),
        *_warn_of_unused_references(recordings, results, groups, options),
        *_warn_of_channel_states(rows),
        *_warn_of_residual(rows, segments),
    ]
    reference_names = [
        row.file_name
        for row in rows
        if row.result.state is ChannelState.REFERENCE and row.channel_number == 1
    ]
    return {
        # The key `format_version` would imply the schema of a separation report.
        "tracks_format_version": 1,
        "icasep_version": __version__,
        "command": "debleed",
        "options": options.to_dict(reference_names),
        "verdict": _select_verdict(rows, warnings),
        "warnings": [warning.to_dict() for warning in warnings],
        "input": {
            "files": [str(recording.files[0]) for recording in recordings],
            "sample_rates": [recording.sample_rate for recording in recordings],
            "samples": [recording.signal.sample_count for recording in recordings],
            "alignment": [result.clock.to_dict(result.track.duration_seconds) for result in results],
        },
        "tracks": [row.to_dict() for row in rows],
        "unreliable_segments": segments,
        "outputs": [name for name in make_file_names(recordings) if name not in reference_names],
    }


def make_file_names(recordings: Sequence[Recording]) -> list[str]:
    """Return a unique name for each recording. A reference may share its file name with an earlier one."""
    names: list[str] = []
    for recording in recordings:
        path = recording.files[0]
        names.append(str(path.absolute()) if path.name in names else path.name)
    return names


def _iterate_rows(recordings: Sequence[Recording], results: Sequence[TrackResult]) -> Iterator[_ChannelRow]:
    for file_name, result in zip(make_file_names(recordings), results, strict=True):
        is_mono = len(result.channel_results) == 1
        for number, channel_result in enumerate(result.channel_results, 1):
            display_name = file_name if is_mono else f"{file_name} (channel {number})"
            yield _ChannelRow(file_name, number, display_name, channel_result)


def _describe_segments(
    recordings: Sequence[Recording], rows: Sequence[_ChannelRow], group: GroupSegments
) -> Iterator[Report]:
    file_names = make_file_names(recordings)
    names = [
        row.display_name
        for index in group.track_indices
        for row in rows
        if row.file_name == file_names[index]
    ]
    sample_rate = recordings[group.track_indices[0]].sample_rate
    for segment in group.segments:
        yield segment.to_dict(sample_rate) | {"tracks": [names[index] for index in segment.indices]}


def _select_verdict(rows: Sequence[_ChannelRow], warnings: Sequence[WarningRecord]) -> str:
    states = {row.result.state for row in rows}
    if ChannelState.TOO_SHORT in states and ChannelState.CLEANED not in states:
        return "failed"
    return "partial" if warnings else "separated"


def _warn_of_unrelated_files(
    recordings: Sequence[Recording], results: Sequence[TrackResult], groups: Sequence[dict[int, ClockModel]]
) -> Iterator[WarningRecord]:
    track_groups = [
        {index: clock for index, clock in group.items() if not results[index].is_reference}
        for group in groups
    ]
    groups = [group for group in track_groups if group]
    # An unplugged input or timecode is ignored if at least two other tracks remain.
    active_groups = [group for group in groups if len(group) > 1 or results[min(group)].has_sound]
    compared_groups = active_groups if sum(map(len, active_groups)) > 1 else groups
    if len(compared_groups) > 1:
        description = describe_unsynchronized_files(recordings, compared_groups)
        yield WarningRecord(
            "no_shared_sound",
            f"{description}, so there is no bleed between them. If there should be, check the files.",
        )


def _warn_of_unused_references(
    recordings: Sequence[Recording],
    results: Sequence[TrackResult],
    groups: Sequence[dict[int, ClockModel]],
    options: DebleedOptions,
) -> Iterator[WarningRecord]:
    unused_paths = []
    for group in groups:
        states = {channel.state for index in group for channel in results[index].channel_results}
        if states.issubset(_STATES_WITHOUT_BLEED):
            unused_paths += [recordings[index].files[0] for index in group if results[index].is_reference]
    if unused_paths:
        remedy = f"Check that {format_option('reference')} is what was played during this recording"
        yield WarningRecord(
            "reference_not_found",
            f"No track was found to contain {format_list(unused_paths)}, so that sound was not removed. "
            f"{remedy}{'' if options.align else ', and that it is synchronous with the tracks'}.",
        )


def _warn_of_channel_states(rows: Sequence[_ChannelRow]) -> Iterator[WarningRecord]:
    separate = select_for_caller(command="`icasep separate`", python="icasep.separate")
    if names := [row.display_name for row in rows if row.result.state is ChannelState.NOT_CLOSE]:
        yield WarningRecord(
            "not_close",
            "These microphones are not close to one source each, so they were left unchanged to lose no "
            f"voice: {format_list(names)}. Use {separate}, which writes each source separately.",
        )
    if names := [row.display_name for row in rows if row.result.state is ChannelState.SAME_SOURCE]:
        yield WarningRecord(
            "same_sound",
            "These channels contain the same source throughout, so they need no cleaning if there is only "
            f"one speaker: {format_list(names)}. If several speakers share the microphones, use "
            f"{separate}.",
        )
    if names := [row.display_name for row in rows if row.result.state is ChannelState.TOO_SHORT]:
        yield WarningRecord(
            "too_short", f"Too short to clean: {format_list(names)}. Give the whole recording."
        )


def _warn_of_residual(rows: Sequence[_ChannelRow], segments: Sequence[Report]) -> Iterator[WarningRecord]:
    failed_names = {*segment["tracks"] for segment in segments}
    names = [
        row.display_name
        for row in rows
        if row.result.has_audible_residual or row.display_name in failed_names
    ]
    if names:
        yield WarningRecord(
            RESIDUAL_CODE,
            f"Bleed is still audible in {format_list(names)}. Only sound that another track holds can be "
            "removed, so add any missing microphone, give what a loudspeaker played as "
            f"{format_option('reference')}, and use the tracks from before any gate, noise reduction or "
            "clipping.",
        )
