"""Local normalisation of spectra, which gives every active time-frequency bin the same weight in a test."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.smoothing import compute_moving_average


def compute_local_power(spectra: Array) -> Array:
    """Average the power of spectra of shape (output_count, bin_count, frame_count) over 3 x 3 bins."""
    return compute_moving_average(compute_power(spectra), 1, (1, 2))


def normalize_spectra(spectra: Array, power_floor: Array | float) -> Array:
    """Divide `spectra` by their local magnitude. Bins below `power_floor`, mostly noise, stay small."""
    normalized: Array = spectra / np.sqrt(compute_local_power(spectra) + np.asarray(power_floor, np.float32))
    return normalized
