"""The mapping of a track to the first track's clock, at its own sample rate."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.dsp.synchronization import ClockModel, Track
from icasep.multitrack.timeline import Timeline


class Retiming:
    """Gives `track` the start, duration and speed of `first`. Both clocks are from one group.

    Attributes
    ----------
    lost_seconds : float
        The duration of the track's audio for which the first track was not recording.
    """

    def __init__(self, first: Track, first_clock: ClockModel, track: Track, clock: ClockModel) -> None:
        sample_count = round(first.duration_seconds * track.sample_rate)
        # Only the duration of the first track is used. At its rate, the timeline could lose bandwidth.
        span = Track(SlicedSignal(first.signal, 0, sample_count), track.sample_rate)
        self._timeline = Timeline([span, track], [first_clock, clock])
        self.is_identity = clock == first_clock and sample_count == track.signal.sample_count
        lost = self._timeline.get_recorded_intervals(1) - self._timeline.get_recorded_intervals(0)
        self.lost_seconds = lost.sample_count / track.sample_rate

    def map_signal(self, signal: Signal) -> Signal:
        """Map a signal from the track's clock, with zeros where the track was not recorded."""
        return self._timeline.map_to_track(0, self._timeline.map_from_track(1, signal))

    def map_signal_with_gaps(self, signal: Signal) -> Signal:
        """Like `map_signal`, with NaN for the non-finite samples, which the resampler replaces with zeros."""

        def restore_gaps(block: Array) -> Array:
            values, gap_weights = np.split(block, 2)
            return np.where(gap_weights > 0.5, np.nan, values)

        gaps = MappedSignal(signal, lambda block: (~np.isfinite(block)).astype(np.float32))
        return MappedSignal(
            self.map_signal(StackedSignal([signal, gaps])), restore_gaps, signal.channel_count
        )

    def map_index(self, index: int) -> int:
        """Map a sample index of the track. The result may be outside the mapped signal."""
        return self._timeline.to_first_track_index(self._timeline.from_track_index(1, index))
