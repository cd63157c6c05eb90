"""The local variance source model: a Gaussian whose variance is the source's own mean power nearby.

References
----------
D.-T. Pham and J.-F. Cardoso, "Blind separation of instantaneous mixtures of nonstationary sources", IEEE
Transactions on Signal Processing 49(9), 2001.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.smoothing import compute_moving_average
from icasep.ica.source_models.likelihood_terms import LikelihoodTerms

# In nats, at unit variance.
GAUSSIAN_ENTROPY = np.log(2 * np.pi * np.e) / 2
# 100 dB below a source's mean power, which is the limit of float32 sums.
MIN_VARIANCE_FLOOR = 1e-10
# Tiles along each axis of the neighbourhood over which power is averaged.
NEIGHBORHOOD_SIZE = 3


@dataclass(frozen=True)
class LocalVariance:
    """A variance per tile of bins: the mean power of the 3 × 3 tiles around it.

    A bin is an MDCT coefficient or, for the kind "loudness", a sample. The methods take arrays of shape
    (source_count, bin_count), which hold one frame after another.
    """

    kind: Literal["time-frequency", "spectrum", "loudness"]
    """Whether the variance changes over time and frequency, over frequency only, or over time only."""
    frame_length: int
    tile_width: int
    """The number of adjacent bins of a frame in each tile."""

    @property
    def is_spectral(self) -> bool:
        """Whether the bins are MDCT coefficients."""
        return self.kind != "loudness"

    @property
    def is_stationary(self) -> bool:
        """Whether a tile spans all frames, instead of one."""
        return self.kind == "spectrum"

    def count_averaged_bins(self, bin_count: int) -> int:
        """Count the bins that contribute to each variance."""
        frame_count = bin_count // self.frame_length
        if not self.is_stationary:
            frame_count = min(NEIGHBORHOOD_SIZE, frame_count)
        return frame_count * min(NEIGHBORHOOD_SIZE * self.tile_width, self.frame_length)

    def estimate_variance(self, power: Array) -> Array:
        """Estimate variances of shape (source_count, frame_count or 1 if stationary, tiles_per_frame)."""
        tiles = split_segments(power, self.frame_length)
        if self.is_stationary:
            tiles = tiles.mean(1, keepdims=True)
        if self.tile_width > 1:
            weights = np.full(self.tile_width, 1 / self.tile_width, np.float32)
            tiles = (tiles.reshape(len(power), -1, self.tile_width) @ weights).reshape(*tiles.shape[:2], -1)
        return smooth_tiles(tiles)

    def estimate_entropy(self, power: Array) -> Array:
        """Estimate each source's entropy in nats, with Akaike's penalty for fitting the variances."""
        variance = self.estimate_variance(power) + np.float32(MIN_VARIANCE_FLOOR)
        mean_log_variance = np.log(variance, out=variance).mean((1, 2), dtype=float)
        penalty = 1 / self.count_averaged_bins(power.shape[1])
        entropy: Array = GAUSSIAN_ENTROPY + mean_log_variance / 2 + penalty
        return entropy

    def compute_terms(self, outputs: Array, floor: Array) -> tuple[LikelihoodTerms, Array]:
        """Evaluate the loss Σ ½ log(variance + floor) over all bins.

        Parameters
        ----------
        outputs : ndarray of shape (source_count, bin_count)
        floor : ndarray of shape (source_count, band_count)
            For frequency bands of equal width.

        Returns
        -------
        terms : LikelihoodTerms
        band_precision : ndarray of shape (source_count, band_count)
            Σ 1 / (variance + floor) over the bins of each band.
        """
        variance = self.estimate_variance(outputs * outputs)
        _, row_count, tiles_per_frame = variance.shape
        bin_count = outputs.shape[1]
        bins_per_tile = bin_count // self.frame_length * self.frame_length / (row_count * tiles_per_frame)
        variance += np.repeat(floor, tiles_per_frame // floor.shape[1], axis=1)[:, None].astype(np.float32)
        loss = np.log(variance).sum(2).sum(dtype=float) * bins_per_tile / 2

        precision = np.reciprocal(variance, out=variance)
        band_precision = precision.sum(1).reshape(*floor.shape, -1).sum(2) * bins_per_tile
        weights = self._expand_tiles(smooth_tiles(precision), bin_count)
        # A bin's own power lowers its weight, which flattens the score.
        slope_factor = np.float32(1 - 2 / self.count_averaged_bins(bin_count))
        return LikelihoodTerms(loss, weights * outputs, lambda: weights * slope_factor), band_precision

    def _expand_tiles(self, tiles: Array, bin_count: int) -> Array:
        """Repeat each tile's value for its bins. The bins of an incomplete last frame get zero."""
        if self.tile_width > 1:
            tiles = np.repeat(tiles, self.tile_width, axis=2)
        frame_count, remainder = divmod(bin_count, self.frame_length)
        bins = np.broadcast_to(tiles, (len(tiles), frame_count, self.frame_length)).reshape(len(tiles), -1)
        return np.pad(bins, ((0, 0), (0, remainder))) if remainder else bins


def smooth_tiles(tiles: Array) -> Array:
    """Average an array of shape (source_count, frame_count, tile_count) over 3 × 3 neighbourhoods."""
    return compute_moving_average(tiles, NEIGHBORHOOD_SIZE // 2, (1, 2))
