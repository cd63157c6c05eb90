"""Crosstalk in each segment of the outputs, as when the mixing changes for a while."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, zero_diagonal
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.stft import Stft, round_down_to_power_of_two
from icasep.ica.audit.normalization import normalize_spectra
from icasep.ica.audit.segments import MIN_SEGMENT_SAMPLES, compute_segment_edges, measure_segments


class SegmentTestSettings(NamedTuple):
    min_crosstalk: float = 0.03
    """The fraction of an output's power, or of its mean power if that is larger, that another explains."""
    min_t_statistic: float = 4
    """Over the frequency bins and, separately, over the frames."""
    power_floor: float = 0.01
    """Relative to an output's mean power."""
    frame_count: int = 16
    """Without overlap, in a segment. The frames are no longer than `max_frame_length`."""
    max_frame_length: int = 512
    max_pair_count: int = 8
    """Only the most correlated pairs of a segment are tested."""
    min_phase_test_samples: int = 2048
    min_chi_square: float = 64
    """In a shorter outlier segment, the explained fraction times the sample count."""
    min_subsegment_samples: int = 2048
    max_subsegment_count: int = 8
    samples_per_output: int = 16
    """The minimum length of a segment, which bounds the cost of its covariance matrix."""


SEGMENT_TEST = SegmentTestSettings()


def measure_segment_crosstalk(outputs: Signal, sample_rate: float | None) -> tuple[Array, Array]:
    """Measure the largest fraction of each output's power that one other output explains in each segment.

    Parameters
    ----------
    outputs : Signal of shape (output_count, sample_count)
        At unit variance.
    sample_rate : float or None

    Returns
    -------
    edges : ndarray of shape (segment_count + 1,)
    crosstalk : ndarray of shape (segment_count, output_count)
        Zero unless it is both large and significant.
    """
    min_samples = max(MIN_SEGMENT_SAMPLES, SEGMENT_TEST.samples_per_output * outputs.channel_count)
    edges = compute_segment_edges(outputs.sample_count, sample_rate, min_samples)
    if len(edges) < 3:
        return edges, np.zeros((1, outputs.channel_count))
    return edges, measure_segments(outputs, edges, _measure_block_crosstalk)


def _measure_block_crosstalk(block: Array) -> Array:
    """Measure the crosstalk of one segment, of shape (output_count, sample_count)."""
    centered = block - block.mean(1, keepdims=True)
    explained, power = _compute_explained_fractions(centered)
    crosstalk, largest = np.zeros(len(block)), explained.max(1)
    rows = np.argsort(largest, descending=True)[: SEGMENT_TEST.max_pair_count]
    rows = rows[largest[rows] > SEGMENT_TEST.min_crosstalk]
    if len(rows):
        pairs = np.array([rows, explained[rows].argmax(1)])
        crosstalk[rows] = largest[rows] * _are_pairs_mixed(centered, pairs, power)
    return crosstalk


def measure_outlier_crosstalk(block: Array) -> Array:
    """Measure the crosstalk of an outlier segment, which may have too few frames for the test of phases."""
    if block.shape[1] >= SEGMENT_TEST.min_phase_test_samples:
        return _measure_block_crosstalk(block)
    largest = _compute_explained_fractions(block - block.mean(1, keepdims=True))[0].max(1)
    threshold = max(SEGMENT_TEST.min_crosstalk, SEGMENT_TEST.min_chi_square / block.shape[1])
    return np.where(largest > threshold, largest, 0)


def _compute_explained_fractions(block: Array) -> tuple[Array, Array]:
    """Compute the fraction of output i that output j explains, with a separate gain in each subsegment.

    The second result is each output's power.

    A rotation of two equally strong sources is uncorrelated overall, but not while either dominates.
    The gain is at most 1, or the faint copy of a source in another's pause would explain that source.
    """
    sample_count = block.shape[1]
    count = np.clip(sample_count // SEGMENT_TEST.min_subsegment_samples, 1, SEGMENT_TEST.max_subsegment_count)
    explained = np.zeros((len(block), len(block)))
    for subsegment in np.array_split(block, count, axis=1):
        products = subsegment @ subsegment.T
        energy = np.diag(products) + 1e-9
        explained += products**2 / np.maximum.outer(energy, energy)
    power = np.vecdot(block, block) / sample_count
    return zero_diagonal(explained / sample_count / np.maximum(power, 1)[:, None]), power


def _are_pairs_mixed(block: Array, pairs: Array, power: Array) -> Array:
    """Test whether each pair is in phase, or in antiphase, at many frequencies and at many times.

    Independent outputs are correlated by chance only through a few held notes or a few coincident clicks.
    """
    rows, indices = np.unique(pairs, return_inverse=True)
    length = min(
        round_down_to_power_of_two(block.shape[1] // SEGMENT_TEST.frame_count), SEGMENT_TEST.max_frame_length
    )
    spectra = Stft(length, length // 2).compute_stft(InMemorySignal(block[rows]))
    floor = SEGMENT_TEST.power_floor * np.maximum(power[rows], 1)[:, None, None]
    first, second = normalize_spectra(spectra, floor)[indices]
    cross = first * second.conj()
    # Twice the phase difference also shows two sources that are mixed with opposite signs.
    agreements = np.array([cross.real, (cross * cross).real / (np.abs(cross) + np.float32(1e-20))])
    by_bin, by_frame = (_compute_t_statistic(agreements.sum(axis)) for axis in (3, 2))
    is_mixed: Array = np.minimum(by_bin, by_frame).max(0) > SEGMENT_TEST.min_t_statistic
    return is_mixed


def _compute_t_statistic(terms: Array) -> Array:
    """Compute the self-normalised sum along the last axis, which a few large terms cannot dominate."""
    statistic: Array = np.abs(terms.sum(-1)) / np.sqrt(np.vecdot(terms, terms) + np.float32(1e-30))
    return statistic
