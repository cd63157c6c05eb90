"""Differential entropy from the spacings of sorted samples.

References
----------
O. Vasicek, "A test for normality based on sample entropy", Journal of the Royal Statistical Society B 38(1),
1976.
"""

import numpy as np

from icasep.dsp.arrays import Array

# The finest detail that is resolved in the density of a unit-variance source.
MIN_DENSITY_RESOLUTION = 4e-3


def estimate_entropy(outputs: Array) -> Array:
    """Estimate the entropy, in nats, of each unit-variance row of an array (source_count, sample_count)."""
    ordered, n = np.sort(outputs), outputs.shape[1]
    m = max(int(np.sqrt(n) / 4), 2)
    spacings = np.maximum(ordered[:, m:] - ordered[:, :-m], MIN_DENSITY_RESOLUTION * m / n)
    # Two biases are corrected: the mean log of a sum of m exponentials is about 1/2m below its log mean,
    # and the spacings omit the tails.
    entropy: Array = np.log(spacings).mean(1, dtype=float) + np.log(n / m) + 0.5 / m + 4 * m / n
    return entropy
