"""Crosstalk estimation for a recording of any length: fit, predict and post-filter one segment at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import or_

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import MappedSignal, Signal
from icasep.dsp.stft import Stft
from icasep.multitrack.channel_sets import ChannelSet
from icasep.multitrack.crosstalk_filters import fit_crosstalk_filters
from icasep.multitrack.gap_suppression import extend_crosstalk_into_gaps
from icasep.multitrack.levels import MIN_DROPOUT_SAMPLES, ChannelLevels
from icasep.multitrack.prediction import Prediction, predict_excerpt
from icasep.multitrack.segmentation import CROSSFADE_SECONDS, SEGMENT_SECONDS, Segment
from icasep.multitrack.training_frames import find_unmuted_frames

# A source that is dominant for less than this in a segment is also fitted on its nearest frames outside it.
MIN_DOMINANT_SECONDS = 10
# The uncertainty of a change point, and the decay time of the reverberation from before it.
TRANSITION_SECONDS = 0.5
RESUMPTION_SECONDS = 0.2
# The post-filter's frames extend past the ends of a segment.
MIN_CONTEXT_SECONDS = 0.2
# A shorter gap in another recording leaves too little crosstalk to matter.
MIN_GAP_SECONDS = 0.05
BLOCK_SAMPLES = 1 << 17


class SegmentedCanceller:
    """Estimates the crosstalk in synchronised channels."""

    def __init__(
        self, mixture: Signal, sample_rate: float, levels: ChannelLevels, recorded: Sequence[IntervalSet]
    ) -> None:
        self._mixture = mixture
        self._sample_rate = sample_rate
        self._levels = levels
        self._recorded = recorded
        self._crossfade_length = round(CROSSFADE_SECONDS * sample_rate)

    def iterate_crosstalk(
        self, segments: Iterable[Segment], progress: Callable[[float], None]
    ) -> Iterator[Array]:
        """Yield the crosstalk in each of the consecutive `segments`, with shape (channel_count, length)."""
        channel_count = self._mixture.channel_count
        previous_tail = np.zeros((channel_count, 0), np.float32)
        for segment in segments:
            progress(segment.start / self._mixture.sample_count)
            # Each block extends past its segment, and fades out there while the next fades in.
            length = segment.stop - segment.start
            block = np.zeros((channel_count, length + self._crossfade_length), np.float32)
            if segment.channel_sets:
                stationary_block = block[:, : segment.stationary_range[1] - segment.start]
                for channel_set in segment.channel_sets:
                    self._write_estimate(stationary_block, segment, channel_set)
                    self._suppress_in_gaps(stationary_block, segment, channel_set)
                self._apply_fades(stationary_block, segment)
            block[:, : previous_tail.shape[1]] += previous_tail
            previous_tail = block[:, length:].copy()
            yield block[:, :length]

    def _write_estimate(self, block: Array, segment: Segment, channel_set: ChannelSet) -> None:
        """Write the crosstalk of `channel_set.outputs` to those rows of `block`."""
        inputs, outputs = channel_set
        output_rows = [inputs.index(channel) for channel in outputs]
        length = block.shape[1]
        start, stop = self._select_excerpt(segment, length)
        offset = segment.start - start
        prediction = self._predict_excerpt(segment, inputs, start, stop)
        suppressor = prediction.fit_suppressor(self._sample_rate)
        crosstalk = select_channels(prediction.refine(suppressor), output_rows)
        _read_into_rows(SlicedSignal(crosstalk, offset, length), block, outputs)

        # The filters are unreliable near a change point, and where a channel starts or resumes without its
        # past, so crossfade to a conservative estimate there.
        conservative = prediction.refine(suppressor.assume_max_leakage())
        transitions = [(index, TRANSITION_SECONDS, outputs) for index in segment.change_points]
        for channel in outputs:
            starts = self._recorded[channel].starts.tolist()
            transitions += [
                (index, RESUMPTION_SECONDS, [channel])
                for index in starts
                if segment.start <= index < segment.stop
            ]
        for index, seconds, channels in transitions:
            center, radius = index - segment.start, round(seconds * self._sample_rate)
            first, last = max(center - radius, 0), min(center + radius, length)
            indices = np.arange(first, last)
            replacement = conservative.read(offset + first, offset + last)[list(map(inputs.index, channels))]
            weights = np.interp(np.abs(indices - center), [0.9 * radius, radius], [1, 0])
            region = np.ix_(channels, indices)
            block[region] += weights * (replacement - block[region])

    def _suppress_in_gaps(self, block: Array, segment: Segment, channel_set: ChannelSet) -> None:
        start, stop = segment.start, segment.start + block.shape[1]
        missing = {channel: ~self._recorded[channel].crop(start, stop) for channel in channel_set.inputs}
        all_gaps = reduce(or_, missing.values()).drop_shorter_than(round(MIN_GAP_SECONDS * self._sample_rate))
        for channel in channel_set.outputs:
            if block[channel].any() and (gaps := all_gaps - missing[channel]):
                samples = select_channels(self._mixture, [channel]).read(start, stop)[0]
                extend_crosstalk_into_gaps(samples, block[channel], gaps, self._sample_rate)

    def _apply_fades(self, block: Array, segment: Segment) -> None:
        ramp = np.linspace(0, 1, self._crossfade_length, dtype=np.float32)[: block.shape[1]]
        if segment.start > 0:
            block[:, : len(ramp)] *= ramp
        if segment.stop < self._mixture.sample_count:
            block[:, -len(ramp) :] *= ramp[::-1]

    def _select_excerpt(self, segment: Segment, length: int) -> tuple[int, int]:
        """Return the range that holds `length` samples of `segment` and some context around them."""
        # The post-filter needs a third of a full segment to measure the filters' errors.
        missing_length = SEGMENT_SECONDS / 3 * self._sample_rate - length
        context_length = round(max(MIN_CONTEXT_SECONDS * self._sample_rate, missing_length / 2))
        start, stop = segment.stationary_range
        return max(segment.start - context_length, start), min(segment.start + length + context_length, stop)

    def _predict_excerpt(self, segment: Segment, channels: list[int], start: int, stop: int) -> Prediction:
        """Fit the filters of `channels`, and apply them to samples `start` to `stop`."""
        dc_offsets, sample_rate = self._levels.dc_offsets[channels], self._sample_rate
        mixture = MappedSignal(select_channels(self._mixture, channels), lambda block: block - dc_offsets)
        stationary_start, stationary_stop = segment.stationary_range
        gains = self._levels.estimate_gains(channels)
        muted = self._levels.get_muted_intervals(channels, mixture.sample_count)
        filters = fit_crosstalk_filters(
            SlicedSignal(mixture, stationary_start, stationary_stop - stationary_start),
            sample_rate,
            gains,
            partial(self._select_training_frames, segment, channels, muted.crop(*segment.stationary_range)),
        )
        dropouts = [self._find_dropouts(channel, start, stop) for channel in channels]
        return predict_excerpt(
            mixture, filters, start, stop, sample_rate, gains, muted.crop(start, stop), dropouts
        )

    def _find_dropouts(self, channel: int, start: int, stop: int) -> IntervalSet:
        """Find the runs of zeros in samples `start` to `stop` of `channel`, counted from `start`."""
        if not (frames := self._levels.get_muted_intervals([channel], stop).crop(start, stop)):
            return frames
        excerpt = SlicedSignal(select_channels(self._mixture, [channel]), start, stop - start)
        return IntervalSet.from_predicate(excerpt, lambda block: block[0] == 0).drop_shorter_than(
            MIN_DROPOUT_SAMPLES
        )

    def _select_training_frames(
        self, segment: Segment, channels: list[int], muted: IntervalSet, stft: Stft
    ) -> Array:
        """Select the frames nearest to `segment`, and the nearest in which each channel is dominant.

        `muted` and the sorted frame indices count from the start of the stationary range.
        """
        levels, frame_rate = self._levels, self._sample_rate / stft.hop_length
        is_unmuted = find_unmuted_frames(muted, stft, SEGMENT_SECONDS * frame_rate)
        centers = segment.stationary_range[0] + stft.hop_length * np.arange(len(is_unmuted))
        by_distance = np.argsort(np.abs(centers - (segment.start + segment.stop) / 2), kind="stable")
        by_distance = by_distance[is_unmuted[by_distance]]
        level_frames = (centers[by_distance] // levels.frame_length).clip(max=levels.power.shape[2] - 1)

        training_seconds = max(SEGMENT_SECONDS, (segment.stop - segment.start) / self._sample_rate)
        selections = [by_distance[: int(training_seconds * frame_rate) + 2]]
        for is_dominant in levels.detect_dominance(channels):
            selections.append(
                by_distance[is_dominant[level_frames]][: round(MIN_DOMINANT_SECONDS * frame_rate)]
            )
        return np.unique(np.concatenate(selections))


def _read_into_rows(signal: Signal, destination: Array, rows: list[int]) -> None:
    def read_block(start: int, stop: int) -> None:
        destination[rows, start:stop] = signal.read(start, stop)

    for _ in map_block_ranges(signal, read_block, BLOCK_SAMPLES):
        pass
