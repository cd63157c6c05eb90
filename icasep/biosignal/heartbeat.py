"""Heartbeat detection: sharp QRS peaks at regular intervals, with a repeating waveform."""

from typing import NamedTuple

import numpy as np

from icasep.biosignal.time_courses import DRIFT_CUTOFF_HZ, TimeCourses
from icasep.dsp.arrays import Array


class HeartbeatThresholds(NamedTuple):
    qrs_band_hz: tuple[int, int] = (6, 45)
    """Contains the QRS complex, but little of the T wave."""
    min_rate_per_minute: float = 35
    max_rate_per_minute: float = 220
    min_kurtosis: float = 4
    """Gaussian noise has 3, and a sinusoid less."""
    peak_quantile: float = 0.995
    """A peak must exceed half of this quantile."""
    min_beat_count: int = 5
    max_interval_change: float = 0.2
    """The relative change between consecutive intervals of a regular rhythm."""
    min_regular_fraction: float = 0.7
    min_template_fraction: float = 0.25
    """The fraction of a source's power that the mean beat explains."""
    min_template_fraction_without_qrs: float = 0.6
    """The same for a source that is timed by another source's peaks."""
    min_cardiac_band_fraction: float = 0.05
    """The fraction of a source's power above `min_rate_per_minute`. Respiration has less."""
    max_periodic_jitter_samples: float = 2
    """A machine is periodic to within this, and a heart is not."""
    max_lock_jitter: float = 0.05
    """The 75th percentile of the jitter in the delay between two sources of one heart, over the interval."""
    fast_period_range_seconds: tuple[float, float] = (0.3, 0.6)
    envelope_band_hz: tuple[float, float] = (1.5, 20)
    min_envelope_autocorrelation: float = 0.22


THRESHOLDS = HeartbeatThresholds()
ECG_BAND_HZ = DRIFT_CUTOFF_HZ, THRESHOLDS.qrs_band_hz[1]
EPSILON = 1e-30


class Heartbeat(NamedTuple):
    rate_per_minute: float
    has_rate_variability: bool
    peak_indices: list[Array]
    """For each segment."""


def detect_heartbeats(time_courses: TimeCourses) -> dict[int, Heartbeat]:
    """Return the heartbeat of each cardiac source, by source index."""
    qrs_signals = time_courses.filter_band(*THRESHOLDS.qrs_band_hz)
    heartbeats = {}
    for source in np.flatnonzero(_is_impulsive(qrs_signals)).tolist():
        ecg = time_courses.filter_band(*ECG_BAND_HZ, source)
        if heartbeat := _detect_heartbeat(qrs_signals[source], ecg, time_courses.sample_rate):
            heartbeats[source] = heartbeat

    # One heart spans several sources, and one of them may hold only the T wave.
    heartbeats_by_rate = {round(heartbeat.rate_per_minute): heartbeat for heartbeat in heartbeats.values()}
    for heartbeat in heartbeats_by_rate.values():
        min_fraction = THRESHOLDS.min_template_fraction_without_qrs
        heartbeats = (
            dict.fromkeys(find_locked_sources(time_courses, heartbeat, min_fraction), heartbeat) | heartbeats
        )

    min_power = THRESHOLDS.min_cardiac_band_fraction * time_courses.values.var(2).mean(1)
    min_rate_hz = THRESHOLDS.min_rate_per_minute / 60
    return {
        source: heartbeat
        for source, heartbeat in heartbeats.items()
        if time_courses.filter_band(min_rate_hz, source=source).var() > min_power[source]
    }


def find_locked_sources(
    time_courses: TimeCourses, heartbeat: Heartbeat, min_fraction: float = THRESHOLDS.min_template_fraction
) -> list[int]:
    """List the sources in which the mean beat at the peaks of `heartbeat` has `min_fraction` of the power."""
    return [
        source
        for source, ecg in enumerate(time_courses.filter_band(*ECG_BAND_HZ))
        if _compute_template(ecg, heartbeat.peak_indices)[1] >= min_fraction
    ]


def is_same_heart(first: Heartbeat, second: Heartbeat) -> bool:
    """Test whether the peaks of `first` keep a constant delay to the nearest of `second`."""
    delays, intervals = [], []
    for peaks, others in zip(first.peak_indices, second.peak_indices, strict=True):
        if len(peaks) and len(others):
            differences = peaks[:, None] - others
            delays += differences[np.arange(len(peaks)), np.abs(differences).argmin(1)].tolist()
            intervals += np.diff(others).tolist()
    if not intervals:
        return False
    jitter = np.quantile(np.abs(np.array(delays) - np.median(delays)), 0.75)
    return bool(jitter < THRESHOLDS.max_lock_jitter * np.median(intervals))


