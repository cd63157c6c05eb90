"""Linear algebra on one small matrix per frequency bin.

Matrices have shape (row_count, column_count, bin_count[, frame_count]). The batch axes come last, so that
NumPy's inner loops run along the long axes.

A Hermitian matrix is *packed* as size² real numbers: its diagonal, then the real and imaginary part of each
entry above the diagonal. Weighted covariances and quadratic forms are then real matrix products.
"""

from itertools import combinations

import numpy as np

from icasep.dsp.arrays import Array


def multiply_batched(a: Array, b: Array) -> Array:
    """Multiply matrices of shapes (m, k, ...) and (k, n, ...), giving (m, n, ...)."""
    product: Array = a[:, 0, None] * b[0]
    for k in range(1, len(b)):
        product += a[:, k, None] * b[k]
    return product


def transpose_conjugate(matrices: Array) -> Array:
    return matrices.conj().swapaxes(0, 1)


def to_bins_first(matrices: Array) -> Array:
    """Move the last axis to the front, where `numpy.linalg` and `@` expect the batch axis."""
    return np.moveaxis(matrices, -1, 0)


def compute_power(spectra: Array) -> Array:
    """Compute |x|² elementwise."""
    power: Array = np.abs(spectra)
    power *= power
    return power


def invert_batched(matrices: Array) -> tuple[Array, Array]:
    """Invert square matrices by Gram-Schmidt orthogonalisation of their rows, which needs no pivoting.

    That gives L A = Q with L lower triangular and Q unitary, so A⁻¹ = Qᴴ L.

    Returns
    -------
    inverses : ndarray of shape (size, size, ...)
    log_determinants : ndarray of shape (...)
        log |det A|².
    """
    q, lower = matrices.copy(), np.zeros_like(matrices)
    log_determinants = np.zeros(matrices.shape[2:])
    for i in range(len(matrices)):
        lower[i, i] = 1
        for j in range(i):
            projection = (q[i] * q[j].conj()).sum(0)
            q[i] -= projection * q[j]
            lower[i, : j + 1] -= projection * lower[j, : j + 1]
        squared_norm = compute_power(q[i]).sum(0) + 1e-30
        log_determinants += np.log(squared_norm)
        scale = 1 / np.sqrt(squared_norm)
        q[i] *= scale
        lower[i] *= scale
    return multiply_batched(transpose_conjugate(q), lower), log_determinants


def apply_bin_matrices(matrices: Array, spectra: Array) -> Array:
    """Compute y(f, t) = W(f) x(f, t), with W rounded to complex64.

    Parameters
    ----------
    matrices : ndarray of shape (output_count, channel_count, bin_count)
    spectra : ndarray of shape (channel_count, bin_count, frame_count)

    Returns
    -------
    ndarray of shape (output_count, bin_count, frame_count)
    """
    return multiply_batched(matrices.astype(np.complex64)[..., None], spectra[:, None])[:, 0]


def pack_outer_products(spectra: Array) -> Array:
    """Pack z zᴴ for spectra z of shape (size, bin_count, frame_count), as (bin_count, size², frame_count)."""
    size, bin_count, frame_count = spectra.shape
    packed = np.empty((bin_count, size**2, frame_count), np.float32)
    packed[:, :size] = compute_power(spectra).swapaxes(0, 1)
    for pair_index, (i, j) in enumerate(combinations(range(size), 2)):
        cross_spectrum = spectra[i] * spectra[j].conj()
        packed[:, size + 2 * pair_index] = cross_spectrum.real
        packed[:, size + 2 * pair_index + 1] = cross_spectrum.imag
    return packed


def compute_quadratic_forms(forms: Array, outer_products: Array) -> Array:
    """Compute zᴴ H z in every time-frequency bin, for several positive semidefinite H(f).

    Parameters
    ----------
    forms : ndarray of shape (form_count, size, size, bin_count)
    outer_products : ndarray of shape (bin_count, size², frame_count)
        From `pack_outer_products(z)`.

    Returns
    -------
    ndarray of shape (form_count, bin_count, frame_count)
    """
    values = np.empty((len(forms), len(outer_products), outer_products.shape[2]), np.float32)
    np.matmul(pack_quadratic_forms(forms), outer_products, out=values.swapaxes(0, 1))
    magnitudes: Array = np.abs(values, out=values)
    return magnitudes


def pack_quadratic_forms(forms: Array) -> Array:
    """Pack Hermitian H of shape (form_count, size, size, bin_count) as (bin_count, form_count, size²).

    Entries above the diagonal are doubled, so that the dot product with a packed z zᴴ is zᴴ H z.
    """
    form_count, size, _, bin_count = forms.shape
    upper = 2 * to_bins_first(forms[:, *np.triu_indices(size, 1)])
    packed = np.empty((bin_count, form_count, size**2), np.float32)
    packed[..., :size] = to_bins_first(forms[:, range(size), range(size)].real)
    packed[..., size::2], packed[..., size + 1 :: 2] = upper.real, upper.imag
    return packed


def unpack_hermitian(packed: Array) -> Array:
    """Expand packed matrices of shape (size², ...) to Hermitian matrices of shape (size, size, ...)."""
    size = round(len(packed) ** 0.5)
    i, j = np.triu_indices(size, 1)
    matrices = np.empty((size, size, *packed.shape[1:]), np.result_type(packed, np.complex64))
    matrices[range(size), range(size)] = packed[:size]
    matrices[i, j] = packed[size::2] + 1j * packed[size + 1 :: 2]
    matrices[j, i] = matrices[i, j].conj()
    return matrices
