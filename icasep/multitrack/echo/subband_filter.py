"""The linear prediction of a microphone's echo from its sources, by a multi-tap filter in each STFT bin.

The filter is the maximum a posteriori estimate for a target whose variance changes in time and frequency, so
double talk has little weight. The prior variance of each tap is estimated from the neighbouring bins, which
takes the taps that the path does not have to zero.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.smoothing import compute_moving_average, compute_moving_sum
from icasep.dsp.stft import Stft
from icasep.dsp.threads import map_row_chunks


class FilterSettings(NamedTuple):
    hop_seconds: float = 0.064
    hops_per_frame: int = 4
    """With less overlap, aliasing between the bins would limit the cancellation."""
    early_tap_count: int = 2
    late_tap_count: int = 7
    """The taps before and after each arrival."""
    bins_per_band: int = 64
    iteration_count: int = 3
    high_band_iteration_count: int = 2
    high_band_hz: float = 5000
    max_frequency_hz: float = 18_000
    variance_floor: float = 1e-4
    """Relative to the microphone's local power."""
    source_error: float = 0.1
    """The relative power of the sources' errors in the first iteration. It is squared in the second."""
    diagonal_loading: float = 1e-4
    initial_diagonal_loading: float = 1e-2
    max_prior_variance: float = 4
    """Of a tap, for a source as loud as the microphone. It limits the gain in bands that the source lacks."""
    redundancy: float = 4
    """The number of overlapping STFT coefficients that hold one independent value."""
    gain_half_widths: tuple[int, ...] = (48, 12, 3, 1)
    """In frames. The gain is corrected at each of these time scales."""
    gain_prior_variance: float = 0.1
    """Of each correction."""
    min_gain_score: float = 8
    """The squared correction over its variance, below which the gain is left alone."""
    probe_band_hz: tuple[float, float] = (300, 1300)
    """Models are compared in `bins_per_band` bins of this range."""
    change_step_frames: int = 8
    min_segment_steps: int = 4
    """Changes are searched for this many steps apart, and then at every step."""
    min_change_score: float = 3
    """The gain in log-likelihood from a second filter, per coefficient. By chance it is below 2."""
    change_diagonal_loading: float = 1e-3
    max_change_depth: int = 2


SETTINGS = FilterSettings()
# Alternate frames hold nearly all the information, so only those are fitted.
FIT_STRIDE = 2
# The transforms run in chunks, since overlapping frames take several times the memory of the samples.
FRAMES_PER_CHUNK = 64
EPSILON = np.float32(1e-20)


class DelayedSource(NamedTuple):
    samples: Array
    """Scaled to about the microphone's power."""
    arrivals: Array
    """The lags of the path from `samples` to the microphone, in seconds."""


class _BandFit(NamedTuple):
    filters: Array
    """Of shape (bin_count, tap_count, 1)."""
    prediction: Array
    weights: Array
    """The inverse variance of the target, of shape (bin_count, frame_count)."""


