"""A test for inter-channel delays, from the consistency of the imaginary cross-spectrum over time.

With x = A s and independent sources every cross-spectrum is real, so Im(x_i conj(x_j)) has a random sign from
frame to frame. A delay or a reflection gives it a pattern over frequency that distant frames share.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, split_segments, zero_diagonal
from icasep.dsp.signal import Signal
from icasep.dsp.stft import compute_windowed_spectra
from icasep.dsp.subsampling import select_active_segments

# A higher `compute_delay_z_score` is significant.
DELAY_Z_SCORE_THRESHOLD = 8.0
EPSILON = np.float32(1e-20)


class DelayTestSettings(NamedTuple):
    frame_count: int = 96
    min_frame_samples: int = 16
    max_frame_samples: int = 512
    max_tonality_frame_samples: int = 16_384
    max_value_count: int = 1 << 19
    max_channel_count: int = 3
    """More channels are reduced to this many by a random projection."""
    min_spectral_flatness: float = 0.25
    """Of a bin's fine spectrum. It is 0.56 or more for noise, and near 0 for tones."""
    min_power_ratio: float = 1e-8
    """A bin with less than this fraction of the mean power holds only spectral leakage from tones."""
    trimmed_fraction: float = 1 / 32
    """Of the most consistent bins. A note that two sources share resembles a delay, but only in a few."""


DELAY_TEST = DelayTestSettings()


def compute_delay_z_score(signal: Signal) -> float:
    """Compute the correlation between the frames' imaginary cross-spectra, in standard errors.

    The channels of `signal` must have unit variance. The result is 0 if it is too short or has one channel.
    """
    usable_sample_count = min(signal.sample_count, DELAY_TEST.max_value_count // signal.channel_count)
    max_length = min(DELAY_TEST.max_frame_samples, usable_sample_count // DELAY_TEST.frame_count)
    if signal.channel_count < 2 or max_length < DELAY_TEST.min_frame_samples:
        return 0.0
    frame_length = 1 << (max_length.bit_length() - 1)
    # Periodic sources keep their relative phase where their harmonics coincide, so tones are no evidence.
    is_broadband = _find_broadband_bins(signal, frame_length, usable_sample_count)
    spectra = _compute_frame_spectra(signal, DELAY_TEST.frame_count, frame_length)[..., :-1][
        ..., is_broadband
    ]
    features = np.concatenate(
        [_compute_quadrature_features(*pair) for pair in combinations(spectra, 2)], axis=2
    )
    consistency = np.sum(features.sum(0) ** 2, axis=0)
    trimmed_count = 1 + int(DELAY_TEST.trimmed_fraction * len(consistency))
    features[..., np.argsort(-consistency)[:trimmed_count]] = 0
    features = features.reshape(len(features), -1)
    correlations = zero_diagonal(features @ features.T)
    standard_error = np.sqrt(2 * np.sum(correlations**2))
    return float(correlations.sum() / standard_error) if standard_error > 0 else 0.0


def _compute_frame_spectra(signal: Signal, frame_count: int, frame_length: int) -> Array:
    """Transform disjoint active frames, to shape (channel_count, frame_count, bin_count)."""
    subsample = select_active_segments(signal, frame_count, frame_length)
    x = subsample.read(0, subsample.sample_count)
    if len(x) > DELAY_TEST.max_channel_count:
        x = np.random.default_rng(0).standard_normal((DELAY_TEST.max_channel_count, len(x)), np.float32) @ x
    return compute_windowed_spectra(split_segments(x.astype(np.float32, copy=False), frame_length))


def _find_broadband_bins(signal: Signal, frame_length: int, usable_sample_count: int) -> Array:
    """Flag the bins below Nyquist in whose main lobe a longer frame shows no spectral line."""
    zoom_factor = min(usable_sample_count, DELAY_TEST.max_tonality_frame_samples) // frame_length
    fine_spectra = _compute_frame_spectra(signal, 1, zoom_factor * frame_length)[:, 0, :-1]
    power = _compute_squared_magnitude(fine_spectra).sum(0).reshape(-1, zoom_factor) + EPSILON
    is_tonal = np.exp(np.log(power).mean(1)) < DELAY_TEST.min_spectral_flatness * power.mean(1)
    is_tonal |= power.mean(1) < DELAY_TEST.min_power_ratio * power.mean()
    is_broadband: Array = np.convolve(is_tonal, np.ones(4))[1:-2] == 0
    is_broadband[:2] = False
    return is_broadband


def _compute_quadrature_features(a: Array, b: Array) -> Array:
    """Compute Im(a conj(b)) over each bin's power, alone and times the two components of its real direction.

    The directions keep sources with opposite delays from cancelling. The real correlation in each frequency
    bin is removed first, so that instantaneous mixing of the two channels has no effect. The spectra a and b
    have shape (frame_count, bin_count), and the result (frame_count, 3, bin_count).
    """
    a = a * (np.mean(_compute_squared_magnitude(a), axis=0) + EPSILON) ** -0.5
    b = b - a * (a * b.conj()).real.mean(0)
    b = b * (np.mean(_compute_squared_magnitude(b), axis=0) + EPSILON) ** -0.5
    power_a, power_b = _compute_squared_magnitude(a), _compute_squared_magnitude(b)
    cross_spectrum = 2 * a * b.conj()
    scale = 1 / (power_a + power_b + np.float32(0.01))
    sine = cross_spectrum.imag * scale
    return np.stack(
        [sine / 2, sine * cross_spectrum.real * scale, sine * (power_a - power_b) * scale], axis=1
    )


def _compute_squared_magnitude(spectra: Array) -> Array:
    power: Array = spectra.real**2 + spectra.imag**2
    return power
