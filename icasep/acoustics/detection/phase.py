"""The imaginary cross-spectrum test for inter-channel phase differences, which speech in a room has."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.acoustics.spatial_features import EPSILON, SpatialFeatureExtractor, select_spatial_stft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import pack_outer_products
from icasep.dsp.signal import MappedSignal, Signal


class PhaseTestSettings(NamedTuple):
    max_channel_count: int = 4
    frames_per_segment: int = 16
    segment_count: int = 32
    screening_segment_count: int = 8
    min_screening_z_score: float = 2.0
    """The full test runs only above this, which a room exceeds and most other recordings do not."""


PHASE_TEST = PhaseTestSettings()


class PhaseDifferences(NamedTuple):
    imaginary_fraction: float
    """The persistent imaginary part of the normalised cross-spectra. An instantaneous mixture has none."""
    z_score: float
    """Its significance, in standard errors."""


def measure_phase_differences(signal: Signal, sample_rate: float) -> PhaseDifferences:
    """Correlate the imaginary cross-spectra of the two halves of short segments.

    A mean over the whole recording would let the phases of alternating speakers cancel.
    """
    screening = _measure_segments(signal, sample_rate, PHASE_TEST.screening_segment_count)
    if screening.z_score > PHASE_TEST.min_screening_z_score:
        return _measure_segments(signal, sample_rate, PHASE_TEST.segment_count)
    return screening


def _measure_segments(signal: Signal, sample_rate: float, segment_count: int) -> PhaseDifferences:
    segment_frames = PHASE_TEST.frames_per_segment
    channel_count = min(signal.channel_count, PHASE_TEST.max_channel_count)
    channels = MappedSignal(signal, lambda block: block[:channel_count], channel_count)
    stft, band = select_spatial_stft(sample_rate)
    stft = replace(stft, hop_length=stft.frame_length, max_bin_count=band.stop)
    spectra = stft.compute_subsampled_stft(channels, segment_count * segment_frames, segment_frames)[:, band]
    spectra = spectra[..., : spectra.shape[2] // segment_frames * segment_frames]
    if not spectra.size:
        return PhaseDifferences(0, 0)

    extractor = SpatialFeatureExtractor.fit(spectra, channel_count, is_real=True)
    saliency = extractor.compute_saliency(spectra)
    imaginary_rows = slice(channel_count + 1, None, 2)
    imaginary = (
        2 * pack_outer_products(extractor.compute_directions(spectra))[:, imaginary_rows] * saliency[:, None]
    )
    # The middle frame belongs to neither half.
    offsets = np.arange(segment_frames)
    halves = np.array([offsets < segment_frames // 2, offsets > segment_frames // 2], np.float32).T

    def multiply_half_sums(values: Array) -> Array:
        return np.asarray((values.reshape(-1, segment_frames) @ halves).prod(1))

    correlations = multiply_half_sums(imaginary).reshape(*imaginary.shape[:2], -1).sum(1)
    total = float(correlations.sum())
    return PhaseDifferences(
        imaginary_fraction=total / (multiply_half_sums(saliency).sum() + EPSILON),
        z_score=total / (np.linalg.norm(correlations) + EPSILON),
    )
