"""Differential entropy and its gradient from a binned Gaussian kernel density estimate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array

BINS_PER_BANDWIDTH = 4
KERNEL_HALF_WIDTH_BINS = 4 * BINS_PER_BANDWIDTH
# The derivative of a density needs a kernel this much wider than the density does.
DERIVATIVE_BANDWIDTH_RATIO = 1.5
MIN_INTERQUARTILE_RANGE = 0.01

_KERNEL = np.exp(
    -0.5 * (np.arange(-KERNEL_HALF_WIDTH_BINS, KERNEL_HALF_WIDTH_BINS + 1) / BINS_PER_BANDWIDTH) ** 2
)
_KERNEL /= _KERNEL.sum()


class KernelEntropyEstimator(NamedTuple):
    """A kernel density estimator for asinh((u - median) / interquartile_range), where u is standardised.

    The warping makes the kernel narrow at the peak of the density and wide in its tails.
    """

    median: float
    interquartile_range: float
    bandwidth: float

    @classmethod
    def fit(cls, samples: Array, bandwidths: Sequence[float]) -> KernelEntropyEstimator:
        """Fit the warping to 1-D `samples`, and select a bandwidth by leave-one-out cross-validation."""
        sample_count = len(samples)
        u = (samples - samples.mean()) / samples.std()
        lower_quartile, median, upper_quartile = np.quantile(u, [0.25, 0.5, 0.75])
        interquartile_range = max(upper_quartile - lower_quartile, MIN_INTERQUARTILE_RANGE)
        warped = np.arcsinh((u - median) / interquartile_range)

        def compute_cross_entropy(bandwidth: float) -> float:
            histogram, _ = _bin_linearly(
                warped * (DERIVATIVE_BANDWIDTH_RATIO * BINS_PER_BANDWIDTH / bandwidth)
            )
            leave_one_out = np.maximum(_apply_kernel(histogram) - _KERNEL.max() / sample_count, 0)
            density = leave_one_out + 1 / (sample_count * len(histogram))
            return float(-histogram @ np.log(density / bandwidth))

        return cls(median, interquartile_range, min(bandwidths, key=compute_cross_entropy))

    def estimate_entropy(self, samples: Array) -> tuple[float, Array]:
        """Estimate H in nats from N `samples`, and the score N ∂H/∂y at each of them."""
        std = samples.std()
        u = (samples - samples.mean()) / std
        v = (u - self.median) / self.interquartile_range
        bin_width = self.bandwidth / BINS_PER_BANDWIDTH
        root = np.sqrt(1 + v * v)  # asinh v = log(root + v), and its derivative is 1 / root.
        histogram, bins = _bin_linearly(np.log(root + v) / bin_width)
        density = _apply_kernel(histogram) + 1e-30
        # The entropy of the binned values, plus the log Jacobians of the warping and the scaling.
        log_scale = np.log(std * self.interquartile_range * bin_width)
        entropy = -histogram @ np.log(density) + np.log(root).mean() + log_scale

        # The chain rule, back through the binning, the warping and the standardisation.
        warped_score = -np.diff(np.log(density) + _apply_kernel(histogram / density)) / bin_width
        score = (warped_score[bins] + v / root) / (root * self.interquartile_range)
        return float(entropy), (score - score.mean() + u * (1 - score @ u / len(samples))) / std


def _bin_linearly(positions: Array) -> tuple[Array, Array]:
    """Split each sample between the two nearest integers. Return the histogram and each lower bin's index."""
    floors = np.floor(positions)
    bins = (floors - floors.min()).astype(np.intp)
    upper_weights = np.bincount(bins, positions - floors)
    lower_weights = np.bincount(bins) - upper_weights
    return (np.append(lower_weights, 0) + np.append(0, upper_weights)) / len(positions), bins


def _apply_kernel(values: Array) -> Array:
    return np.convolve(values, _KERNEL)[KERNEL_HALF_WIDTH_BINS:-KERNEL_HALF_WIDTH_BINS]
