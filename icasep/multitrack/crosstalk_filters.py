"""Long FIR filters that predict each microphone's crosstalk from all the microphones.

This is frequency-domain ICA with a Gaussian prior for close microphones: each microphone has a
large gain from its target and small gains from the other sources. The prior resolves the permutation, and
keeps the filters small where the data is uninformative, as it is for sustained notes or a brief speaker.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.acoustics.frame_lengths import FRAME_LENGTHS
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import apply_bin_matrices, invert_batched, to_bins_first
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft
from icasep.dsp.threads import map_parallel
from icasep.multitrack.source_steering import steer_sources
from icasep.multitrack.training_frames import compute_selected_spectra, find_unmuted_frames


class FilterSettings(NamedTuple):
    max_frame_seconds: float = 2.1
    """A frame should be several times as long as the reverberation."""
    min_frame_count: int = 10
    """The number of non-overlapping frames that the fit needs."""
    short_frame_seconds: float = 0.52
    """For the initial fit. Long frames smear the onsets that distinguish instruments."""
    short_frame_cutoff_hz: float = 1500
    """The upper limit of the initial fit."""
    prior_variance: float = 0.1
    """The expected power of crosstalk, relative to its source."""
    early_prior_variance: float = 0.04
    """The same for the crosstalk within a short frame."""
    late_prior_variance: float = 0.03
    """The same for the crosstalk that the initial fit leaves."""
    smoothing_half_width_hz: float = 15
    """Of the source model's local variance."""
    variance_floor: float = 3e-3
    iteration_count: int = 5
    high_band_iteration_count: int = 3
    high_band_hz: float = 5000
    """Above this, speech has little energy, and the smallest movement invalidates a fit."""
    max_frequency_hz: float = 18_000
    """Crosstalk above this is inaudible."""
    empty_band_ratio: float = 1e-7
    """A band below this fraction of the mean power is not fitted."""


SETTINGS = FilterSettings()
VALUES_PER_BAND = 1 << 17
# Interpolated filters ring in this many bins below the cutoff of the initial fit.
RINGING_BIN_COUNT = 4
EPSILON = np.float32(1e-12)


def floor_frame_length(max_length: float) -> int:
    """Return the largest of `FRAME_LENGTHS` that does not exceed `max_length`."""
    return int(FRAME_LENGTHS[max_length >= FRAME_LENGTHS][-1])


def fit_filters_to_excerpt(
    mixture: Signal,
    sample_rate: float,
    gains: Array,
    muted: IntervalSet,
    max_frame_seconds: float = SETTINGS.max_frame_seconds,
) -> Array:
    """Call `fit_crosstalk_filters` on all the frames of `mixture` that are not `muted`."""
    return fit_crosstalk_filters(
        mixture,
        sample_rate,
        gains,
        lambda stft: np.flatnonzero(find_unmuted_frames(muted, stft)),
        max_frame_seconds,
    )


