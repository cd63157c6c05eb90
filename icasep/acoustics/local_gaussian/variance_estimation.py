"""Estimation of the source variances of the local Gaussian model, at one STFT resolution."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from icasep.acoustics.local_gaussian.model import (
    FeatureExponents,
    LocalGaussianModel,
    compute_past_power,
    create_stft_pair,
)
from icasep.acoustics.local_gaussian.updates import (
    EPSILON,
    VARIANCE_FLOOR,
    fit_to_covariances,
    fit_to_observations,
)
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.smoothing import compute_moving_average, compute_moving_sum
from icasep.dsp.stft import Stft, round_to_power_of_two

# The width of the `band` feature, as a fraction of the frequency bins.
BAND_FRACTION = 1 / 4
# A bin is transient to the extent that it exceeds the mean over this many long frame lengths on each side.
TRANSIENT_HALF_WIDTH_FRAMES = 3
TRANSIENT_CLASS_COUNT = 12
# A frame's weight in the `repetition` feature falls to 1 / e where its cosine is this far below the highest.
REPETITION_TEMPERATURE = 0.015
# Of each adjacent bin, relative to the centre, in a neighbourhood mean.
NEIGHBOR_WEIGHT = 0.4
# The number of time-frequency bins whose arrays fit the processor's cache.
BLOCK_BINS = 1 << 13


class VarianceEstimator:
    """The spectra of a whitened mixture, of shape (dimension_count, bin_count, frame_count), and their model.

    Variances have shape (source_count, bin_count, frame_count). `sources` is the current estimate in the time
    domain, of shape (source_count, sample_count).
    """

    def __init__(self, stft: Stft, spectra: Array, model: LocalGaussianModel) -> None:
        self.stft, self.spectra = stft, spectra
        self._settings, self._source_count = model.settings, model.directions.shape[1]
        self._columns = np.hstack([model.directions, model.diffuse_factor]).astype(np.float32)
        long_stft, _ = create_stft_pair(model.frame_length)
        context_half_width_samples = (
            model.settings.count_context_frames(long_stft) // 2 * long_stft.hop_length
        )
        self._context_half_width = context_half_width_samples // stft.hop_length
        power = compute_power(spectra).sum(0) + EPSILON
        self._reverb = _estimate_reverb_variances(power, stft, model)
        self._transient_indices = _classify_transients(power, stft, model.frame_length)

    def fit_neighborhoods(self) -> Array:
        """Fit the variances to the covariance around each time-frequency bin, starting from equal values."""
        dimension_count, bin_count, frame_count = self.spectra.shape
        variances = np.ones((self._source_count, bin_count, frame_count), np.float32)
        update = partial(fit_to_covariances, self._settings.neighborhood_iterations)
        # One band at a time, since the covariances have dimension_count² values per bin.
        band_bins = max(16 * BLOCK_BINS // (dimension_count * frame_count), 4)
        for start in range(0, bin_count, band_bins):
            margin, band = min(start, 1), slice(start, start + band_bins)
            x = self.spectra[:, start - margin : start + band_bins + 1]
            covariances = _average_neighborhood(x.real * x.real[:, None] + x.imag * x.imag[:, None])
            variances[:, band] = self.map_bins(
                update, variances[:, band], covariances[:, :, margin : margin + band_bins], band=band
            )
        return variances

    def refit_variances(self, sources: Array) -> Array:
        """Fit the variances to each time-frequency bin, starting from those that `sources` predict."""
        variances = self.predict_variances(sources, self._settings.prior_exponents)
        return self.map_bins(
            partial(fit_to_observations, self._settings.bin_iterations), variances, self.spectra
        )

    def predict_variances(self, sources: Array, exponents: FeatureExponents) -> Array:
        """Predict the variances from features of `sources`, normalised to sum to 1 in each bin."""
        variances = np.empty((len(sources), *self.spectra.shape[1:]), np.float32)
        band_bins = round_to_power_of_two(max(BAND_FRACTION * self.stft.bin_count, 1))
        context_frames = self._settings.count_context_frames(self.stft)
        transient_histograms = []
        for variance, source in zip(variances, sources, strict=True):
            power = compute_power(self.stft.compute_stft(InMemorySignal(source[None]))[0]) + np.float32(1e-12)
            amplitude = np.sqrt(power)
            variance[:] = (
                _average_neighborhood(power) ** np.float32(exponents.local) if exponents.local else 1
            )
            variance *= compute_moving_sum(amplitude, 0, band_bins) ** np.float32(2 * exponents.band)
            variance *= compute_moving_sum(amplitude, 1, context_frames) ** np.float32(2 * exponents.context)
            if exponents.repetition:
                variance *= _average_similar_frames(amplitude, self._context_half_width) ** np.float32(
                    2 * exponents.repetition
                )
            if exponents.transient:
                transient_histograms.append(self._compute_transient_histogram(amplitude))
        if exponents.transient:
            # A note played on both sides appears in the centre, but a drum there never sustains a note.
            affinities = transient_histograms / np.sum(transient_histograms, axis=0)
            affinities /= affinities.mean(2, keepdims=True)
            for variance, factors in zip(variances, affinities ** (2 * exponents.transient), strict=True):
                variance *= factors.astype(np.float32).take(self._transient_indices)
        variances /= variances.sum(0)
        return variances

    def map_bins(
        self,
        function: Callable[[Array, Array, Array, Array], Array],
        variances: Array,
        observations: Array,
        dtype: DTypeLike = np.float32,
        band: slice = slice(None),
    ) -> Array:
        """Apply a function of `updates` to blocks of the time-frequency bins of `band`."""
        value_count = variances[0].size
        arguments = [
            array.reshape(*array.shape[:-2], value_count)
            for array in (variances, self._reverb[:, band], observations)
        ]
        result = np.empty(arguments[0].shape, dtype)
        for start in range(0, value_count, BLOCK_BINS):
            block = slice(start, start + BLOCK_BINS)
            result[:, block] = function(self._columns, *(argument[..., block] for argument in arguments))
        return result.reshape(variances.shape)

    def _compute_transient_histogram(self, amplitude: Array) -> Array:
        """Sum the amplitude over each frame's context, to shape (frame_count, TRANSIENT_CLASS_COUNT)."""
        table_size = TRANSIENT_CLASS_COUNT * amplitude.shape[1]
        sums = np.bincount(self._transient_indices.ravel(), amplitude.ravel(), table_size)
        window_frames = 2 * self._context_half_width + 1
        histogram: Array = (
            compute_moving_sum(sums.reshape(-1, TRANSIENT_CLASS_COUNT), 0, window_frames) + 1e-9
        )
        return histogram


