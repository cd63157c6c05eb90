"""Source models in the STFT domain: constraints on the variance v(f, t) of a complex Gaussian source."""

from collections.abc import Callable

import numpy as np

from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.arrays import Array
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft

# Maps the mixture and W to the weights 1 / v, and to the mean of Σ_n log v_n in each frequency bin.
type VarianceModel = Callable[[WhitenedStft, Array], tuple[Array, Array]]

# Floors are fractions of the mean variance. Without one, silent frames would take all the weight.
VARIANCE_FLOOR = 1e-4
SPEECH_VARIANCE_FLOOR = 3e-3
# The variance of speech is smoothed over frequency with this half-width.
SMOOTHING_HALF_WIDTH_HZ = 11
MAX_SMOOTHING_HALF_WIDTH_BINS = 12


def estimate_shared_variance(whitened: WhitenedStft, unmixing: Array) -> tuple[Array, Array]:
    """The `VarianceModel` of IVA: all frequency bins of a source share one variance v(t)."""
    variance = add_variance_floor(whitened.compute_frame_powers(unmixing))
    return 1 / variance, np.log(variance).mean(1).sum()


def create_local_variance_model(half_width: int, floor: float) -> VarianceModel:
    """Create the model in which v(f, t) is the mean power within `half_width` bins of f.

    A half-width of 0 makes the frequency bins independent, as in FDICA.
    """

    def estimate_local_variance(whitened: WhitenedStft, unmixing: Array) -> tuple[Array, Array]:
        return compute_inverse_variances(whitened.compute_powers(unmixing), half_width, floor)

    return estimate_local_variance


def compute_inverse_variances(powers: Array, half_width: int, floor: float) -> tuple[Array, Array]:
    """Evaluate the local variance model on |y|², of shape (source_count, bin_count, frame_count).

    The weights overwrite `powers`.
    """
    cost = np.zeros(powers.shape[1])
    for power in powers:
        bin_power = power.mean(1, keepdims=True) + np.float32(1e-12)
        variance = compute_moving_average(power / bin_power, half_width)
        variance += np.float32(floor)
        cost += np.log(variance).mean(1) + np.log(bin_power[:, 0])
        power[:] = compute_moving_average(np.reciprocal(variance, out=variance), half_width)
    return powers, cost


def compute_smoothing_half_width(stft: Stft, sample_rate: float) -> int:
    """Convert `SMOOTHING_HALF_WIDTH_HZ` to frequency bins."""
    half_width = round(SMOOTHING_HALF_WIDTH_HZ * stft.frame_length / sample_rate)
    return int(np.clip(half_width, 1, MAX_SMOOTHING_HALF_WIDTH_BINS))


def add_variance_floor(powers: Array) -> Array:
    """Add `VARIANCE_FLOOR` times the mean over the frames, in place."""
    powers += VARIANCE_FLOOR * powers.mean(-1, keepdims=True) + np.float32(1e-9)
    return powers