def fit_crosstalk_filters(
    mixture: Signal,
    sample_rate: float,
    gains: Array,
    select_frames: Callable[[Stft], Array],
    max_frame_seconds: float = SETTINGS.max_frame_seconds,
) -> Array:
    """Fit the filters I - W, where W x is each microphone's target.

    Parameters
    ----------
    gains : ndarray of shape (channel_count,)
        The relative power gain of each channel.
    select_frames : callable
        Returns the sorted indices of the training frames in an STFT of `mixture`.

    Returns
    -------
    ndarray of shape (channel_count, channel_count, frame_length // 2 + 1)
        Frequency responses from the microphones to their crosstalk.
    """

    def compute_spectra(length: int, bin_count: int) -> Array:
        stft = Stft(length, length // 2, bin_count)
        return compute_selected_spectra(mixture, stft, select_frames(stft))

    frame_length = floor_frame_length(
        min(max_frame_seconds * sample_rate, mixture.sample_count / SETTINGS.min_frame_count)
    )
    channel_count, bin_count = len(gains), frame_length // 2 + 1
    scales = gains**-0.5
    initial = np.empty((channel_count, channel_count, 0))
    short_length = floor_frame_length(SETTINGS.short_frame_seconds * sample_rate)
    if frame_length >= 2 * short_length:
        spectra = compute_spectra(
            short_length, round(SETTINGS.short_frame_cutoff_hz * short_length / sample_rate)
        )
        coarse = _fit_demixing(
            spectra, scales, sample_rate / short_length, SETTINGS.early_prior_variance, initial
        )
        initial_bin_count = (spectra.shape[1] - RINGING_BIN_COUNT) * frame_length // short_length
        initial = _interpolate_responses(coarse, short_length, frame_length)[..., :initial_bin_count]

    fitted_bin_count = min(round(SETTINGS.max_frequency_hz * frame_length / sample_rate), bin_count)
    demixing = _fit_demixing(
        compute_spectra(frame_length, fitted_bin_count),
        scales,
        sample_rate / frame_length,
        SETTINGS.prior_variance,
        initial,
    )
    filters = np.zeros((channel_count, channel_count, bin_count), np.complex64)
    filters[range(channel_count), range(channel_count), :fitted_bin_count] = 1
    filters[..., :fitted_bin_count] -= demixing
    filters *= (scales / scales[:, None]).astype(np.float32)[..., None]
    return filters


def predict_crosstalk(mixture: Signal, filters: Array, start: int, sample_count: int) -> Array:
    """Apply `filters` from sample `start` on, and return an array of shape (channel_count, sample_count).

    This is overlap-save convolution, which takes half as long as an STFT with overlapping frames.
    """
    frame_length = 2 * (filters.shape[2] - 1)
    responses = _interpolate_responses(filters, frame_length, 2 * frame_length)
    crosstalk = np.empty((mixture.channel_count, sample_count), np.float32)

    def convolve_block(offset: int) -> None:
        margin, length = frame_length // 2, min(frame_length, sample_count - offset)
        block = mixture.read_padded(start + offset - margin, start + offset + frame_length + margin)
        spectrum = apply_bin_matrices(responses, np.fft.rfft(block, norm="ortho")[..., None])[..., 0]
        output = np.fft.irfft(spectrum, norm="ortho")
        crosstalk[:, offset : offset + length] = output[:, margin : margin + length]

    map_parallel(convolve_block, range(0, sample_count, frame_length))
    return crosstalk


def _interpolate_responses(responses: Array, frame_length: int, new_length: int) -> Array:
    """Zero-pad the impulse responses, after tapering the taps far from lag 0, which are mostly noise."""
    taper = np.cos(np.pi * np.arange(frame_length) / frame_length) ** 2
    interpolated = np.empty((*responses.shape[:2], new_length // 2 + 1), np.complex64)
    padded = np.zeros((responses.shape[1], new_length), np.float32)
    for output, row in zip(interpolated, responses, strict=True):
        taps = np.fft.irfft(row, frame_length) * taper
        padded[:, : frame_length // 2], padded[:, -frame_length // 2 :] = np.split(taps, 2, axis=1)
        output[:] = np.fft.rfft(padded)
    return interpolated


def _fit_demixing(
    spectra: Array, scales: Array, bin_width_hz: float, prior_variance: float, initial: Array
) -> Array:
    """Fit W band by band, scaled so that each output is its source's image at its own microphone.

    `scales` equalises the channels' gains. `initial` is an estimate of W for the lowest bins, and may have
    none. The result has shape (channel_count, channel_count, bin_count).
    """
    channel_count, bin_count, frame_count = spectra.shape
    half_width = max(1, round(SETTINGS.smoothing_half_width_hz / bin_width_hz))
    bin_energy = scales**2 @ np.vecdot(spectra, spectra).real
    demixing = np.eye(channel_count, dtype=np.complex64)[..., None].repeat(bin_count, axis=2)
    compute_weights = partial(_compute_inverse_variances, half_width=half_width)

    def fit_band(band: slice) -> None:
        if bin_energy[band].max() <= SETTINGS.empty_band_ratio * bin_energy.mean():
            return
        rms = np.sqrt(bin_energy[band].mean() / frame_count)
        x = spectra[:, band].swapaxes(0, 1) * (scales / rms).astype(np.float32)[:, None]
        is_low_band = band.start * bin_width_hz < SETTINGS.high_band_hz
        iteration_count = SETTINGS.iteration_count if is_low_band else SETTINGS.high_band_iteration_count
        if (w := to_bins_first(initial[..., band])).size:
            w = steer_sources(w @ x, compute_weights, iteration_count, SETTINGS.late_prior_variance) @ w
        else:
            w = steer_sources(x, compute_weights, iteration_count, prior_variance)
        # Projection back: W ← diag(W⁻¹) W.
        w = np.ascontiguousarray(np.moveaxis(w, 0, 2))
        w *= invert_batched(w)[0][range(channel_count), range(channel_count), None]
        np.copyto(demixing[..., band], w, where=np.isfinite(w).all((0, 1)))

    regular_edges = np.linspace(0, bin_count, spectra.size // VALUES_PER_BAND + 2).astype(int).tolist()
    map_parallel(fit_band, [slice(*edges) for edges in pairwise(sorted({initial.shape[2], *regular_edges}))])
    return demixing


def _compute_inverse_variances(power: Array, half_width: int) -> Array:
    """Compute 1 / v, where v is the mean `power` within `half_width` bins, on axis 0."""
    relative_power = power / (power.mean(2, keepdims=True) + EPSILON)
    variance = compute_moving_average(relative_power, half_width, (0,)) + np.float32(SETTINGS.variance_floor)
    weights: Array = compute_moving_average(1 / variance, half_width, (0,))
    weights /= np.vecdot(weights, power)[..., None] / power.shape[2] + EPSILON
    return weights
