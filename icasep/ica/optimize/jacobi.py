"""Jacobi sweeps that maximise Σ |κ_i|^p, where κ_i is the kurtosis of output i.

Rotating a pair of outputs by θ gives κ₁ + κ₂ = m + Re(s e^-4iθ) and κ₁ - κ₂ = Re(d e^-2iθ), where m, s and d
depend on the pair's fourth-order cumulants. CoM1 and CoM2 each find the best θ from those.

References
----------
P. Comon, "Independent component analysis, a new concept?", Signal Processing 36(3), 1994.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, orthogonalize_symmetric
from icasep.dsp.blocks import compute_block_mean, compute_inner_products
from icasep.dsp.signal import Signal
from icasep.ica.optimize.iteration import Iterate, IterationRunner, OptimizeResult

type AngleRule = Callable[[PairCumulants], Array]


class PairCumulants(NamedTuple):
    """m (real), s and d (complex), each of shape (pair_count,), for the pairs i < j in row-major order."""

    m: Array
    s: Array
    d: Array

    def predict_kurtoses(self, angles: Array) -> Array:
        """Compute κ₁ and κ₂, stacked on a new first axis, after rotating each pair by its angle."""
        total = self.m + (self.s * np.exp(-4j * angles)).real
        difference = (self.d * np.exp(-2j * angles)).real
        return np.array([(total + difference) / 2, (total - difference) / 2])


def run_jacobi_sweeps(
    whitened: Signal, runner: IterationRunner, compute_angles: AngleRule, exponent: int
) -> OptimizeResult[Array]:
    """Maximise Σ |κ_i|^exponent over rotations W, starting from the identity.

    Parameters
    ----------
    whitened : Signal of shape (dimension_count, sample_count)
    runner : IterationRunner
    compute_angles : callable
        Returns the angle that maximises each pair's contrast, in radians.
    exponent : int

    Returns
    -------
    OptimizeResult
        Its state is W, of shape (dimension_count, dimension_count).
    """
    algorithm = partial(_iterate_sweeps, compute_angles, exponent)
    return runner.run_coarse_to_fine(algorithm, whitened, np.eye(whitened.channel_count))


def _iterate_sweeps(
    compute_angles: AngleRule, exponent: int, whitened: Signal, unmixing: Array
) -> Iterator[Iterate[Array]]:
    """Rotate all pairs at once, which takes one pass over the data instead of one per output.

    Pairs that share an output can overshoot together. The sweep is then repeated with disjoint pairs only,
    which cannot lower the contrast.
    """

    def compute_contrast(kurtoses: Array) -> Any:
        return np.sum(np.abs(kurtoses) ** exponent, axis=0)

    kurtoses, pairs = compute_pair_cumulants(whitened, unmixing)
    while True:
        # A rotation by 90° only swaps the two outputs, so the angles are wrapped to ±45°.
        angles = (compute_angles(pairs) + np.pi / 4) % (np.pi / 2) - np.pi / 4
        rotated = rotate_pairs(unmixing, angles)
        yield Iterate(rotated, 1 - np.cos(angles).min(initial=1), compute_contrast(kurtoses))

        new_kurtoses, new_pairs = compute_pair_cumulants(whitened, rotated)
        if compute_contrast(new_kurtoses) < compute_contrast(kurtoses):
            before = compute_contrast(pairs.predict_kurtoses(0 * angles))
            after = compute_contrast(pairs.predict_kurtoses(angles))
            rotated = rotate_pairs(unmixing, angles * select_disjoint_pairs(after - before, len(unmixing)))
            new_kurtoses, new_pairs = compute_pair_cumulants(whitened, rotated)
        unmixing, kurtoses, pairs = rotated, new_kurtoses, new_pairs


def compute_pair_cumulants(whitened: Signal, unmixing: Array) -> tuple[Array, PairCumulants]:
    """Compute the kurtosis of each output of W z and the cumulants of all pairs, in three matrix products."""
    w = unmixing.astype(np.float32)

    def sum_block(z: Array) -> list[Array]:
        y = w @ z
        square = y * y
        sums_22 = compute_inner_products(square, square)
        cube = np.multiply(square, y, out=square)
        return [sums_22, compute_inner_products(cube, y)]

    m22, m31 = compute_block_mean(whitened, sum_block)  # E{y_i² y_j²} and E{y_i³ y_j}
    i, j = np.triu_indices(len(w), 1)
    kurtoses = np.diag(m31) - 3
    c40, c31, c22, c13, c04 = kurtoses[i], m31[i, j], m22[i, j] - 1, m31[j, i], kurtoses[j]
    return kurtoses, PairCumulants(
        m=(3 * (c40 + c04) + 6 * c22) / 4,
        s=(c40 + c04 - 6 * c22) / 4 + 1j * (c31 - c13),
        d=c40 - c04 + 2j * (c31 + c13),
    )


def rotate_pairs(unmixing: Array, angles: Array) -> Array:
    """Rotate every pair of rows i < j by its angle at once. Disjoint pairs get exact Givens rotations."""
    tangents = np.zeros((len(unmixing), len(unmixing)))
    tangents[np.triu_indices(len(unmixing), 1)] = np.tan(angles)
    return orthogonalize_symmetric(unmixing + (tangents - tangents.T) @ unmixing)


def select_disjoint_pairs(gains: Array, output_count: int) -> Array:
    """Flag each pair i < j that has the largest gain for both of its outputs. Such pairs are disjoint."""
    i, j = np.triu_indices(output_count, 1)
    gain_matrix = np.full((output_count, output_count), -np.inf)
    gain_matrix[i, j] = gain_matrix[j, i] = gains
    best_partner = gain_matrix.argmax(1)
    is_selected: Array = (best_partner[i] == j) & (best_partner[j] == i)
    return is_selected
