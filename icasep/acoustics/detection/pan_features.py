"""Histograms of the pan angles of a stereo mix's time-frequency bins, as input to the network `panning`.

An onset precedes its reverberation, so its channels are in phase and their level ratio gives the pan angle.
No one weighting suits every instrument: a drum has the strongest onsets, a bass the most power, and
reverberation gives each sustained note an angle of its own. A change here needs new training.
"""

from typing import NamedTuple, Self

import numpy as np

from icasep.acoustics.frame_lengths import MAX_ACOUSTIC_RATE_HZ
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft

FRAME_SECONDS = 0.064
FRAME_COUNT = 384
MAX_BIN_COUNT = 512
# Pan angles run from 0° (left) to 90° (right). A histogram has one entry per degree from -45° to 134°.
HISTOGRAM_OFFSET_DEGREES = 45
HISTOGRAM_SIZE = 180
# The angles that count as in phase.
PAN_DEGREES = np.arange(-10, 101)
# A histogram is pooled over these distances from an angle, on either side.
POOL_EDGES_DEGREES = (0, 1, 2, 3, 5, 8, 12, 18, 28, 90)
# About 250 Hz, 1 kHz and 3 kHz.
BAND_EDGE_BINS = (16, 64, 192)
# An onset's power over that of two frames earlier.
MIN_ONSET_RATIO = 4
MAX_IMPURITY = 0.02


class PannedBins(NamedTuple):
    """Each array has shape (bin_count, frame_count)."""

    angle_indices: Array
    """The entry of a histogram."""
    power: Array
    decay: Array
    """The power two frames earlier, over `power`."""
    impurity: Array
    """0 if the covariance is that of one real direction, and 1 if it is isotropic."""

    @classmethod
    def measure(cls, stereo: Signal, sample_rate: float, frame_count: int = FRAME_COUNT) -> Self:
        """Analyse a subsample of `frame_count` frames."""
        frame_length = 32 * max(round(FRAME_SECONDS * min(sample_rate, MAX_ACOUSTIC_RATE_HZ) / 32), 2)
        stft = Stft(frame_length, frame_length // 2, min(frame_length // 2, MAX_BIN_COUNT))
        spectra = stft.compute_subsampled_stft(stereo, frame_count, min(frame_count // 8, 16))[:, 1:]
        left_power, right_power = compute_moving_average(compute_power(spectra), 1)
        cross_power = 2 * compute_moving_average((spectra[0] * spectra[1].conj()).real, 1)
        power, difference = left_power + right_power + np.float32(1e-30), left_power - right_power
        degrees = np.degrees(np.arctan2(cross_power, difference)) / 2
        angle_indices = np.rint(degrees + HISTOGRAM_OFFSET_DEGREES).astype(int) % HISTOGRAM_SIZE
        impurity = (1 - np.hypot(difference, cross_power) / power).clip(0, 1)
        power = power / power.mean() + np.float32(1e-12)
        return cls(angle_indices, power, np.roll(power, 2, 1) / power, impurity)

    def compute_onset_histogram(self) -> Array:
        """Compute the histogram of the pure onsets, as fractions of the weight of all onsets."""
        weights = self.power**0.6 * np.maximum(1 - MIN_ONSET_RATIO * self.decay, 0)
        is_pure = self.impurity < MAX_IMPURITY
        histogram = np.bincount(self.angle_indices[is_pure], weights[is_pure], HISTOGRAM_SIZE)
        return np.asarray(histogram / (weights.sum() + 1e-30))

    def compute_histograms(self) -> Array:
        """Compute histograms under several weightings, of shape (weighting_count, HISTOGRAM_SIZE)."""
        is_used = (self.impurity < 2 * MAX_IMPURITY) & (self.power > 1e-5)
        bin_indices, frame_indices = np.nonzero(is_used)
        angle_indices, power, decay, impurity = (values[is_used] for values in self)
        onset = np.maximum(1 - MIN_ONSET_RATIO * decay, 0)
        level, purity = power**0.25, 1 / (1 + 500 * impurity)

        def accumulate(weights: Array, rows: Array | int = 0, row_count: int = 1) -> Array:
            indices = rows * HISTOGRAM_SIZE + angle_indices
            return np.bincount(indices, weights, row_count * HISTOGRAM_SIZE).reshape(row_count, -1)

        band_indices = np.searchsorted(BAND_EDGE_BINS, bin_indices)
        weights = level**2 * purity * (onset + 0.05)
        bin_count, frame_count = is_used.shape
        histograms = np.vstack([
            self.compute_onset_histogram(),
            accumulate(power),
            accumulate(power * onset),
            accumulate(level * purity**2),
            accumulate(level * purity / (1 + 30 * decay) ** 2),
            accumulate(level**2 * purity * (onset + 0.02), band_indices, len(BAND_EDGE_BINS) + 1),
            # The square roots favour an angle that many frequencies, or many frames, share.
            np.sqrt(accumulate(weights, bin_indices // 3, bin_count // 3 + 1)).sum(0),
            np.sqrt(accumulate(weights, frame_indices // 4, frame_count // 4 + 1)).sum(0),
        ])  # fmt: skip
        return histograms.astype(np.float32)

    def compute_mix_features(self) -> Array:
        """Describe the whole mix: its length, and how much of it is pure."""
        weights = np.sqrt(self.power)
        pure_fractions = [
            weights[self.impurity < limit].sum() / weights.sum() for limit in (2e-4, 2e-3, 2e-2)
        ]
        features: Array = np.log(np.r_[self.power.shape[1], pure_fractions] + 1e-3)
        return features


def compute_angle_features(histograms: Array, mix_features: Array) -> Array:
    """Describe the surroundings of each of `PAN_DEGREES`, in shape (angle_count, feature_count)."""
    totals = histograms.sum(1, keepdims=True) + 1e-9
    offsets = np.arange(HISTOGRAM_SIZE) - HISTOGRAM_SIZE // 2
    pool_indices = np.sign(offsets) * np.searchsorted(POOL_EDGES_DEGREES, np.abs(offsets))
    pooling = pool_indices[:, None] == np.unique(pool_indices)
    indices = (PAN_DEGREES[:, None] + HISTOGRAM_OFFSET_DEGREES + offsets) % HISTOGRAM_SIZE
    pooled = np.log((histograms / totals)[:, indices] @ (pooling / pooling.sum(0)) + 1e-4)
    # The network learns the shape of a peak more easily apart from its height.
    height = pooled[..., np.abs(np.unique(pool_indices)) < 4].mean(2, keepdims=True)
    local_features = np.hstack(list(np.concatenate([(pooled - height).clip(-4, 4), height], 2)))
    shared_features = np.r_[mix_features, np.log(totals[:, 0] / totals.sum() + 1e-6)]
    return np.c_[local_features, np.tile(shared_features, (len(PAN_DEGREES), 1))].astype(np.float32)
