"""The limits that the step size rules share."""

import numpy as np

from icasep.dsp.arrays import Array

# The largest entry of a step in W.
MAX_STEP = 0.5
# Objectives are sums of float32 values, so smaller relative differences are rounding errors.
RELATIVE_ROUNDING_ERROR = 3e-7


def limit_step_size(step_size: float, direction: Array, max_step: float = MAX_STEP) -> float:
    """Reduce `step_size` so that no entry of `step_size * direction` exceeds `max_step`."""
    limited: float = min(step_size, max_step / max(np.abs(direction).max(), 1e-30))
    return limited


def estimate_rounding_error(objective: float) -> float:
    return RELATIVE_ROUNDING_ERROR * (1 + abs(objective))
