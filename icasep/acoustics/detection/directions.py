"""Source directions from single-source zones: small time-frequency regions in which one source is alone.

The channels are real multiples of each other there, so the zone's covariance has rank one and points along
that source's column of the mixing matrix. This holds for any number of sources, but not with delays.
"""

import math
from typing import NamedTuple

import numpy as np

from icasep.acoustics.detection.delays import DELAY_Z_SCORE_THRESHOLD, compute_delay_z_score
from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft
from icasep.ica.whitening import compute_regularized_whitening

ZONE_BINS = 3
ZONE_FRAMES = 2
# The limits and the subsample of `count_directions`.
MAX_CHANNEL_COUNT = 6
MIN_SAMPLES = 8192
FRAME_SAMPLES = 1024
MAX_FRAME_COUNT = 192
MAX_ZONE_COUNT = 800
MAX_PEAK_COUNT = 16


class DirectionThresholds(NamedTuple):
    """Which zones hold a single source, and which clusters of them are sources."""

    max_impurity: float = 0.01
    """The fraction of a zone's power in each dimension off its principal direction."""
    min_noise_ratio: float = 12
    """A zone's power over the noise floor of its band."""
    min_power_ratio: float = 0.02
    """A zone's power over the mean."""
    radius_radians: float = 0.04
    """Zones within this angle vote for a direction: after whitening, per dimension beyond the first."""
    min_sharpness: float = 2.0
    """Reverberation and delays give broad peaks."""
    min_band_count: int = 2
    """Two sources that share a note or an onset give a false peak, but in few bands and segments."""
    min_segment_count: int = 6
    min_extent: int = 40
    """The product of those two counts."""
    min_vote_fraction: float = 0.01
    """For a source in stereo."""
    min_total_vote_fraction: float = 0.5
    """For all sources together."""
    min_stationary_power_ratio: float = 0.9
    """The median power over the maximum, in the strongest band of a stationary source."""


DIRECTION_THRESHOLDS = DirectionThresholds()


class SingleSourceZones(NamedTuple):
    """Zones in descending order of power, along the first axis of each array."""

    directions: Array
    """Unit rows, of shape (zone_count, dimension_count)."""
    power: Array
    impurity: Array
    band_indices: Array
    segment_indices: Array

    @property
    def votes(self) -> Array:
        """The weight of each zone."""
        votes: Array = self.power**0.25
        return votes

    @property
    def radius(self) -> float:
        """The angle, in radians, within which a zone votes for a direction."""
        return DIRECTION_THRESHOLDS.radius_radians * math.sqrt(max(self.directions.shape[1] - 1, 1))

    @property
    def peak_separation(self) -> float:
        """The smallest angle between two peaks, in radians."""
        return 3 * self.radius


class DirectionPeak(NamedTuple):
    direction: Array
    vote_fraction: float
    sharpness: float
    """Its votes over those in a ring around it."""
    is_clear: bool
    """Whether it is certainly a source."""
    is_stationary: bool
    """Whether the power in its strongest band is nearly constant."""


