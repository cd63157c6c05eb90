"""Crosstalk cancellation for tracks that have different clocks, sample rates and channel counts.

The crosstalk is estimated on a common timeline and mapped back to each track's clock. Only that estimate is
resampled, so a track's target never passes through a resampler.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import map_blocks
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.dsp.synchronization import ClockModel, Track
from icasep.ica.audit.segments import UnreliableSegment
from icasep.multitrack.crosstalk import ChannelLayout, estimate_crosstalk
from icasep.multitrack.levels import measure_levels
from icasep.multitrack.segmentation import MIN_FIT_SECONDS
from icasep.multitrack.states import ChannelResult, ChannelState
from icasep.multitrack.timeline import Timeline
lazy from icasep.multitrack.late_reverberation import estimate_late_reverberation, measure_relative_level


@dataclass(frozen=True)
class TrackResult:
    track: Track
    clock: ClockModel
    channel_results: list[ChannelResult]
    load_crosstalk: Callable[[], Signal] | None = None
    """Returns the crosstalk on the track's clock. It is deferred because resampling uses temporary files."""

    @property
    def is_silent(self) -> bool:
        return all(result.state is ChannelState.SILENT for result in self.channel_results)

    @cached_property
    def has_sound(self) -> bool:
        """False for silence and for a steady signal such as timecode, which no microphone need hear."""
        if self.is_silent:
            return False
        signal = MappedSignal(self.track.signal, _to_finite_float32)
        is_long_enough = self.track.duration_seconds >= MIN_FIT_SECONDS
        return (
            not is_long_enough
            or len(measure_levels(signal, self.track.sample_rate).find_steady_channels())
            < signal.channel_count
        )

    @property
    def is_reference(self) -> bool:
        return self.channel_results[0].state is ChannelState.REFERENCE

    def render_output(self, *, peak_limit: float, dereverb: bool) -> tuple[Signal, list[float | None]]:
        """Return the track without its crosstalk and, if `dereverb`, its late reverberation.

        The subtraction takes no sample beyond ±`peak_limit`, or further beyond it than the input was. The
        second result is the level of the removed reverberation in each channel, in dB relative to the output.
        """
        signal = self.track.signal
        if self.load_crosstalk:
            signal = _subtract_with_limit(signal, self.load_crosstalk(), peak_limit)
        if not dereverb:
            return signal, [None] * signal.channel_count
        reverberation = estimate_late_reverberation(signal, self.track.sample_rate)
        signal = _subtract_with_limit(signal, reverberation, peak_limit)
        return signal, measure_relative_level(reverberation, signal)


class GroupSegments(NamedTuple):
    """The unreliable segments of one group of tracks, on the clock of its first track."""

    track_indices: list[int]
    segments: list[UnreliableSegment]
    """Their samples are negative before that track starts. Their indices count the group's channels."""


def estimate_track_crosstalk(
    tracks: Sequence[Track],
    groups: Sequence[dict[int, ClockModel]],
    progress: Callable[[float], None],
    reference_indices: Collection[int] = (),
    max_reduction_db: float | None = None,
) -> tuple[list[TrackResult], list[GroupSegments]]:
    """Estimate and audit the crosstalk in every channel, and return the results by track and by group.

    Parameters
    ----------
    groups : sequence of dict
        The result of `synchronize_tracks(tracks)`. Each group is processed separately.
    progress : callable
        Receives the completed fraction of the current group.
    reference_indices : collection of int
        The tracks that are only subtracted from the others.
    max_reduction_db : float, optional
        The limit of the crosstalk's attenuation.
    """
    results: dict[int, TrackResult] = {}
    group_segments = []
    for group in groups:
        group_tracks = [tracks[index] for index in group]
        is_reference = [index in reference_indices for index in group]
        group_results, segments = _process_group(
            group_tracks, list(group.values()), is_reference, progress, max_reduction_db
        )
        group_segments.append(GroupSegments(list(group), segments))
        if is_reference == [False] and len(groups) > 1:
            group_results = [_mark_unrelated(group_results[0])]
        results |= zip(group, group_results, strict=True)
    return [results[index] for index in range(len(tracks))], group_segments


def _process_group(
    tracks: Sequence[Track],
    clocks: Sequence[ClockModel],
    is_reference: Sequence[bool],
    progress: Callable[[float], None],
    max_reduction_db: float | None,
) -> tuple[list[TrackResult], list[UnreliableSegment]]:
    timeline = Timeline(tracks, clocks)
    channel_counts = [track.signal.channel_count for track in tracks]
    track_channels = [list(range(*edges)) for edges in pairwise(accumulate(channel_counts, initial=0))]
    reference_channels = [*channels for channels in compress(track_channels, is_reference)]
    crosstalk, segments = None, list[UnreliableSegment]()
    is_too_short = timeline.sample_count < MIN_FIT_SECONDS * timeline.sample_rate
    if channel_counts == [1] and not any(
        map_blocks(tracks[0].signal, lambda block: replace_nonfinite(block).any())
    ):
        channel_results = [ChannelResult(ChannelState.SILENT)]
    elif is_too_short or channel_counts == [1] or all(is_reference):
        state = ChannelState.TOO_SHORT if is_too_short else ChannelState.NO_CROSSTALK
        channel_results = [ChannelResult(state)] * sum(channel_counts)
    else:
        signals = [
            timeline.map_from_track(index, MappedSignal(track.signal, _to_finite_float32))
            for index, track in enumerate(tracks)
        ]
        layout = ChannelLayout(
            recorded=[
                *[timeline.get_recorded_intervals(index)] * count
                for index, count in enumerate(channel_counts)
            ],
            stereo_pairs=[channels for channels in track_channels if len(channels) == 2],
            reference_channels=reference_channels,
        )
        crosstalk, channel_results, segments = estimate_crosstalk(
            StackedSignal(signals), timeline.sample_rate, layout, progress, max_reduction_db
        )
    for channel in reference_channels:
        channel_results[channel] = ChannelResult(ChannelState.REFERENCE)

    track_results = []
    for index, (track, clock, channels) in enumerate(zip(tracks, clocks, track_channels, strict=True)):
        results = [channel_results[channel] for channel in channels]
        load_crosstalk = None
        if crosstalk is not None and any(result.is_changed for result in results):
            load_crosstalk = partial(timeline.map_to_track, index, select_channels(crosstalk, channels))
        track_results.append(TrackResult(track, clock, results, load_crosstalk))

    to_track_index = timeline.to_first_track_index
    return track_results, [
        segment._replace(start=to_track_index(segment.start), stop=to_track_index(segment.stop))
        for segment in segments
    ]


def _mark_unrelated(result: TrackResult) -> TrackResult:
    """Relabel an unchanged track that shares no sound with the others, even if its channels are alike."""
    if not result.has_sound or any(channel.crosstalk_db is not None for channel in result.channel_results):
        return result
    channel_results = [channel._replace(state=ChannelState.UNRELATED) for channel in result.channel_results]
    return TrackResult(result.track, result.clock, channel_results)


def _to_finite_float32(block: Array) -> Array:
    return replace_nonfinite(block).astype(np.float32, copy=False)


def _subtract_with_limit(signal: Signal, interference: Signal, peak_limit: float) -> Signal:
    def subtract_block(block: Array) -> Array:
        x, estimate = np.split(block, 2)
        return np.asarray((x - estimate).clip(np.minimum(x, -peak_limit), np.maximum(x, peak_limit)))

    return MappedSignal(StackedSignal([signal, interference]), subtract_block, signal.channel_count)
