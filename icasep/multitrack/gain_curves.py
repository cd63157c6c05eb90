"""Blind estimation of time-varying channel gains, as from a compressor, automatic gain control or a fader.

Crosstalk filters are time-invariant, so they fit only after those gains are undone. In each short frame,
regressing a channel on its predicted crosstalk measures the channel's gain relative to the active sources.
The log gain is modelled as a function of the channel's own envelope, which describes dynamics processing and
extends to frames that have no measurement, plus a term of small total variation, which describes the rest.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import solveh_banded
lazy from scipy.signal import lfilter

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.blocks import read_all
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.resampling import resample_signal
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft
from icasep.multitrack.crosstalk_filters import fit_filters_to_excerpt, predict_crosstalk


class GainSettings(NamedTuple):
    """Gains are natural logarithms of amplitude ratios, and precisions are their inverse variances."""

    min_error_ratio: float = 0.017
    """Gains vary if their errors leave this fraction of the crosstalk's power."""
    error_window_seconds: float = 4
    precision_range: tuple[float, float] = (100, 1000)
    """A less precise measurement is discarded, and the filters' errors limit a more precise one."""
    min_crosstalk_share: float = 0.01
    """The power of a usable prediction, relative to its channel."""
    envelope_seconds: tuple[float, ...] = (0.01, 0.04, 0.16, 0.64, 2.5)
    """The time constants of the envelopes."""
    envelope_knots: tuple[float, ...] = (-3.5, -2.45, -1.4, -0.35, 0.7)
    """The gain is piecewise linear in each log envelope, which is relative to the channel's RMS."""
    coefficient_precision: float = 30
    variation_penalty: float = 100
    min_step: float = 0.02
    """Below this change per frame, the penalty on the total variation is quadratic."""
    refit_count: int = 2
    reweighting_count: int = 3
    filter_seconds: float = 1.1


SETTINGS = GainSettings()
ANALYSIS_RATE_HZ = 4000
STFT = Stft(frame_length=128, hop_length=64)
# The lowest bins hold DC offset and rumble.
MIN_BIN_INDEX = 2
MAX_GAIN_ERROR = 20
EPSILON = np.float32(1e-20)


class _GainErrors(NamedTuple):
    """Measurements of shape (channel_count, frame_count)."""

    log_gain: Array
    """Of a channel's crosstalk over its prediction."""
    precision: Array
    crosstalk_power: Array
    target_power: Array


class GainCorrection(Signal):
    """The factors that undo each channel's gain, interpolated between frames."""

    def __init__(self, log_factors: Array, sample_count: int, sample_rate: float) -> None:
        self.channel_count, self.sample_count = len(log_factors), sample_count
        self._factors = np.exp(log_factors)
        self._centers = np.arange(log_factors.shape[1]) * (STFT.hop_length * sample_rate / ANALYSIS_RATE_HZ)

    def read(self, start: int, stop: int) -> Array:
        indices = np.arange(start, stop, dtype=float)
        return np.array([np.interp(indices, self._centers, row) for row in self._factors], np.float32)


def estimate_gain_correction(
    mixture_and_prediction: Signal, sample_rate: float, mean_gains: Array, muted: IntervalSet
) -> GainCorrection | None:
    """Estimate the factors that make the channels' gains constant, or return None if they already are.

    Parameters
    ----------
    mixture_and_prediction : Signal
        The channels, followed by their crosstalk as predicted for constant gains.
    mean_gains : ndarray of shape (channel_count,)
        The relative power gain of each channel.
    muted : IntervalSet
        The samples that the filters are not fitted on.
    """
    ratio = ANALYSIS_RATE_HZ / sample_rate
    x, prediction = np.split(read_all(resample_signal(mixture_and_prediction, ratio), np.float32), 2)
    errors = _measure_gain_errors(x, prediction, mean_gains)
    if _compute_error_ratio(errors) < SETTINGS.min_error_ratio:
        return None

    muted = IntervalSet(x.shape[1], muted.ranges * ratio)
    features = _compute_envelope_features(x, errors.log_gain.shape[1])
    log_factors, irregular = _fit_log_factors(errors, features, *np.zeros((2, *errors.log_gain.shape)))
    for _ in range(SETTINGS.refit_count):
        corrected = InMemorySignal(
            x * read_all(GainCorrection(log_factors, x.shape[1], ANALYSIS_RATE_HZ), np.float32)
        )
        filters = fit_filters_to_excerpt(
            corrected, ANALYSIS_RATE_HZ, mean_gains, muted, SETTINGS.filter_seconds
        )
        prediction = predict_crosstalk(corrected, filters, 0, corrected.sample_count)
        errors = _measure_gain_errors(corrected.values, prediction, mean_gains)
        log_factors, irregular = _fit_log_factors(errors, features, log_factors, irregular)
    return GainCorrection(log_factors, mixture_and_prediction.sample_count, sample_rate)


