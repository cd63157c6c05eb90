"""The active segments of the cleaned tracks, and their mapping to the first track's clock."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from icasep.dsp.activity import find_active_segments, measure_speech_power
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.io.rttm import make_speaker_names
from icasep.multitrack.states import ChannelState
from icasep.multitrack.timeline import Timeline
from icasep.multitrack.tracks import TrackResult
from icasep.pipeline.guide import SpeakerSegments

# A channel in one of these states has no speaker of its own.
_STATES_WITHOUT_SPEAKER = (
    ChannelState.VACANT,
    ChannelState.AMBIENT,
    ChannelState.SILENT,
    ChannelState.MIXDOWN,
    ChannelState.NOT_CLOSE,
)


def detect_track_segments(result: TrackResult, cleaned: Signal) -> list[list[list[float]]]:
    """Return each channel's active segments, in seconds on the track's own clock."""
    sample_rate = result.track.sample_rate
    power = input_power = measure_speech_power(cleaned, sample_rate)
    if result.load_crosstalk:
        input_power = measure_speech_power(result.track.signal, sample_rate)
    return [
        [] if channel.state in _STATES_WITHOUT_SPEAKER else find_active_segments(row, input_row, sample_rate)
        for channel, row, input_row in zip(result.channel_results, power, input_power, strict=True)
    ]


def merge_speaker_segments(
    results: Sequence[TrackResult],
    groups: Sequence[Collection[int]],
    file_names: Sequence[str],
    segments: Sequence[Sequence[list[list[float]]]],
) -> SpeakerSegments:
    """Map `segments[track][channel]` to the first track's clock, and unite the channels of each speaker.

    A speaker is named after their first channel's file. Segments are limited to the first track's duration.
    """
    first = results[0].track
    timeline = Timeline([result.track for result in results], [result.clock for result in results])
    group_indices = {track_index: index for index, group in enumerate(groups) for track_index in group}
    names: list[str] = []
    intervals: list[IntervalSet] = []
    index_by_speaker: dict[object, int] = {}
    for track_index, result in enumerate(results):
        stem, is_mono = Path(file_names[track_index]).stem, len(result.channel_results) == 1
        for channel, channel_result in enumerate(result.channel_results):
            source_index = channel_result.source_index
            key = len(names) if source_index is None else (group_indices[track_index], source_index)
            index = index_by_speaker.setdefault(key, len(names))
            if index == len(names):
                names.append(stem if is_mono else f"{stem}_{channel + 1}")
                intervals.append(IntervalSet(first.signal.sample_count))
            samples = np.rint(np.ravel(segments[track_index][channel]) * result.track.sample_rate)
            edges = [timeline.from_track_index(track_index, int(sample)) for sample in samples]
            recorded = IntervalSet(timeline.sample_count, edges) - ~timeline.get_recorded_intervals(
                track_index
            )
            edges = [timeline.to_first_track_index(edge) for edge in recorded.ranges.ravel().tolist()]
            intervals[index] |= IntervalSet(first.signal.sample_count, edges)
    return {
        name: (each.drop_shorter_than(round(first.sample_rate / 1000)).ranges / first.sample_rate).tolist()
        for name, each in zip(make_speaker_names(names), intervals, strict=True)
    }
