"""Applies the table reader's column classification to the channels of EDF, MNE and .npy recordings."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.signal import Signal
from icasep.io.channel_roles import NON_SIGNAL_ROLES
from icasep.io.table.column_roles import ColumnRoles, classify_columns, read_head
from icasep.io.table.schema import ColumnSchema, ColumnStatistics

# Calibration moves a stored integer by less than this.
MAX_CALIBRATION_ERROR = 0.25
# Most measurements are rejected as integers on this many samples.
SCREENING_SAMPLES = 64


@np.errstate(all="ignore")
def find_housekeeping_channels(
    labels: Sequence[str],
    indices: list[int],
    make_signal: Callable[[list[int]], Signal],
    scale_factors: Sequence[float] = (),
) -> ColumnRoles:
    """Return the role of each channel that is not a signal, by index. A constant channel counts as a signal.

    Only the first samples are read, except of the channels that those do not show to be signals.

    Parameters
    ----------
    labels : sequence of str
        Of all the channels.
    indices : list of int
        The channels to classify, which have one sample rate.
    make_signal : callable
        Returns a view of the channels at some of `indices`. It is read from one thread.
    scale_factors : sequence of float
        For a calibrated format, the factors by which a channel's values may become the original integers.
    """
    if not indices or not (signal := make_signal(indices)).sample_count:
        return {}
    head = read_head(signal).astype(float, order="C")
    factors = [_select_scale_factor(values, scale_factors) for values in head]
    _restore_integers(head, factors)
    columns = list(range(len(indices)))
    schema = ColumnSchema([labels[index] for index in indices], [""] * len(indices), columns, [], [])
    statistics = ColumnStatistics.from_values(head)
    roles = classify_columns(schema, head, statistics)

    if roles and head.shape[1] < signal.sample_count:
        non_signals = sorted(roles)
        non_signal_view = make_signal([indices[column] for column in non_signals])

        def summarize_block(block_range: tuple[int, int]) -> ColumnStatistics:
            block = non_signal_view.read(*block_range).astype(float, order="C")
            _restore_integers(block, [factors[column] for column in non_signals])
            return ColumnStatistics.from_values(block)

        totals = reduce(add, map(summarize_block, iterate_block_ranges(signal, head.shape[1])))
        # The other channels' counts are extrapolated, so that they do not seem mostly empty.
        statistics.value_count = statistics.value_count * signal.sample_count // head.shape[1]
        for name, values in vars(totals).items():
            getattr(statistics, name)[non_signals] = values
        confirmed_roles = classify_columns(schema, head, statistics)
        roles = {column: confirmed_roles[column] for column in non_signals if column in confirmed_roles}
    return {indices[column]: role for column, role in roles.items() if role in NON_SIGNAL_ROLES}


def _select_scale_factor(values: Array, scale_factors: Sequence[float]) -> float | None:
    """Return the first factor that gives integers, preferring one that does not round them all to zero."""
    factors = [
        factor
        for factor in scale_factors
        if _is_near_integers(factor * values[:SCREENING_SAMPLES]) and _is_near_integers(factor * values)
    ]
    return max(factors, key=lambda factor: bool(np.rint(factor * values).any()), default=None)


def _restore_integers(block: Array, factors: Sequence[float | None]) -> None:
    """Scale in place each row of `block` that has a factor, and round it if that gives integers."""
    for values, factor in zip(block, factors, strict=True):
        if factor:
            values *= factor
            if _is_near_integers(values):
                np.rint(values, out=values)


def _is_near_integers(values: Array) -> bool:
    """Whether every value is near an integer, and rounding keeps consecutive values distinct."""
    rounded = np.rint(values)
    return bool(
        np.abs(values - rounded).max() < MAX_CALIBRATION_ERROR
        and np.count_nonzero(np.diff(rounded)) == np.count_nonzero(np.diff(values))
    )