def _measure_gain_errors(mixture: Array, prediction: Array, mean_gains: Array) -> _GainErrors:
    """Regress each frame on its prediction, with weights from the local variance of the residual."""
    x, p = (STFT.compute_stft(InMemorySignal(rows))[:, MIN_BIN_INDEX:] for rows in (mixture, prediction))
    cross_power, crosstalk_power = (x * p.conj()).real, compute_power(p)
    variance_floor = 1e-3 * crosstalk_power + EPSILON
    gain: Array = np.ones(1, np.float32)
    for _ in range(SETTINGS.reweighting_count):
        weights = 1 / (compute_moving_average(compute_power(x - gain * p), 1) + variance_floor)
        information = (weights * crosstalk_power).sum(1, keepdims=True)
        gain = ((weights * cross_power).sum(1, keepdims=True) + 1) / (information + 1)

    frame_gains = np.clip(gain, 1 / MAX_GAIN_ERROR, MAX_GAIN_ERROR)[:, 0]
    precision = information[:, 0] * frame_gains**2
    # A faint prediction is mostly the filters' leakage of the target, which a large gain would then explain.
    precision *= crosstalk_power.sum(1) > SETTINGS.min_crosstalk_share * compute_power(x).sum(1)
    min_precision, max_precision = SETTINGS.precision_range
    precision *= (precision > min_precision) / (1 + precision / max_precision)
    target_power = (
        compute_moving_average(compute_power(x - p).sum(1) / mean_gains[:, None], 2, (1,)) + EPSILON
    )
    # Between utterances, the channels share only the room's noise, to which the filters do not apply.
    precision *= np.minimum(1, 30 * target_power.sum(0) / target_power.mean())
    return _GainErrors(
        np.log(frame_gains), precision, crosstalk_power.sum(1) / mean_gains[:, None], target_power
    )


def _compute_error_ratio(errors: _GainErrors) -> float:
    """Compute the largest fraction of a channel's crosstalk that the gain errors leave, in any window."""
    weights = errors.precision * errors.crosstalk_power
    half_width = round(SETTINGS.error_window_seconds / 2 * ANALYSIS_RATE_HZ / STFT.hop_length)
    error, total = compute_moving_average(
        np.array([weights * np.expm1(errors.log_gain) ** 2, weights]), half_width, (2,)
    )
    return float((error / (total + weights.mean() + EPSILON)).max())


def _compute_envelope_features(mixture: Array, frame_count: int) -> Array:
    """Compute hinge functions of the log envelopes, as (channel_count, frame_count, feature_count)."""
    hop_length = STFT.hop_length
    # Element t ends at the centre of frame t.
    power = split_segments(np.pad(mixture**2, ((0, 0), (hop_length, 2 * hop_length))), hop_length).mean(2)
    power = power[:, :frame_count] / (power.mean(1, keepdims=True) + EPSILON)
    poles = np.exp(-hop_length / ANALYSIS_RATE_HZ / np.array(SETTINGS.envelope_seconds))
    envelopes = np.stack([np.log(lfilter([1 - pole], [1, -pole], power) + 1e-3) / 2 for pole in poles], 2)
    features: Array = np.maximum(envelopes[..., None], SETTINGS.envelope_knots).reshape(*power.shape, -1)
    features -= features.mean(1, keepdims=True)
    return features


def _fit_log_factors(
    errors: _GainErrors, features: Array, log_factors: Array, irregular: Array
) -> tuple[Array, Array]:
    """Update `log_factors` = features · coefficients + `irregular` by reweighted least squares.

    Both arrays have shape (channel_count, frame_count), and `errors` was measured with `log_factors` applied.
    """
    channel_count, frame_count, _ = features.shape
    identity = np.eye(channel_count)
    # contrasts[t, i] @ log_factors[:, t] is the factor of channel i relative to the sources that it hears.
    source_shares = errors.target_power.T[:, None] * (1 - identity)
    source_shares /= source_shares.sum(2, keepdims=True)
    contrasts = identity - source_shares
    observations = np.matvec(contrasts, log_factors.T) - errors.log_gain.T
    # Each source has an intercept, because its filters have absorbed its mean gain while it is active.
    regressors = (contrasts[..., None] * features.swapaxes(0, 1)[:, None]).reshape(
        frame_count, channel_count, -1
    )
    design = np.concatenate([regressors, source_shares, observations[..., None]], axis=2)

    precision = errors.precision.T[..., None]
    weighted_contrasts = (precision * contrasts).mT
    gram = np.tensordot(precision * design, design, ((0, 1), (0, 1)))
    gram += SETTINGS.coefficient_precision * np.eye(len(gram))
    coupling = (weighted_contrasts @ design).reshape(frame_count * channel_count, -1)
    for _ in range(SETTINGS.reweighting_count):
        stiffness = SETTINGS.variation_penalty / (np.abs(np.diff(irregular)) + SETTINGS.min_step)
        # The irregular term is eliminated from the normal equations by a Schur complement.
        responses = _solve_smoothing_system(weighted_contrasts @ contrasts, stiffness.T, coupling)
        reduced = gram - coupling.T @ responses
        coefficients = np.linalg.solve(reduced[:-1, :-1], reduced[:-1, -1])
        irregular = (responses[:, -1] - responses[:, :-1] @ coefficients).reshape(frame_count, -1).T
    return irregular + np.matvec(
        features, coefficients[:-channel_count].reshape(channel_count, -1)
    ), irregular


def _solve_smoothing_system(blocks: Array, stiffness: Array, right_sides: Array) -> Array:
    """Solve normal equations that have one of `blocks` per frame, and a penalty on differences of frames.

    `blocks` has shape (frame_count, size, size), and `stiffness` has shape (frame_count - 1, size).
    """
    frame_count, size, _ = blocks.shape
    bands = np.zeros((size + 1, frame_count, size))
    for offset in range(size):
        bands[offset, :, : size - offset] = np.diagonal(blocks, -offset, 1, 2)
    # The gain that all channels have in common is not observable, so a weak prior holds it at 1.
    bands[0] += 1e-2
    bands[0, 1:] += stiffness
    bands[0, :-1] += stiffness
    bands[size, :-1] = -stiffness
    solution: Array = solveh_banded(bands.reshape(size + 1, -1), right_sides, lower=True, check_finite=False)
    return solution
