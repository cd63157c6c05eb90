"""Detection of slow transients, such as blinks, saccades and electrode pops, in one source."""

from typing import NamedTuple

import numpy as np

from icasep.biosignal.time_courses import DRIFT_CUTOFF_HZ, MAD_TO_STD
from icasep.dsp.arrays import Array
from icasep.dsp.blocks import BLOCK_VALUES, read_all
from icasep.dsp.filters import apply_highpass
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import select_intervals
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.dsp.spool import spool_signal
from icasep.dsp.subsampling import select_subsample


class TransientThresholds(NamedTuple):
    band_hz: tuple[float, float] = (DRIFT_CUTOFF_HZ, 6)
    """It ends below the alpha rhythm, whose bursts are not events."""
    z_scores: tuple[float, ...] = (2, 3, 4.5)
    """The threshold of each pass, in robust standard deviations of the samples that the previous pass left.

    Frequent events inflate the first estimate of the standard deviation, so the first threshold is low.
    """
    min_peak_fraction: float = 0.1
    """Of the 99.5th percentile of the magnitude. In a source without noise, it excludes filter ringing."""
    margin_seconds: float = 0.2


TRANSIENTS = TransientThresholds()
SUBSAMPLE_LENGTH = 1 << 15


class Events(NamedTuple):
    intervals: IntervalSet
    filtered: Signal
    """The source in `TRANSIENTS.band_hz`."""

    def find_peak_indices(self) -> Array:
        """Find the sample of largest magnitude in each event."""
        ranges = self.intervals.ranges.tolist()
        return np.array(
            [start + np.abs(self.filtered.read(start, stop)).argmax() for start, stop in ranges], int
        )


def find_events(source: Signal, sample_rate: float, valid_intervals: IntervalSet | None = None) -> Events:
    """Find the transients of a finite one-channel signal. Only `valid_intervals` set the threshold."""
    valid_intervals = valid_intervals or ~IntervalSet(source.sample_count)
    highpassed = StackedSignal([apply_highpass(source, hz / sample_rate) for hz in TRANSIENTS.band_hz])
    filtered = spool_signal(MappedSignal(highpassed, lambda block: block[:1] - block[1:], 1), BLOCK_VALUES)

    def measure_quantile(intervals: IntervalSet, quantile: float) -> float:
        subsample = select_subsample(select_intervals(filtered, intervals), SUBSAMPLE_LENGTH)
        return float(np.quantile(np.abs(read_all(subsample)), quantile))

    min_threshold = TRANSIENTS.min_peak_fraction * measure_quantile(valid_intervals, 0.995)

    def find_outliers(background: IntervalSet, z_score: float) -> IntervalSet:
        threshold = max(z_score * MAD_TO_STD * measure_quantile(background, 0.5), min_threshold)
        outliers = IntervalSet.from_predicate(filtered, lambda block: np.abs(block[0]) > threshold)
        return outliers.dilate(round(TRANSIENTS.margin_seconds * sample_rate))

    intervals = IntervalSet(source.sample_count)
    for z_score in TRANSIENTS.z_scores:
        intervals = find_outliers(valid_intervals - intervals or valid_intervals, z_score)
    return Events(intervals, filtered)
