"""One permutation per frequency bin: `permutations[f, n]` is the output that holds source n in bin f."""

from itertools import combinations

import numpy as np

from icasep.dsp.arrays import Array


def create_identity_permutations(bin_count: int, source_count: int) -> Array:
    return np.tile(np.arange(source_count), (bin_count, 1))


def apply_permutations(values: Array, permutations: Array) -> Array:
    """Permute the first axis of `values`, of shape (source_count, bin_count, frame_count), in each bin."""
    permuted: Array = values[permutations.T, np.arange(len(permutations))]
    return permuted


def permute_unmixing(unmixing: Array, permutations: Array) -> Array:
    """Permute the rows of `unmixing`, of shape (source_count, dimension_count, bin_count), in each bin."""
    return np.take_along_axis(unmixing, permutations.T[:, None], axis=0)


def refine_permutations(scores: Array, permutations: Array) -> Array:
    """Raise Σ_n scores[f, permutations[f, n], n] in each frequency bin by greedy pairwise swaps.

    Parameters
    ----------
    scores : ndarray of shape (bin_count, source_count, source_count)
        `scores[f, m, n]` is the similarity of output m to source n in bin f.
    permutations : ndarray of shape (bin_count, source_count)
        The initial permutations, which are not modified.
    """
    permutations = permutations.copy()
    bin_count, source_count = permutations.shape
    bins = np.arange(bin_count)
    for _ in range(source_count - 1):
        for i, j in combinations(range(source_count), 2):
            first, second = permutations[:, i], permutations[:, j]
            current_score = scores[bins, first, i] + scores[bins, second, j]
            is_swapped = scores[bins, second, i] + scores[bins, first, j] > current_score
            permutations[:, i], permutations[:, j] = (
                np.where(is_swapped, second, first),
                np.where(is_swapped, first, second),
            )
    return permutations