def count_directions(signal: Signal) -> int:
    """Count the source directions. Return the channel count unless there are clearly more."""
    if not 2 <= signal.channel_count <= MAX_CHANNEL_COUNT or signal.sample_count < MIN_SAMPLES:
        return signal.channel_count
    stft = Stft(FRAME_SAMPLES, FRAME_SAMPLES // 2)
    spectra = stft.compute_subsampled_stft(signal, MAX_FRAME_COUNT, frames_per_segment=8)
    zones = find_single_source_zones(_whiten_spectra(spectra), MAX_ZONE_COUNT)
    peaks = [peak for peak in find_direction_peaks(zones, MAX_PEAK_COUNT) if peak.is_clear]
    is_underdetermined = (
        len(peaks) > signal.channel_count
        and sum(peak.vote_fraction for peak in peaks) > DIRECTION_THRESHOLDS.min_total_vote_fraction
        # Where the harmonics of two stationary tones coincide, their sum has its own direction.
        and sum(peak.is_stationary for peak in peaks) < 2
        # A delayed source shows a new direction wherever its phase difference is 0 or π.
        and compute_delay_z_score(signal) < DELAY_Z_SCORE_THRESHOLD
    )
    return len(peaks) if is_underdetermined else signal.channel_count


def _whiten_spectra(spectra: Array) -> Array:
    """Whiten with one real matrix for all frequency bins."""
    values = np.ascontiguousarray(spectra).reshape(len(spectra), -1).view(np.float32)
    values = values / np.maximum(np.abs(values).max(1, keepdims=True), 1e-30)
    covariance = (values @ values.T).astype(np.float64) / values.shape[1]
    whitening = compute_regularized_whitening(covariance, min_eigenvalue=1e-30, min_eigenvalue_ratio=1e-5)
    whitened: Array = whitening.astype(np.float32) @ values
    return whitened.view(np.complex64).reshape(spectra.shape)


def find_single_source_zones(
    spectra: Array, max_zone_count: int, *, require_purity: bool = True
) -> SingleSourceZones:
    """Find the strongest zones whose covariance has rank one.

    Parameters
    ----------
    spectra : ndarray of shape (dimension_count, bin_count, frame_count)
        Whitened, in complex64.
    max_zone_count : int
    require_purity : bool
        If false, every zone that is not silent qualifies.
    """
    thresholds = DIRECTION_THRESHOLDS
    dimension_count, bin_count, frame_count = spectra.shape
    band_count, segment_count = (bin_count - 1) // ZONE_BINS, frame_count // ZONE_FRAMES
    cropped = spectra[:, 1 : 1 + band_count * ZONE_BINS, : segment_count * ZONE_FRAMES]
    # Real and imaginary parts are separate observations: (dimension_count, observation_count, zone_count).
    values = np.ascontiguousarray(cropped).view(np.float32)
    values = values.reshape(dimension_count, band_count, ZONE_BINS, segment_count, 2 * ZONE_FRAMES)
    values = values.transpose(0, 2, 4, 1, 3).reshape(dimension_count, 2 * ZONE_FRAMES * ZONE_BINS, -1)
    covariances = np.einsum("ict,jct->ijt", values, values).astype(np.float64)
    power = np.trace(covariances)
    # With a fraction ε of the power off the principal direction, tr R² / (tr R)² is 1 - 2ε to first order.
    impurity = (1 - np.einsum("ijt,ijt->t", covariances, covariances) / np.maximum(power**2, 1e-60)) / 2
    is_selected = power > thresholds.min_power_ratio * values[..., 0].size
    if require_purity:
        is_selected &= impurity < thresholds.max_impurity * (dimension_count - 1)
        is_selected &= power > thresholds.min_noise_ratio * _estimate_noise_floor(
            power.reshape(band_count, segment_count)
        )
    indices = np.flatnonzero(is_selected)
    indices = indices[np.argsort(-power[indices], kind="stable")[:max_zone_count]]

    # One power iteration from the strongest column gives the principal direction.
    selected = covariances[..., indices].T
    columns = selected[np.arange(len(indices)), np.einsum("tii->ti", selected).argmax(1)]
    directions = normalize_rows(np.vecdot(selected, columns[:, None]))
    band_indices, segment_indices = np.divmod(indices, max(segment_count, 1))
    return SingleSourceZones(
        directions, power[indices], np.maximum(impurity[indices], 0), band_indices, segment_indices
    )


def _estimate_noise_floor(power: Array) -> Array:
    """Estimate each zone's noise power. Whitening can make noise so anisotropic that it has a direction."""
    segment_count = power.shape[1]
    first_decile = np.partition(power, segment_count // 10)[:, segment_count // 10]
    # A floor that is high in only a few bands is a stationary tone, so it is capped by the bands 3 away.
    padded = np.pad(first_decile, 3)
    floor: Array = np.minimum(first_decile, np.maximum(padded[:-6], padded[6:])).repeat(segment_count)
    return floor


def shift_to_mean(zones: SingleSourceZones, directions: Array) -> Array:
    """Take one mean-shift step: move each row to the mean of the nearby zones, weighted by their purity."""
    cosines = directions @ zones.directions.T
    weights = (np.abs(cosines) > np.cos(zones.radius)) / (zones.impurity + 1e-4)
    return normalize_rows((weights * cosines) @ zones.directions + 1e-9 * directions)


def find_direction_peaks(zones: SingleSourceZones, max_peak_count: int) -> list[DirectionPeak]:
    """Find the peaks of the kernel density of the zones' directions, the highest first."""
    directions = zones.directions.astype(np.float32)
    kernel = np.abs(directions @ directions.T)
    kernel -= np.float32(np.cos(zones.radius))
    density = np.maximum(kernel, 0, out=kernel) @ zones.votes.astype(np.float32)
    peaks: list[DirectionPeak] = []
    while len(peaks) < max_peak_count and density.any():
        seed_index = density.argmax()
        direction = shift_to_mean(zones, shift_to_mean(zones, zones.directions[[seed_index]]))[0]
        angles = np.arccos(np.minimum(np.abs(zones.directions @ direction), 1))
        angles[seed_index] = 0
        peaks.append(_measure_peak(zones, direction, angles))
        density[angles < zones.peak_separation] = 0
    return peaks


def _measure_peak(zones: SingleSourceZones, direction: Array, angles: Array) -> DirectionPeak:
    thresholds, votes = DIRECTION_THRESHOLDS, zones.votes
    is_inside = angles < zones.radius
    is_in_ring = (angles > 1.5 * zones.radius) & (angles < 2.5 * zones.radius)
    vote_fraction = float(votes[is_inside].sum() / votes.sum())
    sharpness = float(votes[is_inside].sum() / (votes[is_in_ring].sum() + votes.min()))
    band_indices = zones.band_indices[is_inside]
    band_count = len(set(band_indices.tolist()))
    segment_count = len(set(zones.segment_indices[is_inside].tolist()))
    is_clear = (
        band_count >= thresholds.min_band_count
        and segment_count >= thresholds.min_segment_count
        and band_count * segment_count >= thresholds.min_extent
        and vote_fraction * (len(direction) - 1) > thresholds.min_vote_fraction
        and sharpness > thresholds.min_sharpness
    )
    band_power = zones.power[is_inside][band_indices == band_indices[0]]
    is_stationary = len(band_power) >= thresholds.min_segment_count and bool(
        band_power[len(band_power) // 2] > thresholds.min_stationary_power_ratio * band_power[0]
    )
    return DirectionPeak(direction, vote_fraction, sharpness, is_clear, is_stationary)