def _estimate_reverb_variances(power: Array, stft: Stft, model: LocalGaussianModel) -> Array:
    """Estimate the variance of each column of the diffuse factor, as a fraction of each bin's power."""
    if not model.diffuse_factor.size:
        return np.empty((0, *power.shape), np.float32)
    local_power = _average_neighborhood(power)
    ratio = np.minimum(
        compute_past_power(local_power, stft, model.frame_length) / local_power, 1 / VARIANCE_FLOOR
    )
    return np.broadcast_to(ratio, (model.diffuse_factor.shape[1], *ratio.shape))


def _classify_transients(power: Array, stft: Stft, frame_length: int) -> Array:
    """Classify bins in 3 dB steps, as flat indices into a (frame_count, TRANSIENT_CLASS_COUNT) table."""
    amplitude = np.sqrt(power)
    half_width = round(TRANSIENT_HALF_WIDTH_FRAMES * frame_length / stft.hop_length)
    rise = amplitude / compute_moving_average(amplitude, half_width, (-1,))
    classes = (2 * np.log2(rise) + np.float32(TRANSIENT_CLASS_COUNT / 2 + 0.5)).clip(
        0, TRANSIENT_CLASS_COUNT - 1
    )
    indices: Array = classes.astype(np.intp) + TRANSIENT_CLASS_COUNT * np.arange(power.shape[1])
    return indices


def _average_similar_frames(amplitude: Array, half_width: int) -> Array:
    """Compute the non-local mean of the similar frames within `half_width`, whose crosstalk differs."""
    shapes = np.sqrt(amplitude)
    norms = np.linalg.norm(shapes, axis=0)
    shapes /= norms
    frame_indices = np.arange(len(norms))
    mean: Array = np.empty_like(shapes)
    for start in range(0, len(norms), half_width):
        block = slice(start, start + half_width)
        context = slice(max(start - half_width, 0), start + 2 * half_width)
        lags = np.abs(frame_indices[context, None] - frame_indices[block])
        similarity = np.where((lags > 0) & (lags <= half_width), shapes[:, context].T @ shapes[:, block], 0)
        weights = np.exp(np.maximum((similarity - similarity.max(0)) / REPETITION_TEMPERATURE, -30))
        mean[:, block] = shapes[:, context] @ (weights * (norms[block] / weights.sum(0)))
    np.square(mean, out=mean)
    return mean


def _average_neighborhood(values: Array) -> Array:
    """Compute a weighted mean over 3 x 3 time-frequency bins."""
    for axis in (-2, -1):
        total = compute_moving_sum(values, axis, 3)
        total += np.float32(1 / NEIGHBOR_WEIGHT - 1) * values
        values = np.multiply(total, np.float32(NEIGHBOR_WEIGHT / (1 + 2 * NEIGHBOR_WEIGHT)), out=total)
    return values
