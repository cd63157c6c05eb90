"""The steps of `debleed` between reading and writing, which the command and `icasep.debleed` share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from icasep.commands.debleed.options import DebleedOptions
from icasep.commands.debleed.report import build_debleed_report, make_file_names
from icasep.commands.debleed.speakers import detect_track_segments, merge_speaker_segments
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.dsp.synchronization import ClockModel, Track, synchronize_tracks
from icasep.errors import WarningRecord
from icasep.formatting import format_count, format_option
from icasep.io.recording import Recording
from icasep.multitrack.retiming import Retiming
from icasep.multitrack.tracks import estimate_track_crosstalk
from icasep.pipeline.guide import SpeakerSegments

# Offsets include the propagation delay, so recorders that started together can appear this far apart.
MIN_REPORTED_LOSS_SECONDS = 0.05


class TrackOutput(NamedTuple):
    signal: Signal
    retiming: Retiming | None
    """How it was moved to the first track's clock, if it was."""


class Session:
    """Aligns the recordings and estimates their crosstalk. `render_output` then gives each cleaned track.

    Attributes
    ----------
    report : dict
        It is complete once every track has been rendered.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        references: Sequence[Recording],
        options: DebleedOptions,
        progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        inputs = [*recordings, *references]
        if [recording.signal.channel_count for recording in inputs] == [1]:
            options.validate_single_channel(str(inputs[0].files[0]))
        tracks = [Track(recording.signal, recording.sample_rate or 0) for recording in inputs]
        groups = (
            synchronize_tracks(tracks) if options.align else [dict.fromkeys(range(len(tracks)), ClockModel())]
        )
        self._results, group_segments = estimate_track_crosstalk(
            tracks, groups, progress, range(len(recordings), len(inputs)), options.max_reduction_db
        )
        self._options, self._groups, self._names = options, groups, make_file_names(inputs)
        self._segments: list[list[list[list[float]]]] = [[] for _ in recordings]
        self.report = build_debleed_report(inputs, self._results, groups, group_segments, options)

    def render_output(self, index: int, peak_limit: float) -> TrackOutput:
        """Return track `index` as it is to be written, and add what that changed to the report.

        `peak_limit` is the largest sample that the output's format holds, which is infinite for floats.
        """
        result = self._results[index]
        signal, reverberation_db = result.render_output(
            peak_limit=peak_limit, dereverb=self._options.dereverb
        )
        first_row = sum(len(earlier.channel_results) for earlier in self._results[:index])
        self._segments[index] = detect_track_segments(result, signal)
        rows = self.report["tracks"][first_row:]
        for row, level_db, segments in zip(rows, reverberation_db, self._segments[index], strict=False):
            row |= {"reverberation_removed_db": level_db, "active_segments": segments}

        has_gaps = peak_limit == np.inf and self._report_gaps(index)
        retiming = self._create_retiming(index) if self._options.sync else None
        if retiming:
            signal = retiming.map_signal_with_gaps(signal) if has_gaps else retiming.map_signal(signal)
        return TrackOutput(signal, retiming)

    def merge_speaker_segments(self) -> SpeakerSegments:
        """Return every speaker's segments on the first track's clock, once every track has been rendered."""
        results = self._results[: len(self._segments)]
        return merge_speaker_segments(results, self._groups, self._names, self._segments)

    def add_warning(self, index: int, code: str, message: str) -> None:
        """Add a warning about track `index` that does not affect the verdict."""
        self.report["warnings"].append(WarningRecord(code, f"{self._names[index]}: {message}").to_dict())

    def _report_gaps(self, index: int) -> bool:
        """Warn of a track's non-finite samples, and return whether it has any."""
        track = self._results[index].track
        gaps = IntervalSet.from_predicate(track.signal, lambda block: ~np.isfinite(block).all(0))
        if gaps:
            message = (
                f"NaN or infinite values in {format_count(gaps.sample_count, 'sample')}, first at "
                f"{gaps.starts[0] / track.sample_rate:.3f} s, were treated as silence and are still in the "
                "output. Export the track again, or replace them with zeros."
            )
            self.add_warning(index, "gaps", message)
        return bool(gaps)

    def _create_retiming(self, index: int) -> Retiming | None:
        """Return the mapping to the first track's clock, or None if it is unknown or changes nothing."""
        first, result, sync = self._results[0], self._results[index], format_option("sync")
        if index not in self._groups[0] and not result.is_silent:
            message = f"It shares no sound with {self._names[0]}, so {sync} left its timing unchanged."
            self.add_warning(index, "not_synchronized", f"{message} Give first a track that it overlaps.")
            return None
        retiming = Retiming(first.track, first.clock, result.track, result.clock)
        if retiming.lost_seconds > MIN_REPORTED_LOSS_SECONDS and not result.is_silent:
            message = (
                f"{sync} removed {retiming.lost_seconds:.2f} s, during which {self._names[0]} was not "
                f"recording. To keep that audio, give first a track that covers it, or omit {sync}."
            )
            self.add_warning(index, "trimmed", message)
        return None if retiming.is_identity else retiming
