"""Refinement of rough speaker images by linear filters in long frames.

A rough image is accurate where one speaker dominates. A filter that is regressed on those parts also cancels
the other speakers where they overlap, provided that they stay at a few positions and the microphones suffice.
The two estimates are combined by their error variances, so the filter is used only as far as it fits.
"""

from typing import NamedTuple

import numpy as np

from icasep.acoustics.blocked_stft import BlockedWhitenedStft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft

MAX_DIMENSIONS = 8
ITERATION_COUNT = 2
SMOOTHING_HALF_WIDTH_BINS = 12
# A rough image's error is at least this fraction of the microphone's power.
MIN_RELATIVE_ERROR = 0.01
# The filter's error is measured on the frames to which it was fitted, which understates it by this factor.
FILTER_ERROR_FACTOR = 5
# A long filter spreads its error over this many short frames on each side.
ERROR_HALF_WIDTH_FRAMES = 2
DIAGONAL_LOADING = 1e-6
EPSILON = np.float32(1e-12)


class RefinedImages(NamedTuple):
    """Both arrays have one row per speaker."""

    images: Array
    relative_errors: Array
    """The predicted power of each image's error, over that of the image."""


def refine_images(
    microphones: Array, images: Array, reference_index: int, filter_stft: Stft, short_stft: Stft
) -> RefinedImages:
    """Refine `images`, of shape (speaker_count, sample_count), which are those at `reference_index`."""
    sample_count, reference = images.shape[1], microphones[reference_index]
    whitened = BlockedWhitenedStft(filter_stft.compute_stft(InMemorySignal(microphones)), MAX_DIMENSIONS)
    relative_errors = np.empty(len(images))
    for _ in range(ITERATION_COUNT):
        refined = np.empty_like(images)
        for index, image in enumerate(images):
            pair = np.array([image, reference - image])
            filtered = _regress_image(whitened, filter_stft.compute_stft(InMemorySignal(pair)))
            estimates = np.vstack([pair, filter_stft.compute_istft(filtered[None], 0, 0, sample_count)])
            spectrum, relative_errors[index] = _combine_estimates(
                short_stft.compute_stft(InMemorySignal(estimates))
            )
            refined[index] = short_stft.compute_istft(spectrum[None], 0, 0, sample_count)
        images = refined
    return RefinedImages(images, relative_errors)


def _regress_image(whitened: BlockedWhitenedStft, spectra: Array) -> Array:
    """Predict a rough image from z by weighted least squares. `spectra` holds it and its interference."""
    target_power, other_power = compute_moving_average(compute_power(spectra), SMOOTHING_HALF_WIDTH_BINS)
    total_power = target_power + other_power + EPSILON
    floor = MIN_RELATIVE_ERROR * (total_power + total_power.mean(1, keepdims=True) / 10)
    weights = 1 / (target_power * other_power / total_power + floor)
    weights /= weights.sum(1, keepdims=True)
    (covariance,) = whitened.compute_weighted_covariances(weights[None])
    covariance += DIAGONAL_LOADING * np.eye(whitened.dimension_count, dtype=np.float32)
    cross_covariance = whitened.spectra @ (weights * spectra[0].conj())[..., None]
    prediction: Array = (np.linalg.solve(covariance, cross_covariance).conj().mT @ whitened.spectra)[:, 0]
    return prediction


def _combine_estimates(spectra: Array) -> tuple[Array, float]:
    """Combine two estimates. `spectra` holds the rough image, its interference, and the filter's image."""
    rough, interference, filtered = spectra
    target_power, other_power, difference_power = (
        compute_moving_average(compute_power(each), 1, (-2, -1)) + EPSILON
        for each in (rough, interference, rough - filtered)
    )
    # This is the error variance of a Wiener filter.
    rough_error = target_power * (other_power / (target_power + other_power))
    total_power = compute_moving_average(target_power + other_power, ERROR_HALF_WIDTH_FRAMES, (-1,))

    # Where the rough image is accurate and the input is not noise, their difference is the filter's error.
    weights = (rough_error / total_power + np.float32(MIN_RELATIVE_ERROR)) ** -2
    weights *= total_power / (total_power + total_power.mean(1, keepdims=True) / 10)
    error_ratio = np.average(difference_power / total_power, 1, weights, keepdims=True)
    filter_error = FILTER_ERROR_FACTOR * compute_moving_average(error_ratio, 4) * total_power

    rough_weight = filter_error / (filter_error + rough_error)
    relative_error = float(np.sum(rough_weight * rough_error) / target_power.sum())
    return filtered + rough_weight * (rough - filtered), relative_error
