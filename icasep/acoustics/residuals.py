"""The noise, residual crosstalk and target loss of demixing filters, estimated from their outputs."""

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.smoothing import compute_moving_average

# Pauses are rare and mostly filled by reverberation, so a noise-only bin has at most NOISE_MARGIN times the
# power at this quantile over time.
NOISE_QUANTILE = 0.005
NOISE_MARGIN = 1.5
# Noise-only bins are selected by the power of a wide band, so that chance minima do not bias the estimate.
NOISE_HALF_WIDTH_BINS = 16
# A floor above this fraction of the power is increasingly likely to be a source that never pauses.
MAX_NOISE_FRACTION = 0.25
MAX_LEAKAGE = 0.3
EPSILON = np.float32(1e-20)


def compute_noise_weights(power: Array) -> Array:
    """Compute weights for a mean over the noise-only frames of `power` (bin_count, frame_count)."""
    smoothed = compute_moving_average(compute_moving_average(power, NOISE_HALF_WIDTH_BINS), 1, (-1,))
    # The first and last frames are partly zero padding.
    smoothed[:, [0, 1, -2, -1]] = smoothed.max(1, keepdims=True)
    threshold = NOISE_MARGIN * np.quantile(smoothed, NOISE_QUANTILE, axis=1, keepdims=True)
    weights = (smoothed <= threshold).astype(np.float32)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def compute_noise_confidence(floor_fraction: Array) -> Array:
    """Compute how much of a power floor to treat as noise, from 0 to 1, given its fraction of the power."""
    return np.asarray(np.clip(2 - floor_fraction / MAX_NOISE_FRACTION, 0, 1), np.float32)


def estimate_leakage_and_noise(outputs: Array, references: Array) -> tuple[Array, Array]:
    """Estimate the parameters of `PostfilterTransform`.

    Parameters
    ----------
    outputs, references : ndarray of shape (source_count, bin_count, frame_count)
        The spectra of the outputs and of their reference microphones.

    Returns
    -------
    leakage : ndarray of shape (source_count, source_count, bin_count)
    noise_power : ndarray of shape (2, source_count, bin_count)
    """
    source_count, _, frame_count = outputs.shape
    powers = [compute_power(outputs), compute_power(references - outputs)]
    noise_weights = compute_noise_weights(compute_power(references).mean(0))
    del outputs, references
    noise_power = np.array([np.vecdot(power, noise_weights) for power in powers])
    noise_power = compute_moving_average(noise_power, 1, (-1,))
    noise_fractions = noise_power[0].sum(1) / (powers[0].mean(2).sum(1) + EPSILON)
    noise_power *= compute_noise_confidence(noise_fractions)[:, None]
    output_power, residual_power = (compute_moving_average(power, 2) + EPSILON for power in powers)
    del powers

    # An output's power cannot fall below what leaks into it, so 1 / E{v_n / v_m} bounds that of n in m.
    ratio_sums = (_invert_power(output_power).swapaxes(0, 1) @ output_power.transpose(1, 2, 0)).transpose(
        1, 2, 0
    )
    diagonal = np.arange(source_count)
    ratio_sums[diagonal, diagonal] = np.vecdot(_invert_power(residual_power), output_power)
    leakage = np.exp(compute_moving_average(np.log(frame_count / (ratio_sums + EPSILON)), 4, (-1,)))
    return np.minimum(leakage, MAX_LEAKAGE), noise_power


def _invert_power(power: Array) -> Array:
    inverse: Array = 1 / (power + 1e-6 * power.mean(2, keepdims=True))
    return inverse
