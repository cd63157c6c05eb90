"""The common timeline of a group of synchronised tracks."""

from collections.abc import Sequence

import numpy as np

from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.dsp.synchronization import ClockModel, TimelineMapping, Track


class Timeline:
    """It has the highest sample rate of the tracks, and holds every sample of each of them once."""

    def __init__(self, tracks: Sequence[Track], clocks: Sequence[ClockModel]) -> None:
        self.sample_rate = max(track.sample_rate for track in tracks)
        mappings = [
            TimelineMapping.from_clock(track, clock, self.sample_rate)
            for track, clock in zip(tracks, clocks, strict=True)
        ]
        origin = min(mapping.start for mapping in mappings)
        self._mappings = [mapping._replace(start=mapping.start - origin) for mapping in mappings]
        self.sample_count = max(mapping.stop for mapping in self._mappings)

    def map_from_track(self, track_index: int, signal: Signal) -> Signal:
        """Map `signal` from a track's clock to the timeline, with zeros where the track was not recorded."""
        return self._mappings[track_index].to_timeline(signal, self.sample_count)

    def map_to_track(self, track_index: int, signal: Signal) -> Signal:
        """Map `signal` from the timeline to a track's clock and length."""
        return self._mappings[track_index].from_timeline(signal)

    def get_recorded_intervals(self, track_index: int) -> IntervalSet:
        """Return the timeline samples that a track covers: from its start to its end, less its gaps."""
        return IntervalSet(self.sample_count, self._mappings[track_index].timeline_ranges)

    def from_track_index(self, track_index: int, index: int) -> int:
        """Convert a sample index of a track to a timeline index."""
        mapping = self._mappings[track_index]
        shift = mapping.part_shifts[mapping.part_ranges[1:, 0].searchsorted(index, "right")]
        return mapping.start + round((index + float(shift)) * mapping.resampling_ratio)

    def to_first_track_index(self, index: int) -> int:
        """Convert a timeline index to a sample index of the first track, which is negative before it."""
        return int(self._mappings[0].to_track_indices(np.array(index)))
