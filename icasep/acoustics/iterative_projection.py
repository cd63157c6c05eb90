"""Pairwise iterative projection (IP2), the update of the unmixing matrix in AuxIVA, ILRMA and FDICA.

References
----------
N. Ono, "Fast stereo independent vector analysis and its implementation on mobile phone", IWAENC, 2012.
"""

from itertools import combinations

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power, multiply_batched, transpose_conjugate


def update_row_pairs(unmixing: Array, covariances: Array) -> Array:
    """Lower Σ_n w_n V_n w_nᴴ - log |det W|² in every bin, by solving exactly for each pair of rows in turn.

    Parameters
    ----------
    unmixing : ndarray of shape (dimension_count, dimension_count, bin_count)
        W, with rows w_n. It is not modified.
    covariances : ndarray of shape (dimension_count, dimension_count, dimension_count, bin_count)
        The weighted covariance V_n of each output.
    """
    unmixing = unmixing.copy()
    for i, j in combinations(range(len(unmixing)), 2):
        pair = unmixing[[i, j]]
        first, second = (
            multiply_batched(multiply_batched(pair, covariances[n]), transpose_conjugate(pair))
            for n in (i, j)
        )
        unmixing[[i, j]] = multiply_batched(_diagonalize_pair(first, second), pair)
    return unmixing


def _diagonalize_pair(a: Array, b: Array) -> Array:
    """Solve the 2 x 2 generalised eigenproblem in closed form: T A Tᴴ and T B Tᴴ are diagonal.

    The first row of T has the smaller ratio of A to B. It has unit norm under A, and the second under B.
    """
    adjugate = np.array([[b[1, 1], -b[0, 1]], [-b[1, 0], b[0, 0]]])
    (p, q), (r, s) = multiply_batched(adjugate, a)
    half_gap = (p - s) / 2
    root = np.sqrt(np.abs(half_gap**2 + q * r)) + 1e-12 * np.abs(p + s)
    # Each eigenvector has two forms. The sign of the gap selects the one without cancellation.
    diagonal_form = [[half_gap - root, r], [q, root - half_gap]]
    antidiagonal_form = [[q, -half_gap - root], [half_gap + root, r]]
    eigenvectors: Array = np.where(half_gap.real <= 0, diagonal_form, antidiagonal_form).conj()
    for row, matrix in zip(eigenvectors, (a, b), strict=True):
        diagonal_terms = compute_power(row[0]) * matrix[0, 0].real + compute_power(row[1]) * matrix[1, 1].real
        row *= np.abs(diagonal_terms + 2 * (row[0] * matrix[0, 1] * row[1].conj()).real) ** -0.5
    return eigenvectors
