"""The parameters and settings of the local Gaussian model.

With source variances v in a time-frequency bin, the channels have covariance C = Σ_j v_j a_j a_jᵀ, and the
minimum mean squared error estimate is the Wiener filter s_j = v_j a_jᵀ C⁻¹ x. Reverberation adds a diffuse
term to C, in proportion to the power of the preceding frames.

References
----------
N. Q. K. Duong, E. Vincent and R. Gribonval, "Under-determined reverberant audio source separation using a
full-rank spatial covariance model", IEEE Trans. Audio, Speech, and Language Processing 18(7), 2010.
"""

import math
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.stft import Stft

# The power of the reverberation falls to 1 / e in this many long frame lengths.
REVERB_DECAY_FRAMES = 0.7


class FeatureExponents(NamedTuple):
    """A source's predicted variance is a product of these powers of features of its current estimate."""

    local: float = 0
    """Its power in the 3 x 3 neighbourhood."""
    band: float = 0
    """Its level in a wide frequency band of the frame."""
    context: float = 0
    """Its level in the frequency bin, over the context."""
    transient: float = 0
    """Its part of the bins that are as transient as this one."""
    repetition: float = 0
    """Its level in the most similar frames of the context."""


class LocalGaussianSettings(NamedTuple):
    """Iterations are few: the initial v acts as a prior, and the maximum likelihood is too sparse."""

    neighborhood_iterations: int
    """Of the initial fit to the covariance around each time-frequency bin."""
    refinement_count: int
    bin_iterations: int
    """Of the fit to the single bin, in each refinement."""
    context_frames: int
    max_context_samples: int
    prior_exponents: FeatureExponents
    """For the initial v of each refinement."""
    final_exponents: FeatureExponents
    """For the v of the last Wiener filter."""

    def count_context_frames(self, stft: Stft) -> int:
        """Limit `context_frames` for very long frames, so that the margins of a chunk stay small."""
        return min(self.context_frames, 1 << ((self.max_context_samples // stft.hop_length).bit_length() - 1))


class LocalGaussianModel(NamedTuple):
    directions: Array
    """The columns a_j, of shape (dimension_count, source_count)."""
    diffuse_factor: Array
    """B, where B Bᵀ is the reverberation's covariance per unit of past power. A dry mix has no columns."""
    frame_length: int
    settings: LocalGaussianSettings


def create_stft_pair(frame_length: int) -> tuple[Stft, Stft]:
    """Create the long STFT, of about `frame_length` samples, and the short one, of 3/8 of that length."""
    unit = max(frame_length // 16, 1)
    return Stft(16 * unit, 8 * unit), Stft(6 * unit, 3 * unit)


def compute_past_power(power: Array, stft: Stft, frame_length: int) -> Array:
    """Average the 16 preceding frames of `power` (bin_count, frame_count) with exponential weights."""
    decay = np.float32(math.exp(-stft.hop_length / (REVERB_DECAY_FRAMES * frame_length)))
    past_power = np.zeros_like(power)
    past_power[:, 1:] = (1 - decay) * power[:, :-1]
    for lag in (1, 2, 4, 8):
        past_power[:, lag:] += decay**lag * past_power[:, :-lag]
    return past_power
