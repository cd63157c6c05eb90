"""Deterministic subsamples of a signal, for statistics that do not need every sample."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.blocks import iterate_block_ranges, map_blocks, read_all
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.threads import map_parallel


class CoverageThresholds(NamedTuple):
    """When evenly spread segments represent a signal whose channels have unit variance."""

    min_eigenvalue: float = 0.25
    """If any direction has less power than this in the segments, they have missed a source."""
    noise_power: float = 0.01
    """A segment with less power per channel contains only sensor noise."""
    max_noise_fraction: float = 0.15
    """The fraction of such segments that does no harm."""


COVERAGE_THRESHOLDS = CoverageThresholds()
MAX_SUBSAMPLE_SEGMENTS = 2048


class HighEnergySubsample(InMemorySignal):
    """Segments drawn in proportion to their energy. The rest of the signal may be only sensor noise."""


def select_segments(signal: Signal, segment_count: int, segment_length: int) -> Signal:
    """Concatenate one segment from each of `segment_count` equal strata of `signal`, in memory.

    Each segment has a pseudorandom offset in its stratum, so that periodic signals do not alias. If the
    segments would cover `signal`, it is returned unchanged.
    """
    if segment_count * segment_length >= signal.sample_count:
        return signal
    stratum_length = signal.sample_count / segment_count
    offsets = _generate_jitter(segment_count) * (stratum_length - segment_length)
    starts = (np.arange(segment_count) * stratum_length + offsets).astype(np.intp)
    return InMemorySignal(np.ascontiguousarray(signal.read_segments(starts, segment_length)))


def select_subsample(signal: Signal, sample_count: int) -> Signal:
    """Select about `sample_count` samples in short segments, for statistics that ignore time order."""
    segment_count = min(sample_count, MAX_SUBSAMPLE_SEGMENTS)
    return select_segments(signal, segment_count, sample_count // segment_count)


def select_stratified_samples(signal: Signal, sample_count: int) -> InMemorySignal:
    """Select one sample from each of `sample_count` equal strata, in float32.

    For an autocorrelated signal, single samples carry far more information than segments of the same total.
    """
    if sample_count >= signal.sample_count:
        return InMemorySignal(read_all(signal, np.float32))
    stratum_length = signal.sample_count / sample_count
    indices = ((np.arange(sample_count) + _generate_jitter(sample_count)) * stratum_length).astype(np.intp)
    values = np.empty((signal.channel_count, sample_count), np.float32)

    def copy_from_block(block_range: tuple[int, int]) -> None:
        start, stop = block_range
        columns = slice(*indices.searchsorted(block_range))
        values[:, columns] = signal.read(start, stop)[:, indices[columns] - start]

    map_parallel(copy_from_block, list(iterate_block_ranges(signal)))
    return InMemorySignal(values)


def select_active_segments(signal: Signal, segment_count: int, segment_length: int) -> Signal:
    """Select segments that contain every source, even one that is active in little of the signal.

    The channels of `signal` must have unit variance. The segments are evenly spread if those meet
    `COVERAGE_THRESHOLDS`. Otherwise the result is a `HighEnergySubsample` of up to `segment_count` segments.
    """
    subsample = select_segments(signal, segment_count, segment_length)
    is_complete = subsample.sample_count == signal.sample_count
    if is_complete and signal.sample_count < 4 * segment_length:
        return subsample
    segments = split_segments(subsample.read(0, subsample.sample_count), segment_length).swapaxes(0, 1)
    covariances = segments @ segments.mT / segment_length
    thresholds = COVERAGE_THRESHOLDS
    is_noise = np.trace(covariances, axis1=1, axis2=2) < thresholds.noise_power * signal.channel_count
    if is_noise.mean() <= thresholds.max_noise_fraction and (
        is_complete or np.linalg.eigvalsh(covariances.mean(0))[0] > thresholds.min_eigenvalue
    ):
        return subsample
    return _select_segments_by_energy(signal, segment_count, segment_length)


def _select_segments_by_energy(signal: Signal, segment_count: int, segment_length: int) -> Signal:
    """Select the distinct segments at evenly spaced quantiles of the cumulative energy."""
    energies = np.array(list(map_blocks(signal, lambda block: np.vdot(block, block), segment_length)), float)
    quantiles = (np.arange(segment_count) + 0.5) / segment_count * energies.sum()
    segment_indices = np.unique(np.searchsorted(np.cumsum(energies), quantiles))
    starts = np.minimum(segment_indices * segment_length, signal.sample_count - segment_length)
    return HighEnergySubsample(np.ascontiguousarray(signal.read_segments(starts, segment_length)))


@lru_cache(maxsize=8)
def _generate_jitter(count: int) -> Array:
    return np.random.default_rng(0).random(count)
