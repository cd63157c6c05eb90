"""Significance tests on the kurtosis of outputs, which fourth-order methods need to be non-zero."""

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.statistics import compute_non_gaussianity
from icasep.dsp.subsampling import select_subsample
from icasep.errors import WarningRecord

MAX_TEST_SAMPLES = 1 << 16
MIN_KURTOSIS_STANDARD_ERRORS = 4


def estimate_kurtosis_signs(whitened: Signal, unmixing: Array) -> Array:
    """Classify each output of W z as super-Gaussian (1), sub-Gaussian (-1) or not significantly either (0).

    `unmixing` has shape (source_count, dimension_count), and the result (source_count,).
    """
    subsample = select_subsample(whitened, MAX_TEST_SAMPLES)
    outputs = LinearTransformSignal(subsample, normalize_rows(unmixing).astype(np.float32))
    kurtosis = compute_non_gaussianity(outputs).kurtosis
    gaussian_standard_error = np.sqrt(24 / outputs.sample_count)
    is_significant = np.abs(kurtosis) > MIN_KURTOSIS_STANDARD_ERRORS * gaussian_standard_error
    signs: Array = np.where(is_significant, np.sign(kurtosis), 0)
    return signs


def check_zero_kurtosis(whitened: Signal, unmixing: Array, method: str) -> list[WarningRecord]:
    """Return a warning if more than one output has no significant kurtosis."""
    zero_count = np.sum(estimate_kurtosis_signs(whitened, unmixing) == 0)
    if zero_count < 2:
        return []
    message = (
        f"{zero_count} sources have the kurtosis of a Gaussian, so {method} cannot separate them. Try auto."
    )
    return [WarningRecord("zero_kurtosis", message)]
