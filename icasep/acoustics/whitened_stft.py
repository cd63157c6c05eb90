"""A convolutive mixture as one whitened instantaneous mixture per frequency bin: y(f, t) = W(f) z(f, t)."""

import numpy as np
from numpy.typing import DTypeLike

from icasep.acoustics.iterative_projection import update_row_pairs
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import (
    apply_bin_matrices,
    compute_quadratic_forms,
    invert_batched,
    multiply_batched,
    pack_outer_products,
    pack_quadratic_forms,
    transpose_conjugate,
    unpack_hermitian,
)
from icasep.dsp.threads import map_parallel

# The assumed noise power, as a fraction of the power in the frequency bin and in the whole recording.
BIN_NOISE_FLOOR = 1e-7
GLOBAL_NOISE_FLOOR = 1e-12
DIAGONAL_LOADING = 1e-6
# A frequency bin with less than this fraction of the mean power counts as empty.
EMPTY_BIN_POWER_RATIO = 1e-5
BLOCK_BINS = 256


def compute_bin_pca(spectra: Array, block_bins: int, dtype: DTypeLike = complex) -> tuple[Array, Array]:
    """Decompose the covariance of each frequency bin, `block_bins` bins at a time, in double precision.

    `spectra` has shape (microphone_count, bin_count, frame_count). Return the ascending eigenvalues, of shape
    (bin_count, microphone_count), and the eigenvectors as the columns of one matrix of `dtype` per bin.
    """
    microphone_count, bin_count, frame_count = spectra.shape
    eigenvalues = np.empty((bin_count, microphone_count))
    eigenvectors = np.empty((bin_count, microphone_count, microphone_count), dtype)

    def decompose_block(start: int) -> None:
        bins = slice(start, start + block_bins)
        x = spectra[:, bins].swapaxes(0, 1).astype(complex)
        eigenvalues[bins], eigenvectors[bins] = np.linalg.eigh(x @ x.conj().mT / frame_count)

    map_parallel(decompose_block, range(0, bin_count, block_bins))
    return eigenvalues, eigenvectors


def compute_occupancy(bin_power: Array) -> Array:
    """Compute a weight near 1 for each frequency bin that holds signal, and near 0 for each empty one."""
    occupancy: Array = bin_power / (bin_power + EMPTY_BIN_POWER_RATIO * bin_power.mean())
    return occupancy


class WhitenedStft:
    """Spectra whitened by PCA in each frequency bin, stored as the real and imaginary parts of z zᴴ.

    Every output power and every weighted covariance is then one real matrix product. In the methods,
    `unmixing` is W, of shape (dimension_count, dimension_count, bin_count).

    Attributes
    ----------
    spectra : ndarray of shape (microphone_count, bin_count, frame_count)
    whitening : ndarray of shape (dimension_count, microphone_count, bin_count)
    dewhitening : ndarray of shape (microphone_count, dimension_count, bin_count)
    outer_products : ndarray of shape (bin_count, dimension_count², frame_count)
    bin_power, occupancy : ndarray of shape (bin_count,)
    """

    def __init__(self, spectra: Array, dimension_count: int) -> None:
        self.spectra, self.dimension_count = spectra, dimension_count
        _, self.bin_count, self.frame_count = spectra.shape
        eigenvalues, eigenvectors = compute_bin_pca(spectra, BLOCK_BINS)
        self.bin_power: Array = eigenvalues.sum(1) + GLOBAL_NOISE_FLOOR * eigenvalues.mean()
        self.occupancy = compute_occupancy(self.bin_power)
        std = np.sqrt(eigenvalues + BIN_NOISE_FLOOR * self.bin_power[:, None]).T[::-1][:dimension_count]
        axes = np.ascontiguousarray(np.moveaxis(eigenvectors, 0, -1)[:, ::-1][:, :dimension_count])
        self.whitening, self.dewhitening = transpose_conjugate(axes / std), axes * std
        self.outer_products = pack_outer_products(apply_bin_matrices(self.whitening, spectra))

    def create_identity_unmixing(self) -> Array:
        """Create the W whose outputs are the principal components."""
        return np.repeat(np.eye(self.dimension_count, dtype=complex)[..., None], self.bin_count, axis=2)

    def compute_mixing(self, unmixing: Array) -> Array:
        """Compute the mixing matrix A, of shape (microphone_count, dimension_count, bin_count)."""
        return multiply_batched(self.dewhitening, invert_batched(unmixing)[0])

    def compute_powers(self, unmixing: Array) -> Array:
        """Compute |y|², of shape (dimension_count, bin_count, frame_count)."""
        return compute_quadratic_forms(unmixing[:, :, None].conj() * unmixing[:, None], self.outer_products)

    def compute_frame_powers(self, unmixing: Array) -> Array:
        """Average |y|² over the occupied frequency bins, to shape (dimension_count, frame_count)."""
        forms = unmixing[:, :, None].conj() * unmixing[:, None] * (self.occupancy / self.occupancy.sum())
        coefficients = pack_quadratic_forms(forms).swapaxes(0, 1).reshape(len(unmixing), -1)
        powers: Array = np.abs(coefficients @ self.outer_products.reshape(-1, self.frame_count))
        return powers

    def compute_weighted_covariances(self, weights: Array) -> Array:
        """Compute V_n = E{φ_n z zᴴ} for each source, with diagonal loading.

        Parameters
        ----------
        weights : ndarray of shape (source_count, frame_count) or (source_count, bin_count, frame_count)
            φ_n.

        Returns
        -------
        ndarray of shape (source_count, dimension_count, dimension_count, bin_count)
        """
        if weights.ndim == 2:
            sums = self.outer_products.reshape(-1, self.frame_count) @ weights.T
            sums = sums.reshape(self.bin_count, -1, len(weights))
        else:
            sums = self.outer_products @ weights.transpose(1, 2, 0)
        packed = np.ascontiguousarray(sums.transpose(1, 2, 0), np.float64) / self.frame_count
        diagonal = packed[: self.dimension_count]
        diagonal += DIAGONAL_LOADING * (diagonal.mean(0) + 1e-3)
        return unpack_hermitian(packed).transpose(2, 0, 1, 3)

    def run_iterative_projection(self, unmixing: Array, weights: Array) -> Array:
        """Return W after one sweep of iterative projection on the covariances that `weights` give."""
        return update_row_pairs(unmixing, self.compute_weighted_covariances(weights))
