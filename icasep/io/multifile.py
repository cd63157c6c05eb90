"""Combines several files into one multichannel recording, on the first file's timeline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.dsp.channel_subset import select_channels
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal, StackedSignal
from icasep.dsp.synchronization import ClockModel, TimelineMapping, Track, synchronize_tracks
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_list
from icasep.ica.scan.audio_detection import is_audio_by_metadata
from icasep.io.channel_labels import make_unique_names
from icasep.io.formats import AUDIO_FAMILY
from icasep.io.recording import Recording
from icasep.io.selection import ChannelSelection

BATCH_REMEDY = "To separate each file by itself, use `icasep batch`."
# A warning is given if the files' start times, or their end times, differ by at least this much.
PARTIAL_OVERLAP_SECONDS = 1


class _AlignedFile(NamedTuple):
    """One file's samples and marked intervals on the first file's timeline."""

    signal: Signal
    marked_intervals: dict[str, IntervalSet]
    clock: ClockModel
    duration_seconds: float


def combine_recordings(recordings: Sequence[Recording], selection: ChannelSelection) -> Recording:
    """Stack the channels of single-file recordings, name them after their files, and apply `selection`.

    Audio files are synchronised and resampled to the first. Other files must be mono, and have the same
    sample rate and length.
    """
    paths = [recording.files[0] for recording in recordings]
    warnings = [*recording.warnings for recording in recordings]
    if all(map(is_audio_recording, recordings)):
        aligned_files, alignment_warnings = _align_audio(recordings)
        warnings += alignment_warnings
    else:
        _check_stackable(recordings)
        duration_seconds = recordings[0].signal.sample_count / (recordings[0].sample_rate or 1)
        aligned_files = [
            _AlignedFile(recording.signal, recording.marked_intervals, ClockModel(), duration_seconds)
            for recording in recordings
        ]

    names = make_unique_names([*_make_channel_names(recording) for recording in recordings])
    if all(recording.family is AUDIO_FAMILY for recording in recordings):
        selection, selection_warnings = selection.match_audio_channels(names)
        warnings += selection_warnings
    try:
        selected_indices, skipped = selection.resolve_indices(names)
    except InputError as error:
        raise InputError(f"{format_list(paths)}: {error}") from None

    channel_origins = [
        (file_index, channel_index)
        for file_index, recording in enumerate(recordings)
        for channel_index in range(len(recording.channels))
    ]
    signals, channels = [], []
    marked_intervals: dict[str, IntervalSet] = {}
    discontinuities: set[int] = set()
    for index in selected_indices:
        file_index, channel_index = channel_origins[index]
        recording, aligned_file = recordings[file_index], aligned_files[file_index]
        signals.append(select_channels(aligned_file.signal, [channel_index]))
        channels.append(replace(recording.channels[channel_index], name=names[index]))
        discontinuities.update(recording.discontinuities)
        for reason, intervals in aligned_file.marked_intervals.items():
            marked_intervals[reason] = marked_intervals.get(reason, intervals) | intervals
    return Recording(
        StackedSignal(signals),
        channels,
        recordings[0].sample_rate,
        marked_intervals,
        sorted(discontinuities),
        files=paths,
        format=recordings[0].format,
        layout=recordings[0].layout,
        skipped=skipped,
        warnings=warnings,
        alignment=[file.clock.to_dict(file.duration_seconds) for file in aligned_files],
    )


def is_audio_recording(recording: Recording) -> bool:
    """Return whether the recording has both an audio format and an audio sample rate."""
    return recording.family is AUDIO_FAMILY and bool(is_audio_by_metadata(recording.sample_rate, ()))


def describe_unsynchronized_files(
    recordings: Sequence[Recording], groups: Sequence[dict[int, ClockModel]]
) -> str:
    """Return a clause that names the files outside the largest group from `synchronize_tracks`."""
    paths = {
        index: recordings[index].files[0] for index in sorted(index for group in groups for index in group)
    }
    largest_group = max(groups, key=len)
    if len(largest_group) == 1 and len(groups) > 2:
        return f"None of {format_list(list(paths.values()))} shares sound with another"
    synchronized = [path for index, path in paths.items() if index in largest_group]
    unsynchronized = [path for index, path in paths.items() if index not in largest_group]
    verb = "shares" if len(unsynchronized) == 1 else "share"
    return f"{format_list(unsynchronized)} {verb} no sound with {format_list(synchronized)}"


def _make_channel_names(recording: Recording) -> list[str]:
    stem, channel_count = recording.files[0].stem, recording.signal.channel_count
    return [stem] if channel_count == 1 else [f"{stem}_{number}" for number in range(1, channel_count + 1)]


def _align_audio(recordings: Sequence[Recording]) -> tuple[list[_AlignedFile], list[WarningRecord]]:
    """Map each file to the first file's timeline, and mark the intervals that it does not cover."""
    tracks = [Track(recording.signal, recording.sample_rate or 0) for recording in recordings]
    clocks, warnings = _estimate_clocks(recordings, tracks)
    sample_rate, sample_count = tracks[0].sample_rate, tracks[0].signal.sample_count
    mappings = [
        TimelineMapping.from_clock(track, clock, sample_rate)
        for track, clock in zip(tracks, clocks, strict=True)
    ]
    aligned_files = []
    for track, clock, mapping in zip(tracks, clocks, mappings, strict=True):
        uncovered = ~IntervalSet(sample_count, mappings[0].to_track_indices(mapping.timeline_ranges))
        marked_intervals = {"not_recorded": uncovered} if uncovered else {}
        signal = mappings[0].from_timeline(mapping.to_timeline(track.signal, mappings[0].stop))
        aligned_files.append(_AlignedFile(signal, marked_intervals, clock, track.duration_seconds))
    return aligned_files, warnings + _check_overlap(recordings, mappings, sample_rate)


