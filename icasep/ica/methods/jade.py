"""JADE: joint approximate diagonalisation of the eigenmatrices of the fourth-order cumulant tensor.

    Q(M)_ij = Σ_kl cum(z_i, z_j, z_k, z_l) M_kl    the cumulant operator of the whitened mixture z
    Q(M_r) = λ_r M_r                               its eigenmatrices, one per source
    W minimises Σ_r off(W λ_r M_r Wᵀ) over rotations

Here off(M) is the sum of the squared off-diagonal entries of M.

References
----------
J.-F. Cardoso and A. Souloumiac, "Blind beamforming for non-Gaussian signals", IEE Proceedings F 140(6), 1993.
"""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean
from icasep.dsp.signal import Signal
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.joint_diagonalization import diagonalize_jointly
from icasep.ica.result import MethodResult
from icasep.ica.statistics.kurtosis import check_zero_kurtosis

# Bounds the products z_i z_j of one block, and the partial sums that are held at once.
MAX_BUFFER_VALUES = 1 << 21
MIN_BLOCK_SAMPLES = 2048
MAX_BLOCK_SAMPLES = 8192


def solve(data: PreprocessedData, runner: IterationRunner) -> MethodResult:
    """Separate sources with non-zero kurtosis by a rotation W of shape (dimension_count, dimension_count)."""
    whitened = runner.cache.load(data.whitened)
    unmixing, status = diagonalize_jointly(compute_eigenmatrices(whitened), runner, whitened.sample_count)
    return MethodResult(unmixing, status, warnings=check_zero_kurtosis(whitened, unmixing, "jade"))


def compute_eigenmatrices(whitened: Signal) -> Array:
    """Compute λ_r M_r for the n largest |λ_r|, with shape (n, n, n), where n is the dimension count."""
    size = whitened.channel_count
    i, j = np.triu_indices(size)
    eigenvalues, eigenvectors = np.linalg.eigh(compute_cumulant_operator(whitened).astype(np.float32))
    largest = np.argsort(-np.abs(eigenvalues))[:size]
    upper_triangles = (eigenvectors[:, largest] * eigenvalues[largest]).T / _compute_basis_norms(i, j)
    matrices = np.zeros((size, size, size))
    matrices[:, i, j] = matrices[:, j, i] = upper_triangles
    return matrices


def compute_cumulant_operator(whitened: Signal) -> Array:
    """Compute Q in an orthonormal basis of the symmetric matrices, with one element per pair i ≤ j.

    The result has shape (pair_count, pair_count).
    """
    i, j = np.triu_indices(whitened.channel_count)
    pair_count = len(i)

    def sum_block(z: Array) -> list[Array]:
        products = z[i]
        products *= z[j]
        return [products @ products.T]

    block_length = int(np.clip(MAX_BUFFER_VALUES // pair_count, MIN_BLOCK_SAMPLES, MAX_BLOCK_SAMPLES))
    batch_size = max(MAX_BUFFER_VALUES // pair_count**2, 2)
    operator = compute_block_mean(whitened, sum_block, block_length=block_length, batch_size=batch_size)[0]
    norms = _compute_basis_norms(i, j)
    operator *= norms
    operator *= norms[:, None]
    # From moments to cumulants: for white Gaussian z, E{(zᵀMz) z zᵀ} = tr(M) I + 2 M.
    operator[np.ix_(i == j, i == j)] -= 1
    operator[np.diag_indices(pair_count)] -= 2
    return operator


def _compute_basis_norms(i: Array, j: Array) -> Array:
    """Compute the norm of each symmetric matrix that has ones at (i, j) and (j, i), and zeros elsewhere."""
    norms: Array = np.where(i == j, 1, np.sqrt(2))
    return norms
