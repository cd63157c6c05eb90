"""Crosstalk at any lag: one source in two outputs at different times, as when a channel is late.

The lag is the peak of a generalised cross-correlation. Both outputs are first normalised in time and in
frequency, so that neither two clicks nor two held notes give a peak by coincidence.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.stft import Stft, round_down_to_power_of_two
from icasep.dsp.subsampling import select_active_segments
from icasep.ica.audit.normalization import normalize_spectra


class LagTestSettings(NamedTuple):
    max_output_count: int = 16
    max_segment_values: int = 1 << 19
    """The length of the analysed segment times the output count."""
    min_frame_count: int = 16
    audio_frame_length: int = 512
    sensor_frame_length: int = 32
    power_floor: float = 1e-4
    """Relative to an output's mean power."""
    min_z_score: float = 9
    """Of the peak. Independent outputs reach 4 to 7, and a late channel 14 or more."""
    band_count: int = 16
    """The crosstalk has its own gain in each band, since two shared sources can have opposite signs."""
    min_quadrature_fraction: float = 0.7
    """Of the power. Only one tone at two phases gives so much, and it has too few bins for the lag test."""


LAG_TEST = LagTestSettings()


def estimate_lagged_crosstalk(outputs: Signal, is_audio: bool) -> Array:
    """Estimate the fraction of each output's power that the other outputs explain at their best lags.

    Lags below an eighth of a frame are left to the coherence test, since sensor noise correlates there.

    Parameters
    ----------
    outputs : Signal of shape (output_count, sample_count)
        At unit variance.
    is_audio : bool

    Returns
    -------
    ndarray of shape (output_count,)
        Zero where no lag is significant.
    """
    output_count, crosstalk = outputs.channel_count, np.zeros(outputs.channel_count)
    frame_length = LAG_TEST.audio_frame_length if is_audio else LAG_TEST.sensor_frame_length
    length = min(outputs.sample_count, LAG_TEST.max_segment_values // output_count)
    if not 1 < output_count <= LAG_TEST.max_output_count or length < LAG_TEST.min_frame_count * frame_length:
        return crosstalk
    segment = select_active_segments(outputs, 1, length).read(0, length).astype(np.float32)
    # The lower half of the band shows the lag as well as all of it.
    stft = Stft(frame_length, frame_length // 2, frame_length // 4)
    normalized = normalize_spectra(stft.compute_stft(InMemorySignal(segment)), LAG_TEST.power_floor)
    half_rate = Stft(frame_length // 2, frame_length // 4).compute_istft(normalized, 0, 0, length // 2)
    spectra = np.fft.rfft(half_rate, 1 << (length // 2).bit_length(), norm="ortho")
    for i, j in combinations(range(output_count), 2):
        lag = _find_significant_lag(spectra[i] * spectra[j].conj(), min_lag=frame_length // 16)
        if lag is not None:
            aligned = np.array([segment[i], np.roll(segment[j], 2 * lag)])
            crosstalk[[i, j]] += _measure_shared_power(stft.compute_stft(InMemorySignal(aligned)))
    return np.asarray(np.maximum(crosstalk, _measure_quadrature(segment)))


def _measure_quadrature(segment: Array) -> Array:
    """Measure the fraction of each output that is another output shifted in phase by 90°, if it is large."""
    spectra = np.fft.rfft(segment[:, : round_down_to_power_of_two(segment.shape[1])], norm="ortho")
    spectra /= np.sqrt(compute_power(spectra).sum(1, keepdims=True) + np.float32(1e-20))
    fractions = np.square((spectra @ spectra.conj().T).imag).max(1)
    large_fractions: Array = fractions * (fractions > LAG_TEST.min_quadrature_fraction)
    return large_fractions


def _find_significant_lag(cross_spectrum: Array, min_lag: int) -> int | None:
    """Return the signed lag of the circular cross-correlation's peak, if that is significant."""
    power = np.square(np.fft.irfft(cross_spectrum, norm="ortho"))
    power[:min_lag] = power[-min_lag:] = 0
    peak = int(power.argmax())
    if not power[peak] > LAG_TEST.min_z_score**2 * power.mean():
        return None
    return peak if 2 * peak < len(power) else peak - len(power)


def _measure_shared_power(spectra: Array) -> Array:
    """Regress each of two aligned outputs on the other, band by band, and return the explained powers."""
    bands = spectra.reshape(2, min(LAG_TEST.band_count, spectra.shape[1]), -1)
    cross = bands[0] * bands[1].conj()
    # Without the terms of single bins, independent outputs explain nothing on average.
    coherent_power = compute_power(cross.sum(1)) - compute_power(cross).sum(1)
    band_power = compute_power(bands).sum(2) + 1e-20
    explained: Array = (coherent_power / band_power[::-1]).sum(1).clip(0) / band_power.sum(1)
    return explained
