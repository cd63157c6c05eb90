"""The crossfade into and out of segments that fall back to the input."""

import numpy as np

from icasep.dsp.arrays import Array

# The length of a fade, relative to the segment that it lies in.
FADE_FRACTION = 0.125


def compute_fade_weights(edges: Array, is_selected: Array, start: int, stop: int) -> Array:
    """Weight the samples from `start` to `stop`: 1 in the selected segments, and 0 far from them.

    The fades lie outside the selected segments. `is_selected` has shape (segment_count,).
    """
    first, last = np.searchsorted(edges, [start, stop]).tolist()
    indices = np.arange(max(first - 1, 0), min(last, len(is_selected)))
    is_inside = is_selected[indices]
    is_after, is_before = (is_selected.take(indices + shift, mode="clip") for shift in (-1, 1))
    knots = edges[indices, None] + np.outer(
        edges[indices + 1] - edges[indices], [0, FADE_FRACTION, 1 - FADE_FRACTION, 1]
    )
    values = np.column_stack([is_inside | is_after, is_inside, is_inside, is_inside | is_before])
    weights: Array = np.interp(np.arange(start, stop), knots.ravel(), values.ravel())
    return weights
