"""Shortening a long recording to segments in which every speaker position is represented."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from icasep.acoustics.spatial_features import (
    EPSILON,
    SpatialFeatureExtractor,
    compute_spatial_signatures,
    select_spatial_stft,
)
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import pack_outer_products
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import MaskedSignal
from icasep.dsp.signal import Signal

SEGMENT_SECONDS = 4
MIN_SEGMENT_COUNT = 8
FADE_SAMPLES = 512
# A segment is analysed in this many blocks, each reduced to a sketch of SKETCH_SIZE values.
BLOCKS_PER_SEGMENT = 4
SKETCH_SIZE = 512
SKETCH_BATCH_SIZE = 256
MAX_SKETCH_DIMENSIONS = 8
# The frames from which the noise floor and the whitening are estimated.
CALIBRATION_FRAMES = 1024
INITIAL_COVERAGE = 0.05


def limit_duration(microphones: Signal, sample_rate: float, max_sample_count: int) -> Signal:
    """Return `microphones` or, if it exceeds `max_sample_count`, spatially diverse segments concatenated."""
    if microphones.sample_count <= max_sample_count:
        return microphones
    segment_length = min(int(SEGMENT_SECONDS * sample_rate), max_sample_count // MIN_SEGMENT_COUNT)
    segment_count = max_sample_count // segment_length
    segments = select_diverse_segments(microphones, sample_rate, segment_count, segment_length)
    return join_with_fades(microphones, segments)


def select_diverse_segments(
    microphones: Signal, sample_rate: float, segment_count: int, segment_length: int
) -> IntervalSet:
    """Select segments that represent every source position about equally, however seldom it is active.

    Each greedy step takes the block with the highest ratio of directional energy to coverage, which is its
    summed similarity to the blocks that are already selected.
    """
    block_length = segment_length // BLOCKS_PER_SEGMENT
    sketches = _compute_sketches(microphones, sample_rate, block_length)
    block_count = len(sketches)
    energy = np.vecdot(sketches, sketches) + EPSILON
    sketches /= np.sqrt(energy)[:, None]
    coverage, is_available = np.full(block_count, INITIAL_COVERAGE), np.ones(block_count, bool)
    half_width = BLOCKS_PER_SEGMENT // 2
    while np.count_nonzero(~is_available) <= (segment_count - 1) * BLOCKS_PER_SEGMENT and is_available.any():
        center = int(np.where(is_available, energy / coverage, -1).argmax())
        segment = np.arange(max(center - half_width, 0), min(center + half_width, block_count))
        new_blocks = segment[is_available[segment]]
        coverage += (np.maximum(sketches @ sketches[new_blocks].T, 0) ** 4).sum(1)
        is_available[segment] = False
    starts = np.flatnonzero(~is_available) * block_length
    return IntervalSet(microphones.sample_count, np.c_[starts, starts + block_length])


def _compute_sketches(microphones: Signal, sample_rate: float, block_length: int) -> Array:
    """Compute a count sketch of each block's spatial signature, of shape (block_count, SKETCH_SIZE).

    Folding with random signs approximately preserves the angles between the signatures.
    """
    stft, band = select_spatial_stft(sample_rate)
    stft = replace(stft, hop_length=stft.frame_length, max_bin_count=band.stop)
    extractor = SpatialFeatureExtractor.fit(
        stft.compute_subsampled_stft(microphones, CALIBRATION_FRAMES, frames_per_segment=8)[:, band],
        MAX_SKETCH_DIMENSIONS,
    )
    signature_size = len(extractor.power_floor) * len(extractor.whitening) ** 2
    fold_count = -(-signature_size // SKETCH_SIZE)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (fold_count, SKETCH_SIZE))
    frames_per_block = max(block_length // stft.hop_length, 1)

    def compute_sketch(start: int, _stop: int) -> Array:
        first_frame = start // stft.hop_length
        spectra = stft.compute_stft(microphones, first_frame, first_frame + frames_per_block)[:, band]
        saliency = extractor.compute_saliency(spectra)
        weights = saliency / (saliency.sum(1, keepdims=True) + 1)
        covariance = pack_outer_products(extractor.compute_directions(spectra)) @ weights[..., None]
        sketch: Array = (np.resize(compute_spatial_signatures(covariance), signs.shape) * signs).sum(0)
        return sketch

    sketches = np.array(list(map_block_ranges(microphones, compute_sketch, block_length, SKETCH_BATCH_SIZE)))
    return sketches[: microphones.sample_count // block_length]


def join_with_fades(signal: Signal, intervals: IntervalSet) -> Signal:
    """Concatenate `intervals` of a signal, with a fade at each cut: a click would belong to no source."""
    joined = MaskedSignal(signal, intervals)
    return _FadedSignal(joined, joined.segment_starts[1:])


class _FadedSignal(Signal):
    """A signal with a raised-cosine fade to zero on both sides of each cut."""

    def __init__(self, base: Signal, cuts: Array) -> None:
        self._base, self._cuts = base, np.r_[-np.inf, cuts, np.inf]
        self.channel_count, self.sample_count = base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        cuts = self._cuts
        if len(cuts) == 2:
            return self._base.read(start, stop)
        positions = np.arange(start, stop) + 0.5
        next_cut = np.searchsorted(cuts, positions)
        distance = np.minimum(positions - cuts[next_cut - 1], cuts[next_cut] - positions)
        # A single read across a cut would also load the samples that the cut skips.
        boundaries = [start, *cuts[(cuts > start) & (cuts < stop)].astype(int).tolist(), stop]
        block = np.hstack([self._base.read(*interval) for interval in pairwise(boundaries)])
        block *= np.sin(np.pi / 2 * (distance / FADE_SAMPLES).clip(0, 1)) ** 2
        return block