class EchoRegression:
    """The spectra of a 1-D microphone signal and of the sources from which its echo is predicted."""

    def __init__(self, microphone: Array, sources: Sequence[DelayedSource], sample_rate: float) -> None:
        hop_length = 32 * max(round(SETTINGS.hop_seconds * sample_rate / 32), 1)
        frame_length = SETTINGS.hops_per_frame * hop_length
        self._bin_width_hz, self._sample_count = sample_rate / frame_length, len(microphone)
        bin_count = min(round(SETTINGS.max_frequency_hz / self._bin_width_hz), frame_length // 2 + 1)
        self._stft = Stft(frame_length, hop_length, bin_count)
        self._spectra = self._compute_spectra(microphone, 0, self._stft.count_frames(len(microphone)))
        low, high = (
            min(round(frequency / self._bin_width_hz), bin_count) for frequency in SETTINGS.probe_band_hz
        )
        self._probe_bins = slice(min(low, high // 2), high, max((high - low) // SETTINGS.bins_per_band, 1))

        frame_count = self._spectra.shape[1]
        self._source_taps = []
        for samples, arrivals in sources:
            spread = np.arange(-SETTINGS.early_tap_count, SETTINGS.late_tap_count + 1)
            taps = np.unique(np.round(arrivals * sample_rate / hop_length).astype(int)[:, None] + spread)
            spectra = self._compute_spectra(samples, -taps[-1], frame_count - taps[0])
            self._source_taps.append((sliding_window_view(spectra, frame_count, 1), taps[-1] - taps))

    def measure_extra_gain(self, other: EchoRegression) -> float:
        """Measure the fraction of what `other` adds to the sources that reaches the microphone."""
        y, x = self._get_band(self._probe_bins)
        fit = _fit_band(y, x, SETTINGS.iteration_count)
        extra = (fit.filters.mT @ (other._get_band(self._probe_bins)[1] - x))[:, 0]
        weighted = extra / (1 / fit.weights + _compute_local_power(extra))
        return float(np.vdot(weighted, y - fit.prediction).real / (np.vdot(weighted, extra).real + EPSILON))

    def predict_echo(self) -> Array:
        """Fit a filter between each two changes of the path, and return the 1-D prediction."""
        changes = _find_changes(*self._get_band(self._probe_bins), SETTINGS.max_change_depth)
        prediction = np.empty_like(self._spectra)

        def predict_band(bins: slice) -> None:
            is_low_band = bins.start * self._bin_width_hz < SETTINGS.high_band_hz
            iteration_count = SETTINGS.iteration_count if is_low_band else SETTINGS.high_band_iteration_count
            y, x = self._get_band(bins)
            for start, stop in pairwise([0, *changes, y.shape[1]]):
                fit = _fit_band(y[:, start:stop], x[..., start:stop], iteration_count)
                prediction[bins, start:stop] = fit.prediction

        map_row_chunks(predict_band, len(prediction), SETTINGS.bins_per_band)
        return self._compute_samples(prediction)

    def _compute_spectra(self, samples: Array, start_frame: int, stop_frame: int) -> Array:
        signal = InMemorySignal(samples[None])
        spectra = np.empty((self._stft.bin_count, stop_frame - start_frame), np.complex64)

        def transform_chunk(frames: slice) -> None:
            stop = min(start_frame + frames.stop, stop_frame)
            spectra[:, frames] = self._stft.compute_stft(signal, start_frame + frames.start, stop)[0]

        map_row_chunks(transform_chunk, spectra.shape[1], FRAMES_PER_CHUNK)
        return spectra

    def _compute_samples(self, spectra: Array) -> Array:
        stft = self._stft

        def invert_chunk(samples: slice) -> Array:
            start, stop = samples.start, min(samples.stop, self._sample_count)
            start_frame = start // stft.hop_length
            chunk = spectra[None, :, start_frame : stft.count_frames(stop)]
            return np.asarray(stft.compute_istft(chunk, start_frame, start, stop)[0])

        return np.concatenate(
            map_row_chunks(invert_chunk, self._sample_count, FRAMES_PER_CHUNK * stft.hop_length)
        )

    def _get_band(self, bins: slice) -> tuple[Array, Array]:
        taps = [windows[bins, row] for windows, rows in self._source_taps for row in rows]
        return self._spectra[bins], np.stack(taps, axis=1)


def _fit_band(y: Array, x: Array, iteration_count: int) -> _BandFit:
    """Predict y, of shape (bin_count, frame_count), from x, of shape (bin_count, tap_count, frame_count)."""
    local_power = _compute_local_power(y)
    floor = SETTINGS.variance_floor * (local_power + SETTINGS.variance_floor * local_power.mean()) + EPSILON
    gains = np.ones(y.shape[1], np.complex64)
    x_fit, y_fit = np.ascontiguousarray(x[..., ::FIT_STRIDE]), y[:, ::FIT_STRIDE]
    x_conjugate, diagonal = x_fit.conj(), np.arange(x.shape[1])
    # Otherwise an error in a source, during a pause of the microphone, would force the filter to zero.
    source_power = compute_power(x_fit).sum(1)
    source_power *= local_power.mean() / (source_power.mean() + EPSILON)
    weights = 1 / (local_power + floor)
    loading = SETTINGS.initial_diagonal_loading
    prior_variance: Array | float = SETTINGS.max_prior_variance
    for iteration in range(iteration_count):
        fit_weights = 1 / (
            1 / weights[:, ::FIT_STRIDE] + source_power * SETTINGS.source_error ** (iteration + 1)
        )
        weighted = x_conjugate * (fit_weights * compute_power(gains[::FIT_STRIDE]))[:, None]
        covariance = weighted @ x_fit.mT
        covariance[:, diagonal, diagonal] *= 1 + loading
        covariance[:, diagonal, diagonal] += SETTINGS.redundancy / FIT_STRIDE / prior_variance
        h = np.linalg.solve(covariance, weighted @ (y_fit / gains[::FIT_STRIDE])[..., None])
        prior_variance = compute_power(h[..., 0]).mean(0).clip(EPSILON, SETTINGS.max_prior_variance)
        loading = SETTINGS.diagonal_loading
        prediction = (h.mT @ x)[:, 0]
        weights = 1 / (_compute_local_power(y - gains * prediction) + floor)
        gains = _track_gain(y, prediction, weights)
    return _BandFit(h, gains * prediction, weights)


def _compute_local_power(spectra: Array) -> Array:
    return compute_moving_average(compute_power(spectra), 1, (0, 1))


def _track_gain(y: Array, prediction: Array, weights: Array) -> Array:
    """Estimate a complex gain for each frame, which follows the volume and small errors of the delay."""
    weighted = prediction.conj() * (weights / SETTINGS.redundancy)
    cross, energy = (weighted * y).sum(0), (weighted * prediction).sum(0)
    gains = np.ones_like(cross)
    for half_width in SETTINGS.gain_half_widths:
        error, information = compute_moving_sum(
            np.array([cross - gains * energy, energy]), 1, 2 * half_width + 1
        )
        precision = information.real + 1 / SETTINGS.gain_prior_variance
        score = compute_power(error) / precision
        gains += error / precision * (1 - SETTINGS.min_gain_score / (score + EPSILON)).clip(0)
    nonzero_gains: Array = np.where(gains == 0, 1, gains)
    return nonzero_gains


def _find_changes(y: Array, x: Array, depth: int) -> list[int]:
    """Find the frames at which the path changes, by binary segmentation with a likelihood ratio test."""
    step = SETTINGS.change_step_frames
    step_count, margin = y.shape[1] // step, SETTINGS.min_segment_steps
    if not depth or step_count <= 2 * margin:
        return []
    _, prediction, weights = _fit_band(y, x, SETTINGS.iteration_count)
    # Row 0 is the error, so one product gives the covariance of x and its correlation with the error.
    rows = np.concatenate([(y - prediction)[:, None], x], axis=1) * np.sqrt(weights)[:, None]
    steps = np.array(np.split(rows[..., : step_count * step], step_count, axis=2))
    cumulative = np.cumsum(steps.conj() @ steps.mT, axis=0)
    loading = (SETTINGS.change_diagonal_loading * cumulative[-1] + EPSILON) * np.eye(
        rows.shape[1], dtype=np.float32
    )

    def compute_gain(products: Array) -> float:
        covariance, cross = (products + loading)[:, 1:, 1:], products[:, 1:, :1]
        return float(np.vdot(cross, np.linalg.solve(covariance, cross)).real) / cross.size

    def compute_score(index: int) -> float:
        return compute_gain(cumulative[index - 1]) + compute_gain(cumulative[-1] - cumulative[index - 1])

    candidates = range(margin, step_count - margin + 1)
    coarse = max(candidates[::margin], key=compute_score)
    best = max((index for index in candidates if abs(index - coarse) < margin), key=compute_score)
    if compute_score(best) - compute_gain(cumulative[-1]) < SETTINGS.min_change_score:
        return []
    change = best * step
    earlier = _find_changes(y[:, :change], x[..., :change], depth - 1)
    later = _find_changes(y[:, change:], x[..., change:], depth - 1)
    return [*earlier, change, *(change + frame for frame in later)]
