"""The complex angular central Gaussian mixture model (cACGMM) of the directions of microphone vectors.

A unit vector z of D dimensions has the density p(z | B) ∝ 1 / (det B · (zᴴ B⁻¹ z)^D) in the class with
parameter matrix B. `CacgmmObservations` fits the model for diarisation, with mixture weights that vary over
time and are shared by all frequency bins. `compute_binwise_likelihoods` serves the underdetermined model,
whose weights vary with frequency too.

References
----------
N. Ito, S. Araki and T. Nakatani, "Complex angular central Gaussian mixture model for directional statistics
in mask-based microphone array signal processing", EUSIPCO, 2016.
"""

import numpy as np

from icasep.acoustics.spatial_features import EPSILON, SpatialFeatureExtractor
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import (
    compute_quadratic_forms,
    invert_batched,
    pack_outer_products,
    unpack_hermitian,
)
from icasep.dsp.smoothing import compute_moving_average

# The mixture weights are constant over a segment, which is about as long as a syllable.
SEGMENT_FRAMES = 6
# Each class is shrunk towards the mean of all classes, with the weight of this many observations.
PRIOR_OBSERVATION_COUNT = 4
# The isotropic part of each B, as a fraction of its trace.
DIAGONAL_LOADING = 0.03
WEIGHT_ITERATIONS = 6
MIXTURE_WEIGHT_FLOOR = np.float32(1e-3)
# Lower bounds on a log-likelihood, relative to that of the best class.
MIN_LOG_LIKELIHOOD = -12
MIN_BINWISE_LOG_LIKELIHOOD = -30


class CacgmmObservations:
    """The directions z in some segments of a recording, with the steps of expectation-maximisation on them.

    The classes are represented by `scatter`, their weighted sums of z zᴴ, packed to shape (bin_count,
    dimension_count², class_count). A segment has observation_count = bin_count * SEGMENT_FRAMES observations.

    Attributes
    ----------
    segment_indices : ndarray of shape (segment_count,)
    frame_indices : ndarray of shape (frame_count,)
    outer_products : ndarray of shape (bin_count, dimension_count², frame_count)
    saliency : ndarray of shape (bin_count, frame_count)
        The weight of each observation.
    segment_saliency : ndarray of shape (segment_count, 1, observation_count)
        The same, grouped by segment.
    """

    def __init__(
        self, extractor: SpatialFeatureExtractor, spectra: Array, saliency: Array, segment_indices: Array
    ) -> None:
        self.segment_indices = segment_indices
        self.frame_indices = (segment_indices[:, None] * SEGMENT_FRAMES + np.arange(SEGMENT_FRAMES)).ravel()
        directions = extractor.compute_directions(spectra.take(self.frame_indices, -1))
        self.dimension_count = len(directions)
        self.outer_products = pack_outer_products(directions)
        self.saliency = saliency.take(self.frame_indices, -1)
        self.segment_saliency = _group_by_segment(self.saliency[None])

    def compute_likelihoods(self, scatter: Array) -> Array:
        """Compute p(z | B) over that of the best class: (segment_count, class_count, observation_count)."""
        dimension_count = self.dimension_count
        mean_scatter = normalize_trace(scatter.sum(2, keepdims=True), dimension_count)
        parameters = normalize_trace(scatter + PRIOR_OBSERVATION_COUNT * mean_scatter, dimension_count)
        parameters[:, :dimension_count] += DIAGONAL_LOADING / dimension_count
        inverses, log_squared_dets = invert_batched(unpack_hermitian(parameters.transpose(1, 2, 0)))
        forms = compute_quadratic_forms(inverses.transpose(2, 0, 1, 3), self.outer_products) + EPSILON
        likelihoods, _ = _compute_relative_likelihoods(
            forms, log_squared_dets, dimension_count, MIN_LOG_LIKELIHOOD
        )
        return _group_by_segment(likelihoods)

    def compute_posteriors(self, likelihoods: Array, mixture_weights: Array) -> Array:
        """The E-step: compute the posteriors, of shape (class_count, bin_count, frame_count)."""
        posteriors = likelihoods * mixture_weights[..., None]
        posteriors /= posteriors.sum(1, keepdims=True)
        segment_count, class_count, _ = posteriors.shape
        by_class = posteriors.reshape(segment_count, class_count, -1, SEGMENT_FRAMES).transpose(1, 2, 0, 3)
        return np.asarray(by_class.reshape(class_count, -1, segment_count * SEGMENT_FRAMES))

    def estimate_scatter(self, likelihoods: Array, mixture_weights: Array) -> Array:
        """The M-step: sum z zᴴ under the posteriors, which squaring the mixture weights sharpens."""
        posteriors = self.compute_posteriors(likelihoods, mixture_weights**2)
        return np.asarray(self.outer_products @ (posteriors * self.saliency).transpose(1, 2, 0))


