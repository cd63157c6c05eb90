"""The pan positions of a stereo mix, robust to reverberation and codecs.

A trained network maps the histograms of `pan_features` to a density of sources over the pan angle.
Microphones in a room record every source at nearly one level, or else out of phase as often as in phase.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from icasep.acoustics.detection.network import load_network
from icasep.acoustics.detection.pan_features import (
    HISTOGRAM_OFFSET_DEGREES,
    PAN_DEGREES,
    PannedBins,
    compute_angle_features,
)
from icasep.acoustics.detection.source_count import CountDistribution
from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average

SCREENING_FRAME_COUNT = 96
CENTER_DEGREES = 45
# The network is trained to give each source a Gaussian peak of height 1 and this standard deviation.
PEAK_STD_DEGREES = 1.5
PEAK_HALF_WIDTH_DEGREES = 4


class PanningThresholds(NamedTuple):
    """Which recordings are panned mixes, and which peaks of the density are sources."""

    min_panned_fraction: float = 0.3
    """Of all onsets, those that are coherent and in phase."""
    max_antiphase_fraction: float = 0.03
    """Of the coherent onsets."""
    max_pair_offset_degrees: int = 35
    """Two sources that are both further from the centre could be two close microphones."""
    min_screening_probability: float = 0.05
    """Of a third source."""
    min_peak_mass: float = 0.05
    source_mass: float = 0.4
    """A peak with this fraction of a source's mass has even odds of being a source."""
    mass_per_logit: float = 0.08
    impurity_quantile: float = 0.1
    reverb_impurity_factor: float = 8
    """The reverberation over the power off the principal direction, at `impurity_quantile` of the bins."""


PANNING_THRESHOLDS = PanningThresholds()


class PanPositions(NamedTuple):
    """The peaks of the density, the most probable first."""

    degrees: Array
    probabilities: Array
    """That each is a source."""

    @property
    def count_distribution(self) -> CountDistribution:
        return CountDistribution(reduce(np.convolve, ([1 - p, p] for p in self.probabilities), np.ones(1)))

    @property
    def directions(self) -> Array:
        """Unit mixing columns, of shape (2, peak_count)."""
        radians = np.radians(self.degrees)
        return np.array([np.cos(radians), np.sin(radians)])


NO_POSITIONS = PanPositions(np.empty(0), np.empty(0))


def may_have_three_positions(stereo: Signal, sample_rate: float) -> bool:
    """Screen a few frames, which is enough to show that most stereo has at most two positions."""
    screening = PannedBins.measure(stereo, sample_rate, SCREENING_FRAME_COUNT)
    return bool(
        _predict_positions(screening).probabilities[2:].sum() > PANNING_THRESHOLDS.min_screening_probability
    )


def estimate_pan_positions(stereo: Signal, sample_rate: float) -> PanPositions:
    """Estimate the sources' positions. There are none if the onsets are not mostly in phase."""
    thresholds, bins = PANNING_THRESHOLDS, PannedBins.measure(stereo, sample_rate)
    onsets = bins.compute_onset_histogram()
    if onsets[PAN_DEGREES + HISTOGRAM_OFFSET_DEGREES].sum() <= max(
        thresholds.min_panned_fraction, (1 - thresholds.max_antiphase_fraction) * onsets.sum()
    ):
        return NO_POSITIONS
    return _predict_positions(bins)


def find_pan_positions(logits: Array) -> PanPositions:
    """Find the peaks in the network's output for `PAN_DEGREES`."""
    thresholds = PANNING_THRESHOLDS
    density = _compute_sigmoid(logits) / (PEAK_STD_DEGREES * np.sqrt(2 * np.pi))
    window = np.hanning(2 * PEAK_HALF_WIDTH_DEGREES + 3)
    peaks = []
    while (smoothed := np.convolve(density, window, "same")).max() > thresholds.min_peak_mass:
        distances = np.abs(PAN_DEGREES - PAN_DEGREES[smoothed.argmax()])
        peak = density * (distances <= PEAK_HALF_WIDTH_DEGREES)
        peaks.append((peak.sum(), np.average(PAN_DEGREES, weights=peak)))
        density[distances <= PEAK_HALF_WIDTH_DEGREES + 1] = 0
    masses, degrees = np.reshape(sorted(peaks, reverse=True), (-1, 2)).T
    return PanPositions(
        degrees, _compute_sigmoid((masses - thresholds.source_mass) / thresholds.mass_per_logit)
    )


def is_panned_pair(stereo: Signal, sample_rate: float) -> bool:
    """Whether there are two panned sources, and not two close microphones."""
    positions = estimate_pan_positions(stereo, sample_rate)
    offsets = np.abs(positions.degrees[:2] - CENTER_DEGREES)
    is_pair = positions.count_distribution.most_probable_count == 2
    return is_pair and bool(offsets.min() < PANNING_THRESHOLDS.max_pair_offset_degrees)


def estimate_reverb_ratio(spectra: Array, past_power: Array) -> float:
    """Estimate the power of the reverberation in each channel, over the past power that it follows.

    A dry source that is alone has no power off its direction, whereas reverberation always has.

    Parameters
    ----------
    spectra : ndarray of shape (channel_count, bin_count, frame_count)
    past_power : ndarray of shape (bin_count, frame_count)
    """
    covariances = compute_moving_average(
        spectra.real * spectra.real[:, None] + spectra.imag * spectra.imag[:, None], 1, (-2, -1)
    )
    power = np.trace(covariances) + np.float32(1e-12)
    past_power = past_power.ravel() + np.float32(1e-12)
    # With a fraction ε of the power off the principal direction, tr R² / (tr R)² is 1 - 2ε to first order.
    off_axis_power = np.abs(power - np.einsum("ijft,ijft->ft", covariances, covariances) / power).ravel() / 2
    ratios = off_axis_power / (len(spectra) - 1) / past_power
    quantile = np.quantile(
        ratios, PANNING_THRESHOLDS.impurity_quantile, weights=past_power**0.5, method="inverted_cdf"
    )
    return PANNING_THRESHOLDS.reverb_impurity_factor * float(quantile)


def _predict_positions(bins: PannedBins) -> PanPositions:
    features = compute_angle_features(bins.compute_histograms(), bins.compute_mix_features())
    return find_pan_positions(load_network("panning").compute_logits(features))


def _compute_sigmoid(logits: Array) -> Array:
    probabilities: Array = (1 + np.tanh(logits / 2)) / 2
    return probabilities
