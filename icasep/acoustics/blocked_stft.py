"""Spectra that are whitened in place and processed in blocks of frequency bins, to bound memory."""

import numpy as np

from icasep.acoustics.whitened_stft import BIN_NOISE_FLOOR, GLOBAL_NOISE_FLOOR, compute_bin_pca
from icasep.dsp.arrays import Array
from icasep.dsp.threads import map_parallel

BLOCK_VALUES = 1 << 14


class BlockedWhitenedStft:
    """Spectra whitened by PCA in each frequency bin. The constructor overwrites its input.

    Unlike `WhitenedStft` it stores z itself, and the bin is the first axis of every array, as BLAS needs.

    Attributes
    ----------
    spectra : ndarray of shape (bin_count, dimension_count, frame_count)
        z.
    whitening : ndarray of shape (bin_count, dimension_count, microphone_count)
    dewhitening : ndarray of shape (bin_count, microphone_count, dimension_count)
    bands : list of slice
        The blocks of bins.
    """

    def __init__(self, spectra: Array, max_dimensions: int) -> None:
        microphone_count, bin_count, frame_count = spectra.shape
        self.dimension_count = min(microphone_count, max_dimensions)
        block_bins = max(BLOCK_VALUES // frame_count, 1)
        self.bands = [slice(start, start + block_bins) for start in range(0, bin_count, block_bins)]

        x = spectra.swapaxes(0, 1)
        eigenvalues, eigenvectors = compute_bin_pca(spectra, block_bins, np.complex64)
        floor = BIN_NOISE_FLOOR * eigenvalues.sum(1, keepdims=True) + GLOBAL_NOISE_FLOOR * eigenvalues.mean()
        std = np.sqrt(eigenvalues + floor).astype(np.float32)[:, None, -self.dimension_count :]
        axes = eigenvectors[..., -self.dimension_count :]
        self.whitening, self.dewhitening = (axes / std).conj().mT, axes * std
        for band in self.bands:
            x[band, : self.dimension_count] = self.whitening[band] @ x[band]
        self.spectra = x[:, : self.dimension_count]

    def compute_weighted_covariances(self, weights: Array) -> Array:
        """Compute the weighted mean of z zᴴ for each source.

        Parameters
        ----------
        weights : ndarray of shape (source_count, bin_count, frame_count)

        Returns
        -------
        ndarray of shape (source_count, bin_count, dimension_count, dimension_count)
        """
        covariances = np.empty((*weights.shape[:2], self.dimension_count, self.dimension_count), np.complex64)

        def compute_band(band: slice) -> None:
            z, adjoint = self.spectra[band], self.spectra[band].conj().mT
            normalized = weights[:, band] / weights[:, band].sum(2, keepdims=True)
            covariances[:, band] = [(z * source_weights[:, None]) @ adjoint for source_weights in normalized]

        map_parallel(compute_band, self.bands)
        return covariances

    def unmix_in_place(self, unmixing: Array) -> Array:
        """Overwrite z with y = W z, and return y with shape (source_count, bin_count, frame_count)."""
        outputs = self.spectra[:, : unmixing.shape[1]]
        for band in self.bands:
            outputs[band] = unmixing[band] @ self.spectra[band]
        return outputs.swapaxes(0, 1)


def to_bins_last(matrices: Array) -> Array:
    """Convert per-bin matrices to the layout (row_count, column_count, bin_count)."""
    return np.ascontiguousarray(np.moveaxis(matrices, 0, -1))