def has_fast_pulses(time_courses: TimeCourses) -> bool:
    """Test quickly whether any source has pulses in the QRS band that repeat at a foetal rate."""
    qrs_signals = time_courses.filter_band(2 * THRESHOLDS.qrs_band_hz[0], THRESHOLDS.qrs_band_hz[1])
    power = qrs_signals[_is_impulsive(qrs_signals)] ** 2
    if not len(power):
        return False
    # Slow changes of level, as in speech, would correlate at every lag.
    envelopes = TimeCourses(power, time_courses.sample_rate).filter_band(*THRESHOLDS.envelope_band_hz)
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(envelopes)) ** 2)
    autocorrelation /= autocorrelation[..., :1] + EPSILON
    first, last = (
        int(seconds * time_courses.sample_rate) for seconds in THRESHOLDS.fast_period_range_seconds
    )
    return bool(autocorrelation[..., first:last].mean(1).max() > THRESHOLDS.min_envelope_autocorrelation)


def _is_impulsive(segments: Array) -> Array:
    """Test the median kurtosis of an array of shape (..., segment_count, segment_length)."""
    power = segments * segments
    kurtosis = np.vecdot(power, power) * power.shape[-1] / (power.sum(-1) ** 2 + EPSILON)
    is_impulsive: Array = np.median(kurtosis, axis=-1) > THRESHOLDS.min_kurtosis
    return is_impulsive


def _detect_heartbeat(qrs: Array, ecg: Array, sample_rate: float) -> Heartbeat | None:
    """Test one source, given in the QRS band and the whole ECG band as (segment_count, segment_length)."""
    upright = qrs * np.sign(np.median(qrs.max(1) + qrs.min(1)))
    min_height = np.median(np.quantile(upright, THRESHOLDS.peak_quantile, axis=1)) / 2
    min_distance = 60 / THRESHOLDS.max_rate_per_minute * sample_rate
    peak_indices = [_find_peaks(segment, min_height, min_distance) for segment in upright]

    segment_intervals = [np.diff(peaks) for peaks in peak_indices]
    changes = np.concatenate([np.abs(np.diff(intervals)) / intervals[1:] for intervals in segment_intervals])
    is_regular = changes < THRESHOLDS.max_interval_change
    if len(changes) < THRESHOLDS.min_beat_count - 2 or is_regular.mean() < THRESHOLDS.min_regular_fraction:
        return None
    intervals = np.concatenate(segment_intervals)
    median_interval = np.quantile(intervals, 0.5, method="nearest")
    is_typical = np.abs(intervals / median_interval - 1) < THRESHOLDS.max_interval_change
    rate_per_minute = 60 * sample_rate / intervals[is_typical].mean()

    template, explained_fraction = _compute_template(ecg, peak_indices)
    if (
        rate_per_minute < THRESHOLDS.min_rate_per_minute
        or explained_fraction < THRESHOLDS.min_template_fraction
        # A sawtooth or a square wave is impulsive in the QRS band too, but not in the whole band.
        or not _is_impulsive(template[None])
    ):
        return None
    jitters = (
        peaks - np.linspace(peaks[0], peaks[-1], len(peaks)) for peaks in peak_indices if len(peaks) > 2
    )
    has_rate_variability = any(np.ptp(jitter) > THRESHOLDS.max_periodic_jitter_samples for jitter in jitters)
    return Heartbeat(float(rate_per_minute), has_rate_variability, peak_indices)


def _compute_template(ecg: Array, peak_indices: list[Array]) -> tuple[Array, float]:
    """Compute the mean beat, and the fraction of the power that it explains above the null level."""
    period = int(np.median(np.concatenate([np.diff(peaks) for peaks in peak_indices])))
    offsets = np.arange(-period // 3, 2 * period // 3)
    beats = np.vstack(
        [
            segment.take(peaks[:, None] + offsets, mode="wrap")
            for segment, peaks in zip(ecg, peak_indices, strict=True)
        ]
    )
    template = beats.mean(0)
    explained_fraction = template @ template * len(beats) / (np.vdot(ecg, ecg) + EPSILON)
    return template, float(explained_fraction - 1 / len(beats))


def _find_peaks(x: Array, min_height: float, min_distance: float) -> Array:
    """Find the local maxima above `min_height` that have no higher one within `min_distance` samples."""
    interior = x[1:-1]
    maxima = np.flatnonzero((interior > min_height) & (interior > x[:-2]) & (interior >= x[2:])) + 1
    is_suppressed_by = (np.abs(maxima[:, None] - maxima) < min_distance) & (x[maxima] > x[maxima, None])
    peaks: Array = maxima[~is_suppressed_by.any(1)]
    return peaks
