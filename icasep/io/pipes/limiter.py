"""A peak limiter for integer output on a pipe, where the peak is not known in advance."""

import numpy as np

from icasep.dsp.arrays import Array

RELEASE_DB_PER_SECOND = 10
MAX_ATTENUATION_DB = 30


class PeakLimiter:
    """A per-channel limiter with instant attack, no lookahead, and a release that is linear in dB.

    The attenuation is stored as the whole number of samples until it is fully released, so the output does
    not depend on the block boundaries.
    """

    def __init__(self, channel_count: int, sample_rate: float) -> None:
        self._nepers_per_sample = RELEASE_DB_PER_SECOND / 20 * np.log(10) / sample_rate
        self._max_release_samples = int(MAX_ATTENUATION_DB / RELEASE_DB_PER_SECOND * sample_rate)
        self._release_samples = np.zeros((channel_count, 1))

    def __call__(self, block: Array, min_value: float, max_value: float) -> Array:
        """Limit a block of shape (channel_count, sample_count) to the range min_value < 0 < max_value."""
        overload = np.maximum(block / min_value, block / max_value)
        if not block.size or (overload.max() <= 1 and not self._release_samples.any()):
            return block
        required = np.ceil(np.log(np.maximum(overload, 1)) / self._nepers_per_sample)
        required = np.minimum(required, self._max_release_samples)
        # release[t] = max(required[t], release[t - 1] - 1), computed as a running maximum.
        t = np.arange(1, block.shape[1] + 1)
        release = np.maximum(np.maximum.accumulate(required + t, 1), self._release_samples) - t
        self._release_samples = release[:, -1:]
        return np.asarray((block * np.exp(-self._nepers_per_sample * release)).clip(min_value, max_value))