def _estimate_clocks(
    recordings: Sequence[Recording], tracks: Sequence[Track]
) -> tuple[list[ClockModel], list[WarningRecord]]:
    """Return each track's clock. Raise InputError if the files are evidently not one recording."""
    groups = synchronize_tracks(tracks)
    clock_by_index = {**group for group in groups}
    clocks = [clock_by_index[index] for index in sorted(clock_by_index)]
    if len(groups) == 1:
        return clocks, []
    description = describe_unsynchronized_files(recordings, groups)
    # An uncorrelated mono track, as from a dead microphone, is accepted if it has the same rate and length.
    reference_tracks = [tracks[min(group)] for group in groups]
    rates_and_lengths = {(track.sample_rate, track.signal.sample_count) for track in reference_tracks}
    if len(rates_and_lengths) > 1 or any(track.signal.channel_count > 1 for track in reference_tracks[1:]):
        raise InputError(f"{description}, so they are not one recording. {BATCH_REMEDY}")
    message = f"{description}. They are equally long, so they are assumed to start together. {BATCH_REMEDY}"
    return clocks, [WarningRecord("no_shared_sound", message)]


def _check_overlap(
    recordings: Sequence[Recording], mappings: Sequence[TimelineMapping], sample_rate: float
) -> list[WarningRecord]:
    """Raise InputError if no time is common to all files, and return a warning if the overlap is partial."""
    spans = mappings[0].to_track_indices(np.array([(mapping.start, mapping.stop) for mapping in mappings]))
    start_times, end_times = (spans.T / sample_rate).tolist()
    overlap_start, overlap_end = max(start_times), min(end_times)
    if overlap_start >= overlap_end:
        raise InputError(
            f"{recordings[end_times.index(overlap_end)].files[0]} ends before "
            f"{recordings[start_times.index(overlap_start)].files[0]} begins. Give only files that overlap."
        )
    if max(overlap_start - min(start_times), max(end_times) - overlap_end) < PARTIAL_OVERLAP_SECONDS:
        return []
    message = (
        f"The result spans {recordings[0].files[0]}, and is separated only from {overlap_start:z.1f} to "
        f"{overlap_end:.1f} s, where all the files overlap. To keep each file whole, use `icasep debleed`."
    )
    return [WarningRecord("partial_overlap", message)]


def _check_stackable(recordings: Sequence[Recording]) -> None:
    """Require mono files of one sample rate and length, because only audio can be synchronised."""
    for recording in recordings:
        if recording.signal.channel_count > 1:
            raise InputError(
                f"{recording.files[0]} has {recording.signal.channel_count} channels. Unless they are all "
                f"audio, several inputs must have one channel each. {BATCH_REMEDY}"
            )
    rates = [
        f"{recording.sample_rate:g} Hz" if recording.sample_rate else "no rate" for recording in recordings
    ]
    lengths = [f"{recording.signal.sample_count} samples" for recording in recordings]
    for values, remedy in ((rates, "Resample"), (lengths, "Align and trim")):
        for recording, value in zip(recordings, values, strict=True):
            if value != values[0]:
                raise InputError(
                    f"{recordings[0].files[0]} has {values[0]} but {recording.files[0]} has {value}, "
                    f"so they are not one recording. {remedy} them to match, or use `icasep batch` for "
                    "separate recordings."
                )
