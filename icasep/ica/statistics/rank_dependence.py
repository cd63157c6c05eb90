"""Dependence between outputs, from χ² statistics on contingency tables of their ranks."""

from itertools import permutations

import numpy as np

from icasep.dsp.arrays import Array

RANK_BIN_COUNT = 8
# The circular shifts that give the null level, in elevenths of the signal's length.
NULL_SHIFT_NUMERATORS = range(2, 10)
NULL_SHIFT_DENOMINATOR = 11
NULL_MARGIN_STANDARD_DEVIATIONS = 2


def estimate_rank_dependence(outputs: Array) -> Array:
    """Estimate each output's χ² per sample against all the others, in excess of the null level.

    `outputs` has shape (source_count, sample_count), and the result (source_count,).
    """
    source_count, sample_count = outputs.shape
    bins = outputs.argsort(1, kind="stable").argsort(1) * RANK_BIN_COUNT // sample_count

    def compute_chi_squared(shift: int) -> Array:
        totals, shifted = np.zeros(source_count), np.roll(bins, shift, axis=1)
        for i, j in permutations(range(source_count), 2):
            joint = np.bincount(RANK_BIN_COUNT * bins[i] + shifted[j]) / sample_count
            totals[i] += RANK_BIN_COUNT**2 * joint @ joint - 1
        return totals

    # Autocorrelation inflates χ² between independent sources, and equally so when one is shifted in time.
    shifts = [sample_count * numerator // NULL_SHIFT_DENOMINATOR for numerator in NULL_SHIFT_NUMERATORS]
    null = np.array([compute_chi_squared(shift) for shift in shifts])
    margin = NULL_MARGIN_STANDARD_DEVIATIONS * null.std(0)
    excess: Array = np.maximum(compute_chi_squared(0) - null.mean(0) - margin, 0)
    return excess
