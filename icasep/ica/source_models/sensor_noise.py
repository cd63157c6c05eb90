"""Estimation of sensor noise from the time-frequency bins in which every source is weak.

Sensor noise appears in several outputs at once. A variance model gives weak bins a high weight, so it would
rotate W to decorrelate the noise instead of separating the sources. The likelihood therefore subtracts the
noise covariance that is measured here.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, zero_diagonal
from icasep.ica.source_models.local_variance import MIN_VARIANCE_FLOOR, NEIGHBORHOOD_SIZE, smooth_tiles

MIN_BINS_PER_BAND = 32
MAX_BAND_COUNT = 16


class SensorNoiseThresholds(NamedTuple):
    """Which bins hold only noise, and which of their correlations are significant."""

    noise_bin_fraction: float = 0.15
    """The weakest bins of each band that are taken as noise."""
    min_noise_bins_per_source: int = 10
    """With fewer in a band, no noise is estimated."""
    silence_power: float = 10 * MIN_VARIANCE_FLOOR
    """Bins in which no output exceeds this are digital silence, and hold no noise."""
    min_covariance_standard_errors: float = 3.5
    max_noise_power_ratio: float = 0.3
    """A source that keeps this fraction of its power in the noise bins is indistinguishable from noise."""
    floor_ratio: float = 4
    """The variance floor of an output, relative to the noise power that it shares with another."""


THRESHOLDS = SensorNoiseThresholds()


@dataclass(frozen=True)
class SensorNoise:
    """The noise that different outputs share.

    Attributes
    ----------
    covariance : ndarray of shape (band_count, dimension_count, dimension_count)
        In whitened coordinates. It covers only the cross-covariances of the outputs.
    floor : ndarray of shape (source_count, band_count)
        Added to each variance, which limits the weight of weaker bins.
    """

    covariance: Array
    floor: Array

    @classmethod
    def create_zero(cls, unmixing: Array) -> SensorNoise:
        source_count, dimension_count = unmixing.shape
        return cls(np.zeros((1, dimension_count, dimension_count)), np.zeros((source_count, 1)))


def estimate_sensor_noise(coefficients: Array, unmixing: Array, frame_length: int) -> SensorNoise:
    """Estimate the noise in each frequency band.

    Parameters
    ----------
    coefficients : ndarray of shape (source_count, frame_count * frame_length)
        The MDCT of the unit-variance outputs W z.
    unmixing : ndarray of shape (source_count, dimension_count)
    frame_length : int
    """
    noise = _select_noise_bins(coefficients.reshape(len(coefficients), -1, frame_length))
    if noise is None:
        return SensorNoise.create_zero(unmixing)
    bin_count = noise.shape[2]
    covariance = noise @ noise.mT / bin_count
    standard_error = np.sqrt(noise**2 @ (noise**2).mT) / bin_count
    power = np.einsum("bii->bi", covariance) + MIN_VARIANCE_FLOOR

    is_significant = np.abs(covariance) > THRESHOLDS.min_covariance_standard_errors * standard_error
    is_intermittent = power.mean(0) < THRESHOLDS.max_noise_power_ratio
    shared = zero_diagonal(covariance) * is_significant * np.outer(is_intermittent, is_intermittent)
    correlation = np.abs(shared) / np.sqrt(power[:, :, None] * power[:, None])
    mixing = np.linalg.pinv(unmixing)
    return SensorNoise(mixing @ shared @ mixing.T, THRESHOLDS.floor_ratio * (power * correlation.max(2)).T)


def _select_noise_bins(frames: Array) -> Array | None:
    """Gather each band's weakest bins into shape (band_count, source_count, bin_count); None if too few."""
    source_count, _, frame_length = frames.shape
    band_count = min(max(frame_length // MIN_BINS_PER_BAND, 1), MAX_BAND_COUNT)
    band_width = frame_length // band_count
    power = frames * frames
    # A bin is ranked by its neighbours alone, so that its own value is an unbiased sample of the noise.
    neighbor_power = np.maximum(
        smooth_tiles(power) - power / NEIGHBORHOOD_SIZE**2, np.float32(MIN_VARIANCE_FLOOR)
    )
    levels = np.log(neighbor_power).sum(0)
    levels[neighbor_power.max(0) <= THRESHOLDS.silence_power] = np.inf
    band_levels = levels.reshape(-1, band_count, band_width).transpose(1, 0, 2).reshape(band_count, -1)

    bin_count = int(THRESHOLDS.noise_bin_fraction * band_levels.shape[1])
    if bin_count < THRESHOLDS.min_noise_bins_per_source * source_count:
        return None
    frame_indices, offsets = np.divmod(np.argpartition(band_levels, bin_count)[:, :bin_count], band_width)
    bin_indices = offsets + np.arange(band_count)[:, None] * band_width
    noise: Array = frames[:, frame_indices, bin_indices].transpose(1, 0, 2).astype(float)
    return noise
