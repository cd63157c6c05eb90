"""Detection of clipping, even in a few samples, as a spike at an end of a channel's histogram."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import BLOCK_ALIGNMENT_SAMPLES, map_blocks
from icasep.dsp.signal import Signal
from icasep.dsp.subsampling import select_segments
from icasep.ica.scan.quantization import MIN_QUANTIZATION_LEVELS


class ClippingThresholds(NamedTuple):
    """When the minimum or maximum of a channel is a clipping limit."""

    min_sample_count: int = 8
    """The number of samples at the limit."""
    min_count_ratio: int = 4
    """That number, over the number at any of the neighbouring levels."""
    neighbor_level_count: int = 8
    """How many distinct values next to the limit are compared with it."""
    max_compared_samples: int = 256
    """How many samples at the limit are tested for periodicity, per block."""
    min_censored_fraction: float = 0.2
    """Positive lower limits are detection limits if at least this fraction of the samples has one..."""
    max_censored_autocorrelation: float = 0.5
    """...and if those are not in runs: the lag-1 autocorrelation of being at a limit is below this."""


CLIPPING_THRESHOLDS = ClippingThresholds()
# The sign that turns a channel's (minimum, maximum) into maxima.
OUTWARD_SIGNS = np.array([-1, 1])


class Clipping(NamedTuple):
    """Where a signal is clipped."""

    is_clipped: Array
    """Of shape (channel_count,)."""
    polarity: Signal
    """1 where a value is at its channel's upper limit, -1 at the lower, and 0 elsewhere."""


class Extrema(NamedTuple):
    """The minimum and maximum of each channel, as arrays of shape (channel_count, 2)."""

    values: Array
    counts: Array
    """A lower bound on the number of samples at each value."""

    @classmethod
    def from_block(cls, block: Array) -> Extrema:
        # Reducing in two stages is fast for interleaved channels, and leaves few values to count.
        aligned_length = block.shape[1] // BLOCK_ALIGNMENT_SAMPLES * BLOCK_ALIGNMENT_SAMPLES
        folded = block[:, :aligned_length].reshape(len(block), -1, BLOCK_ALIGNMENT_SAMPLES)
        remainder = block[:, aligned_length:]
        minima = np.concatenate([folded.min(1), remainder], 1) if aligned_length else remainder
        maxima = np.concatenate([folded.max(1), remainder], 1) if aligned_length else remainder
        candidates = np.array([-minima, maxima])
        outermost = candidates.max(2, keepdims=True)
        return cls(outermost[..., 0].T * OUTWARD_SIGNS, (candidates == outermost).sum(2).T)

    @classmethod
    def merge(cls, extrema_by_block: list[Extrema]) -> Extrema:
        if len(extrema_by_block) == 1:
            return extrema_by_block[0]
        values, counts = np.array(extrema_by_block).swapaxes(0, 1)
        outermost = (values * OUTWARD_SIGNS).max(0) * OUTWARD_SIGNS
        return cls(outermost, (counts * (values == outermost)).sum(0))


def find_clipping_limits(mixture: Signal, sorted_subsample: Array, extrema: Extrema) -> Array:
    """Find the values at which each channel saturates.

    Parameters
    ----------
    mixture : Signal of shape (channel_count, sample_count)
    sorted_subsample : ndarray of shape (channel_count, subsample_length)
        A subsample of `mixture`, with each row sorted.
    extrema : Extrema
        Of `mixture`.

    Returns
    -------
    ndarray of shape (channel_count, 2)
        The lower and upper limit, or NaN where there is none.
    """
    thresholds = CLIPPING_THRESHOLDS
    limits = np.full(extrema.values.shape, np.nan)
    tail_starts = _find_candidate_tails(sorted_subsample, extrema)
    if not tail_starts:
        return limits
    outermost = slice(-1 - thresholds.neighbor_level_count, None)

    def measure_tails(block: Array) -> list[tuple[Array, Array, Array]]:
        """Return each tail's outermost levels, their counts, and the sum over channels at its extremum."""
        tails = []
        for (channel, side), tail_start in tail_starts.items():
            row = OUTWARD_SIGNS[side] * block[channel]
            levels, counts = np.unique(row[row >= tail_start], return_counts=True)
            at_extremum = np.flatnonzero(block[channel] == extrema.values[channel, side])
            checksums = block[:, at_extremum[: thresholds.max_compared_samples]].sum(0)
            tails.append((levels[outermost], counts[outermost], checksums))
        return tails

    tails_by_candidate = zip(*map_blocks(mixture, measure_tails), strict=True)
    for candidate, tails in zip(tail_starts, tails_by_candidate, strict=True):
        levels, counts, checksums = map(np.hstack, zip(*tails, strict=True))
        histogram = np.bincount(np.unique(levels, return_inverse=True)[1], counts)[::-1]
        neighbor_counts = histogram[1 : 1 + thresholds.neighbor_level_count]
        has_spike = histogram[0] >= thresholds.min_count_ratio * neighbor_counts.max()
        # If all channels repeat together, the extremum is the peak of a periodic signal.
        is_periodic = 2 * len(np.unique(checksums)) <= len(checksums)
        if has_spike and not is_periodic:
            limits[candidate] = extrema.values[candidate]
    is_positive = limits[:, 0] > 0
    if is_positive.any() and _is_left_censored(mixture, np.where(is_positive, limits[:, 0], np.nan)):
        limits[is_positive, 0] = np.nan
    return limits


def _is_left_censored(mixture: Signal, lower_limits: Array) -> bool:
    """Whether `lower_limits`, of shape (channel_count,), are the detection limits of unordered observations.

    Such a limit stands for a small value, and is often the most common one. A waveform saturates in runs.
    """
    thresholds = CLIPPING_THRESHOLDS
    subsample = select_segments(mixture, segment_count=64, segment_length=64)
    is_at_limit = subsample.read(0, subsample.sample_count) == lower_limits[:, None]
    fractions = is_at_limit.mean(1)
    autocovariances = (is_at_limit[:, 1:] & is_at_limit[:, :-1]).mean(1) - fractions**2
    variances = fractions * (1 - fractions)
    return bool(
        is_at_limit.any(0).mean() >= thresholds.min_censored_fraction
        and autocovariances.sum() < thresholds.max_censored_autocorrelation * variances.sum()
    )


def _find_candidate_tails(sorted_subsample: Array, extrema: Extrema) -> dict[tuple[int, int], float]:
    """Map each (channel, side) with a repeated extremum to the signed level at which its tail starts."""
    # Zero is the resting value of a non-negative source, not a limit.
    is_candidate = (extrema.counts >= CLIPPING_THRESHOLDS.min_sample_count) & (extrema.values != 0)
    tail_starts = {}
    for channel, side in np.argwhere(is_candidate).tolist():
        levels = np.unique(OUTWARD_SIGNS[side] * sorted_subsample[channel])
        if len(levels) >= MIN_QUANTIZATION_LEVELS:
            tail_starts[channel, side] = levels[-1 - CLIPPING_THRESHOLDS.neighbor_level_count]
    return tail_starts


def compute_clipping_polarity(block: Array, limits: Array) -> Array:
    """Return 1 where `block` is at its channel's upper limit, -1 at the lower, and 0 elsewhere."""
    return np.asarray(np.subtract(block == limits[:, 1:], block == limits[:, :1], dtype=np.float32))
