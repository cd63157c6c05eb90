"""The linear prediction of crosstalk in one excerpt, despite dropouts and time-varying gains."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import InMemorySignal, Signal, StackedSignal
from icasep.multitrack.crosstalk_filters import fit_filters_to_excerpt, predict_crosstalk
from icasep.multitrack.gain_curves import estimate_gain_correction
from icasep.multitrack.residual_suppression import ResidualSuppressor, fit_suppressor

IMPUTATION_ITERATIONS = 2


class Prediction(NamedTuple):
    stacked: Signal
    """The channels, centred, imputed and multiplied by `correction`, followed by their crosstalk."""
    correction: Signal | None
    """The factors that make the channels' gains constant, if they vary."""
    dropouts: list[IntervalSet]
    """The imputed samples of each channel."""

    def fit_suppressor(self, sample_rate: float) -> ResidualSuppressor:
        """Fit the post-filter without the imputed samples, which would pass for pure crosstalk."""
        return fit_suppressor(_RestoredSignal(self.stacked, None, 2 * self.dropouts), sample_rate)

    def refine(self, suppressor: ResidualSuppressor) -> Signal:
        """Apply the post-filter, and return what to subtract from each channel as it was recorded."""
        return _RestoredSignal(suppressor.refine_crosstalk(self.stacked), self.correction, self.dropouts)


def predict_excerpt(
    mixture: Signal,
    filters: Array,
    start: int,
    stop: int,
    sample_rate: float,
    gains: Array,
    muted: IntervalSet,
    dropouts: list[IntervalSet],
) -> Prediction:
    """Apply `filters` to samples `start` to `stop`. If the gains vary, correct them and fit again.

    `gains` and `muted` are as for `estimate_gain_correction`. All intervals count from `start`.
    """
    margin = filters.shape[2]
    x = read_all(SlicedSignal(mixture, start - margin, stop - start + 2 * margin), np.float32)
    excerpt = x[:, margin:-margin]

    def stack_prediction(filters: Array) -> Signal:
        for _ in range(IMPUTATION_ITERATIONS if any(dropouts) else 0):
            _impute_dropouts(excerpt, filters, dropouts)
        crosstalk = predict_crosstalk(InMemorySignal(x), filters, margin, stop - start)
        return StackedSignal([InMemorySignal(excerpt), InMemorySignal(crosstalk)])

    stacked = stack_prediction(filters)
    if correction := estimate_gain_correction(stacked, sample_rate, gains, muted):
        del stacked
        x *= correction.read(-margin, stop - start + margin)
        stacked = stack_prediction(fit_filters_to_excerpt(InMemorySignal(excerpt), sample_rate, gains, muted))
    return Prediction(stacked, correction, dropouts)


def _impute_dropouts(mixture: Array, filters: Array, dropouts: list[IntervalSet]) -> None:
    """Replace each dropout in place by its predicted crosstalk, as if the channel's target were silent.

    The filters rely on that crosstalk, to cancel what the other channels' targets add to this one.
    """
    crosstalk = predict_crosstalk(InMemorySignal(mixture), filters, 0, mixture.shape[1])
    for row, estimate, intervals in zip(mixture, crosstalk, dropouts, strict=True):
        np.copyto(row, estimate, where=intervals.to_boolean_mask(0, len(row)))


class _RestoredSignal(Signal):
    """`base` divided by `correction`, with zeros in each channel's `dropouts`."""

    def __init__(self, base: Signal, correction: Signal | None, dropouts: list[IntervalSet]) -> None:
        self._base, self._correction, self._dropouts = base, correction, dropouts
        self.channel_count, self.sample_count = base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        block = self._base.read(start, stop)
        if self._correction:
            block = block / self._correction.read(start, stop)
        if any(self._dropouts) and start < stop:
            block = block * ~np.array(
                [intervals.to_boolean_mask(start, stop) for intervals in self._dropouts]
            )
        return block
