"""Spatial features: the direction of the microphone vector in each time-frequency bin, and its saliency."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from icasep.acoustics.frame_lengths import MAX_ACOUSTIC_RATE_HZ
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import apply_bin_matrices, compute_power
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft

FRAME_SECONDS = 0.032
# The band in which speech carries spatial information.
MIN_FREQUENCY_HZ = 150
MAX_FREQUENCY_HZ = 4000
# The noise power is this quantile over time, and a salient bin exceeds it by NOISE_MARGIN.
NOISE_QUANTILE = 0.1
NOISE_MARGIN = 4
# Added to the eigenvalues, as a fraction of the largest. Partial whitening makes positions differ at low
# frequencies too, and still leaves the direction of a single speaker dominant.
WHITENING_REGULARIZATION = 0.1
EPSILON = np.float32(1e-20)


def select_spatial_stft(sample_rate: float) -> tuple[Stft, slice]:
    """Return the STFT of the spatial features, and the slice of its bins that they use."""
    sample_rate = min(sample_rate, MAX_ACOUSTIC_RATE_HZ)
    frame_length = 16 * max(round(FRAME_SECONDS * sample_rate / 16), 2)
    first_bin, stop_bin = (
        min(int(frequency * frame_length / sample_rate), frame_length // 2)
        for frequency in (MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ)
    )
    return Stft(frame_length, frame_length // 2), slice(max(first_bin, 1), stop_bin)


@dataclass(frozen=True)
class SpatialFeatureExtractor:
    """The statistics of a whole recording with which the features of any part of it are computed.

    Attributes
    ----------
    power_floor : ndarray of shape (bin_count, 1)
        The power below which a time-frequency bin has zero saliency.
    whitening : ndarray of shape (dimension_count, microphone_count, bin_count)
    """

    power_floor: Array
    whitening: Array

    @classmethod
    def fit(cls, spectra: Array, max_dimensions: int, *, is_real: bool = False) -> Self:
        """Estimate the statistics. With `is_real`, the whitening leaves in-phase channels in phase."""
        power = _compute_mean_power(spectra)
        noise = np.quantile(compute_moving_average(power, 1, (-1,)), NOISE_QUANTILE, axis=1, keepdims=True)
        power_floor = NOISE_MARGIN * noise + power.mean(1, keepdims=True) / 100
        weighted = (spectra * np.sqrt(_compute_saliency(power, power_floor) / power)).swapaxes(0, 1)
        covariance = weighted @ weighted.conj().mT
        eigenvalues, eigenvectors = np.linalg.eigh(covariance.real if is_real else covariance)
        regularized = eigenvalues / (eigenvalues[:, -1:] + EPSILON) + WHITENING_REGULARIZATION
        axes = eigenvectors / np.sqrt(regularized)[:, None]
        return cls(power_floor, axes[..., -max_dimensions:].conj().T)

    def compute_saliency(self, spectra: Array) -> Array:
        """Weight each time-frequency bin from 0 to 1 by its direct sound; shape (bin_count, frame_count)."""
        return _compute_saliency(_compute_mean_power(spectra), self.power_floor)

    def compute_directions(self, spectra: Array) -> Array:
        """Compute whitened vectors of unit norm, of shape (dimension_count, bin_count, frame_count)."""
        z = apply_bin_matrices(self.whitening, spectra)
        z *= (compute_power(z).sum(0) + EPSILON) ** -0.5
        return z


def _compute_mean_power(spectra: Array) -> Array:
    power: Array = compute_power(spectra).mean(0) + EPSILON
    return power


def _compute_saliency(power: Array, power_floor: Array) -> Array:
    """Compute the fraction of the power above the floor and the reverberation from two frames earlier."""
    saliency: Array = np.maximum(1 - (power_floor + np.roll(power, 2, -1) / 2) / power, 0)
    return saliency


def compute_spatial_signatures(covariances: Array) -> Array:
    """Flatten spatial covariances, without their isotropic part, to vectors with the Frobenius inner product.

    Parameters
    ----------
    covariances : ndarray of shape (bin_count, dimension_count², item_count)
        Packed as by `pack_outer_products`.

    Returns
    -------
    ndarray of shape (item_count, bin_count * dimension_count²)
    """
    dimension_count = round(covariances.shape[1] ** 0.5)
    diagonal, off_diagonal = covariances[:, :dimension_count], covariances[:, dimension_count:]
    terms = [diagonal - diagonal.mean(1, keepdims=True), np.float32(2**0.5) * off_diagonal]
    return np.concatenate(terms, 1).reshape(-1, covariances.shape[2]).T
