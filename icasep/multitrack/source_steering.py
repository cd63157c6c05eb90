"""Iterative source steering (ISS), with a zero-mean Gaussian prior on the off-diagonal gains of W.

Arrays have shape (bin_count, channel_count, frame_count). The columns of W are appended to y = W x as further
frames, whose weights express the prior. An iteration costs O(channel_count²) for each bin and frame.

References
----------
R. Scheibler and N. Ono, "Fast and stable blind source separation with rank-1 updates", ICASSP, 2020.
"""

from collections.abc import Callable

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power

# The first update is damped, or the first source would take all that it shares with the others.
FIRST_STEP_SIZE = 0.5
EPSILON = np.float32(1e-12)


def steer_sources(
    x: Array, compute_weights: Callable[[Array], Array], iteration_count: int, prior_variance: float
) -> Array:
    """Return W, starting from W = I. `compute_weights` maps |y|² to the sources' inverse variances."""
    bin_count, channel_count, frame_count = x.shape
    identity = np.eye(channel_count, dtype=np.float32)
    augmented = np.concatenate([x, np.broadcast_to(identity, (bin_count, *identity.shape))], axis=2)
    y, w = np.split(augmented, [frame_count], axis=2)
    weights = np.empty(augmented.shape, np.float32)
    for iteration in range(iteration_count):
        weights[..., :frame_count] = compute_weights(compute_power(y))
        diagonal_power = compute_power(np.diagonal(w, 0, 1, 2))[..., None]
        weights[..., frame_count:] = (1 - identity) / (prior_variance * diagonal_power + EPSILON)
        for source in range(channel_count):
            reference = augmented[:, source, None].copy()
            steering = np.vecdot(reference, weights * augmented)
            steering *= (1 if iteration else FIRST_STEP_SIZE) / (
                np.vecdot(weights, compute_power(reference)) + EPSILON
            )
            steering[:, source] = 0
            augmented -= steering[..., None] * reference
    return w
