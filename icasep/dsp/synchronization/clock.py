"""The clock of a recorder, and the mapping of its samples to a timeline that other recorders share.

The timeline is the union of what the recorders kept. A pause, a cut or a dropped buffer is therefore a gap in
its own track, and inserted silence or a repeated buffer is a gap in all the other tracks.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.resampling import SlicedSignal, SplicedSignal, resample_signal
from icasep.dsp.signal import Signal

SHIFT_DECIMALS = 2


class Track(NamedTuple):
    """The audio of one recorder, with any number of channels."""

    signal: Signal
    sample_rate: float

    @property
    def duration_seconds(self) -> float:
        return self.signal.sample_count / self.sample_rate


class Gap(NamedTuple):
    """Time that is missing from a track. Both values are on the track's own clock."""

    position_seconds: float
    """The time in the file, which does not count earlier gaps."""
    duration_seconds: float


class ClockModel(NamedTuple):
    """A recorder's time t' = rate_ratio · (t - offset_seconds), where t is the time on the timeline.

    The time in its file is t' less the gaps before t'.
    """

    offset_seconds: float = 0
    rate_ratio: float = 1
    gaps: tuple[Gap, ...] = ()

    def compose_with(self, other: ClockModel) -> ClockModel:
        """Express `other`, which is relative to this clock's t', relative to the timeline."""
        offset_seconds = self.offset_seconds + other.offset_seconds / self.rate_ratio
        return ClockModel(offset_seconds, self.rate_ratio * other.rate_ratio, other.gaps)

    def invert(self) -> ClockModel:
        """Return the timeline's clock relative to t'. It has no gaps."""
        return ClockModel(-self.offset_seconds * self.rate_ratio, 1 / self.rate_ratio)

    def shift(self, seconds: float) -> ClockModel:
        return self._replace(offset_seconds=self.offset_seconds + seconds)

    def insert_gap(self, time_seconds: float, gap_seconds: float, duration_seconds: float) -> ClockModel:
        """Lengthen the timeline by `gap_seconds` at `time_seconds`, for a file of `duration_seconds`."""
        position = (time_seconds - self.offset_seconds) * self.rate_ratio
        if position <= 0:
            return self.shift(gap_seconds)
        for gap in self.gaps:
            position -= min(max(position - gap.position_seconds, 0), gap.duration_seconds)
            if math.isclose(position, gap.position_seconds):
                position = gap.position_seconds
        if position >= duration_seconds:
            return self
        durations = dict(self.gaps)
        durations[position] = durations.get(position, 0) + gap_seconds * self.rate_ratio
        return self._replace(gaps=tuple(Gap(*item) for item in sorted(durations.items())))

    def to_dict(self, duration_seconds: float) -> dict[str, Any]:
        """Return the report's record for a file of `duration_seconds`."""
        edges = [0.0, *(gap.position_seconds for gap in self.gaps), duration_seconds]
        missing_seconds = np.cumsum([0, *(gap.duration_seconds for gap in self.gaps)])
        # Adding 0.0 turns -0.0 into 0.0.
        offsets = (np.round(self.offset_seconds + missing_seconds / self.rate_ratio, 6) + 0.0).tolist()
        return {
            "offset_seconds": round(self.offset_seconds, 5) + 0.0,
            "clock_ppm": round((self.rate_ratio - 1) * 1e6, 3),
            "segments": [
                {"start_seconds": round(start, 6), "end_seconds": round(end, 6), "offset_seconds": offset}
                for start, end, offset in zip(edges, edges[1:], offsets, strict=False)
            ],
        }


class TimelineMapping(NamedTuple):
    """The position of a track on a timeline. At a ratio of 1, its samples are only shifted."""

    start: int
    """The timeline index of the track's first sample."""
    resampling_ratio: float
    """Timeline samples per track sample."""
    part_ranges: Array
    """Rows of [start, stop) of the parts between the gaps, in track samples."""
    part_shifts: Array
    """The number of track samples that are missing before each part, which may be fractional."""

    @classmethod
    def from_clock(cls, track: Track, clock: ClockModel, timeline_rate: float) -> TimelineMapping:
        positions, durations = np.array([(0, 0), *clock.gaps]).T * track.sample_rate
        edges = np.rint([*positions, track.signal.sample_count]).astype(int)
        return cls(
            round(clock.offset_seconds * timeline_rate),
            timeline_rate / track.sample_rate / clock.rate_ratio,
            np.column_stack([edges[:-1], edges[1:]]),
            durations.cumsum().round(SHIFT_DECIMALS),
        )

    @property
    def timeline_ranges(self) -> Array:
        """Rows of [start, stop) of the parts, in timeline samples."""
        ranges: Array = self.start + np.rint(self._shifted_ranges * self.resampling_ratio).astype(int)
        return ranges

    @property
    def stop(self) -> int:
        return int(self.timeline_ranges[-1, 1])

    @property
    def _whole_shifts(self) -> Array:
        shifts: Array = np.rint(self.part_shifts).astype(int)
        return shifts

    @property
    def _shifted_ranges(self) -> Array:
        ranges: Array = self.part_ranges + self._whole_shifts[:, None]
        return ranges

    def to_timeline(self, signal: Signal, timeline_length: int) -> Signal:
        if self.part_shifts.any():
            signal = SplicedSignal(signal, self._shifted_ranges, -self.part_shifts)
        return SlicedSignal(resample_signal(signal, self.resampling_ratio), -self.start, timeline_length)

    def from_timeline(self, signal: Signal) -> Signal:
        recorded = SlicedSignal(signal, self.start, self.stop - self.start)
        resampled = resample_signal(recorded, 1 / self.resampling_ratio)
        if self.part_shifts.any():
            return SplicedSignal(resampled, self.part_ranges, self.part_shifts)
        return SlicedSignal(resampled, 0, int(self.part_ranges[-1, 1]))

    def to_track_indices(self, timeline_indices: Array) -> Array:
        """Convert to track indices, which extend past its ends. A gap maps to the sample after it."""
        shifted = np.rint((timeline_indices - self.start) / self.resampling_ratio).astype(int)
        gap_starts = self._shifted_ranges[:-1, 1]
        indices: Array = shifted - (shifted[..., None] - gap_starts).clip(0, np.diff(self._whole_shifts)).sum(
            -1
        )
        return indices
