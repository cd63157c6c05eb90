"""Estimation of quantisation noise from the samples alone, for fixed-point and floating-point storage."""

from collections.abc import Sequence

import numpy as np

from icasep.dsp.arrays import Array

# With fewer distinct values, their spacing is a property of the sources, not of a quantiser.
MIN_QUANTIZATION_LEVELS = 16
# The significant digits of numbers written as text, and the significant bits of float16 and float32.
DECIMAL_PRECISIONS = range(3, 9)
BINARY_PRECISIONS = (11, 24)
PRECISION_TEST_SAMPLES = 64
GRID_TOLERANCE_STEPS = 1e-5


def estimate_quantization_variance(sorted_samples: Array) -> Array:
    """Estimate each channel's noise variance Δ²/12, where Δ is the step of the coarsest grid that fits it.

    `sorted_samples` has shape (channel_count, sample_count), with each row sorted.
    """
    steps = np.diff(sorted_samples)
    uniform_step = np.min(steps, axis=1, where=steps > 0, initial=np.inf)
    uniform_step[(steps > 0).sum(1) < MIN_QUANTIZATION_LEVELS] = 0
    magnitudes = np.abs(sorted_samples[:, :: max(sorted_samples.shape[1] // PRECISION_TEST_SAMPLES, 1)])
    squared_float_step = np.maximum(
        _estimate_squared_float_step(magnitudes, 10.0, DECIMAL_PRECISIONS),
        _estimate_squared_float_step(magnitudes, 2.0, BINARY_PRECISIONS),
    )
    variance: Array = np.maximum(uniform_step**2, squared_float_step) / 12
    return variance


def _estimate_squared_float_step(magnitudes: Array, base: float, precisions: Sequence[int]) -> Array:
    """Compute each row's mean Δ² at the lowest of `precisions` that represents all its values, else 0."""
    next_power = base ** np.ceil(np.log(np.maximum(magnitudes, 1e-290)) / np.log(base))
    squared_step = np.zeros(len(magnitudes))
    for digit_count in reversed(precisions):
        step = next_power / base**digit_count
        significands = magnitudes / step
        is_on_grid = (np.abs(significands - np.rint(significands)) < GRID_TOLERANCE_STEPS).all(1)
        squared_step = np.where(is_on_grid, np.mean(step**2, 1), squared_step)
    return np.where((np.diff(magnitudes) != 0).sum(1) < MIN_QUANTIZATION_LEVELS, 0, squared_step)