def estimate_mixture_weights(likelihoods: Array, saliency: Array) -> Array:
    """Estimate each segment's mixture weights by a few EM iterations with fixed classes.

    Parameters
    ----------
    likelihoods : ndarray of shape (segment_count, class_count, observation_count)
    saliency : ndarray of shape (segment_count, 1, observation_count)

    Returns
    -------
    ndarray of shape (segment_count, class_count)
    """
    weights: Array = np.ones(likelihoods.shape[:2], np.float32)
    for _ in range(WEIGHT_ITERATIONS):
        gains = (saliency / (weights[:, None] @ likelihoods)) @ likelihoods.mT
        weights = weights * gains[:, 0] + MIXTURE_WEIGHT_FLOOR
        weights /= weights.sum(1, keepdims=True)
    return weights


def normalize_trace(scatter: Array, dimension_count: int, regularization: float = 1e-9) -> Array:
    """Divide packed matrices by their trace plus `regularization`."""
    return np.asarray(scatter / (scatter[:, :dimension_count].sum(1, keepdims=True) + regularization))


def _group_by_segment(values: Array) -> Array:
    """Reshape (class_count, bin_count, frame_count) to (segment_count, class_count, observation_count)."""
    class_count, bin_count, frame_count = values.shape
    segments = values.reshape(class_count, bin_count, frame_count // SEGMENT_FRAMES, SEGMENT_FRAMES)
    return segments.transpose(2, 0, 1, 3).reshape(-1, class_count, bin_count * SEGMENT_FRAMES)


def compute_binwise_likelihoods(covariances: Array, outer_products: Array) -> tuple[Array, Array, Array]:
    """Evaluate the model for unnormalised z, as a Gaussian of covariance v B with the most likely v.

    Parameters
    ----------
    covariances : ndarray of shape (class_count, dimension_count, dimension_count, bin_count)
        B.
    outer_products : ndarray of shape (bin_count, dimension_count², frame_count)

    Returns
    -------
    variances : ndarray of shape (class_count, bin_count, frame_count)
        v = zᴴ B⁻¹ z / D.
    likelihoods : ndarray of shape (class_count, bin_count, frame_count)
        1 / (det B · v^D), relative to the best class.
    min_cost : ndarray of shape (bin_count, frame_count)
        The negative log-likelihood of the best class.
    """
    dimension_count = covariances.shape[1]
    inverses, log_squared_dets = map(np.array, zip(*map(invert_batched, covariances), strict=True))
    variances = compute_quadratic_forms(inverses / dimension_count, outer_products) + np.float32(1e-9)
    return variances, *_compute_relative_likelihoods(
        variances, log_squared_dets, dimension_count, MIN_BINWISE_LOG_LIKELIHOOD
    )


def _compute_relative_likelihoods(
    quadratic_forms: Array, log_squared_dets: Array, dimension_count: int, min_log_likelihood: float
) -> tuple[Array, Array]:
    """Compute 1 / (det B · (zᴴ B⁻¹ z)^D) relative to the best class, and that class's negative logarithm."""
    cost = dimension_count * np.log(quadratic_forms)
    cost += (log_squared_dets / 2).astype(np.float32)[..., None]
    min_cost = cost.min(0)
    return np.exp(np.maximum(min_cost - cost, min_log_likelihood)), min_cost


def compute_local_prior(posteriors: Array) -> Array:
    """Compute unnormalised mixture weights from the posteriors of the adjacent bins and the whole frame."""
    frame_prior = posteriors.mean(1, keepdims=True) / 2 + np.float32(0.01)
    prior: Array = compute_moving_average(posteriors, 2) + frame_prior
    return prior
