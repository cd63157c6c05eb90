"""The time-varying multichannel Wiener filter: the model of `room` for more speakers than microphones."""

from dataclasses import dataclass, field

import numpy as np

from icasep.acoustics.cacgmm import compute_binwise_likelihoods, compute_local_prior
from icasep.acoustics.frame_lengths import create_stft
from icasep.acoustics.transforms.source_image import SourceImageTransform
from icasep.acoustics.transforms.validation import require_shape
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import apply_bin_matrices, invert_batched, pack_outer_products
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import StftFilteredSignal

PRIOR_ITERATIONS = 3


@dataclass(frozen=True)
class SpatialWienerTransform(SourceImageTransform):
    """Source n is Gaussian with covariance v_n(f, t) R_n(f). R is stored, and v is estimated from the input.

    Attributes
    ----------
    whitening : ndarray of shape (dimension_count, microphone_count, bin_count)
    spatial_covariances : ndarray of shape (source_count, dimension_count, dimension_count, bin_count)
        R_n, in the whitened space.
    reference_covariances : ndarray of shape (source_count, dimension_count, bin_count)
        The row of the dewhitened R_n for the source's reference microphone.
    """

    kind = "crowd"

    whitening: Array = field(metadata={"key": "front_whitener"})
    spatial_covariances: Array = field(metadata={"key": "front_covariances"})
    reference_covariances: Array = field(metadata={"key": "front_readout"})

    def __post_init__(self) -> None:
        super().__post_init__()
        microphone_count, source_count, bin_count = self.responses.shape
        require_shape("whitener", self.whitening, None, microphone_count, bin_count)
        dimension_count = len(self.whitening)
        require_shape(
            "covariances", self.spatial_covariances, source_count, dimension_count, dimension_count, bin_count
        )
        require_shape("readout", self.reference_covariances, source_count, dimension_count, bin_count)

    def _separate_sources(self, microphones: Signal) -> Signal:
        stft = create_stft(self.frame_length)
        return StftFilteredSignal(microphones, stft, self._apply_wiener_filter, self.source_count)

    def _apply_wiener_filter(self, spectra: Array) -> Array:
        """s_n = v_n R_n (Σ_k v_k R_k)⁻¹ z."""
        z = apply_bin_matrices(self.whitening, spectra)
        variances = self._estimate_variances(z)
        covariances = self.spatial_covariances.astype(z.dtype)
        mixture_covariance = sum(r[..., None] * v for r, v in zip(covariances, variances, strict=True))
        solved = (invert_batched(np.asarray(mixture_covariance))[0] * z).sum(1)
        images: Array = variances * apply_bin_matrices(self.reference_covariances, solved)
        return images

    def _estimate_variances(self, whitened: Array) -> Array:
        """Estimate v from the cACGMM posteriors, normalised to sum to 1 over the sources."""
        variances, likelihoods, _ = compute_binwise_likelihoods(
            self.spatial_covariances, pack_outer_products(whitened)
        )
        posteriors = likelihoods / likelihoods.sum(0)
        for _iteration in range(PRIOR_ITERATIONS):
            posteriors = compute_local_prior(posteriors) * likelihoods
            posteriors /= posteriors.sum(0)
        variances = compute_moving_average(posteriors * variances, 1)
        variances /= variances.sum(0)
        return variances
