"""Dependence between outputs that no unmixing matrix could remove, as a fraction of each output's power.

It combines the tests for coherence and for joint Gaussianity, and is zero unless one of them is significant.
"""

import math

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.threads import map_parallel
from icasep.ica.statistics.coherence import estimate_coherent_power
from icasep.ica.statistics.gaussianity import estimate_extra_source_power

# Outputs are compared in groups of at most this many, which keeps the cost linear in their number.
MAX_GROUP_SIZE = 8
# Outputs with a higher median dependence are too far from independent for temporal source models.
DEPENDENCE_THRESHOLD = 0.1


def estimate_dependence(outputs: Array, is_audio: bool) -> Array:
    """Estimate the fraction of each output's power that it shares with the others.

    `outputs` has shape (output_count, sample_count) and unit variance. The result has shape (output_count,).
    """
    group_count = math.ceil(len(outputs) / MAX_GROUP_SIZE)

    def estimate_in_group(group_index: int) -> Array:
        group = outputs[group_index::group_count]
        if len(group) == 1:
            return np.zeros(1)
        coherent_power = group_count * estimate_coherent_power(group, is_audio, test_count=group_count)
        return np.asarray(np.maximum(coherent_power, estimate_extra_source_power(group, group_count)))

    dependence = np.zeros(len(outputs))
    for group_index, estimates in enumerate(map_parallel(estimate_in_group, range(group_count))):
        dependence[group_index::group_count] = estimates
    return dependence


def estimate_median_dependence(outputs: Array, is_audio: bool) -> float:
    """Estimate the median dependence quickly, from the coherence within one group of outputs."""
    if len(outputs) < 2:
        return 0
    group_count = math.ceil(len(outputs) / MAX_GROUP_SIZE)
    return float(group_count * np.median(estimate_coherent_power(outputs[::group_count], is_audio)))
