"""Division of a multitrack recording into segments, each of which gets its own crosstalk filters."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.multitrack.change_points import detect_change_points
from icasep.multitrack.channel_grouping import ChannelGrouping
from icasep.multitrack.channel_sets import ChannelSet, build_channel_sets, split_channel_set
from icasep.multitrack.levels import ChannelLevels

# Refitting this often tracks speakers who move slowly.
SEGMENT_SECONDS = 60
CROSSFADE_SECONDS = 0.005
MIN_FIT_SECONDS = 1


class Segment(NamedTuple):
    start: int
    stop: int
    channel_sets: list[ChannelSet]
    """Empty if there is nothing to fit."""
    stationary_range: tuple[int, int]
    """The surrounding samples in which all those channels are recording and no path changes."""
    change_points: list[int]
    """Those of `start` and `stop` at which a path changes."""


def iterate_segments(
    mixture: Signal,
    sample_rate: float,
    levels: ChannelLevels,
    grouping: ChannelGrouping,
    recorded: Sequence[IntervalSet],
) -> Iterator[Segment]:
    """Split where a channel starts or stops, at change points, and about every `SEGMENT_SECONDS`.

    `recorded` holds the samples that each channel covers. Only its gaps of a segment or more cause a split.
    """
    crossfade_length = round(CROSSFADE_SECONDS * sample_rate)
    spans = [intervals.fill_gaps(round(SEGMENT_SECONDS * sample_rate)).ranges for intervals in recorded]
    boundaries = np.unique(np.r_[0, np.concatenate(spans).ravel(), mixture.sample_count]).tolist()
    for start, stop in pairwise(boundaries):
        current_spans = [ranges[(ranges[:, 0] <= start) & (stop <= ranges[:, 1])] for ranges in spans]
        channel_sets = build_channel_sets(grouping, np.array([span.size > 0 for span in current_spans]))
        input_ranges = [
            *current_spans[channel] for channel_set in channel_sets for channel in channel_set.inputs
        ]
        overlap_start = int(max((span[0] for span in input_ranges), default=0))
        overlap_stop = int(min((span[1] for span in input_ranges), default=0))
        if overlap_stop - overlap_start < MIN_FIT_SECONDS * sample_rate:
            channel_sets = []

        change_points = []
        if channel_sets:
            channels = channel_sets[0].inputs
            change_points = detect_change_points(mixture, levels, channels, sample_rate, start, stop)

        for range_start, range_stop in pairwise([start, *change_points, stop]):
            stationary_range = (
                range_start if range_start in change_points else overlap_start,
                range_stop + crossfade_length if range_stop in change_points else overlap_stop,
            )
            for edges in split_range(range_start, range_stop, sample_rate):
                changing_edges = [edge for edge in edges if edge in change_points]
                source_power = levels.estimate_source_power(*edges)
                clusters = [*split_channel_set(each, levels.coupling, source_power) for each in channel_sets]
                yield Segment(*edges, clusters, stationary_range, changing_edges)


def split_range(start: int, stop: int, sample_rate: float) -> Iterator[tuple[int, int]]:
    """Split a range of samples into equal ranges of about `SEGMENT_SECONDS`."""
    segment_count = max(1, round((stop - start) / sample_rate / SEGMENT_SECONDS))
    return pairwise(np.linspace(start, stop, segment_count + 1).astype(int).tolist())
