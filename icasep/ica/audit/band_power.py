"""Each channel's power by band and segment, before and after a subtraction, and where it is amplified."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.blocks import sum_rows
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import Signal
from icasep.ica.audit.segments import compute_segment_edges, measure_segments


class AmplificationThresholds(NamedTuple):
    """Subtracting an artefact that is independent of the rest raises a power only by chance."""

    min_gain: float = 1.1
    min_likelihood_ratio: float = 20
    """The logarithm of the gain times the degrees of freedom. By chance, it is at most about χ²(1)."""
    min_peak_gain: float = 1.4
    """Of a segment's peak amplitude, which shows a transient that is too brief to raise a band."""
    min_variance_gain: float = 1.2
    """Of a channel's variance, which has few degrees of freedom if drift dominates it."""
    power_floor: float = 1e-6
    """Relative to a segment's variance. It hides the spectral leakage into an empty band."""


THRESHOLDS = AmplificationThresholds()
# The lower edges of delta, theta, alpha, beta and gamma; then of a band for line noise, which would mask a
# gain; then of octaves.
BAND_EDGES_HZ = (1, 4, 8, 13, 30, 45, 65, 125, 250, 500, 1000, 2000, 4000, 8000, 16_000)
MIN_SEGMENT_SAMPLES = 64
# Each end of a segment is tapered over this fraction of it. The peak amplitude covers those samples.
TAPER_FRACTION = 0.15
# Drift would leak into delta, so a polynomial of this degree is subtracted and counted in the first band.
TREND_DEGREE = 3
SEGMENTS_PER_PASS = 512


class BandAudit(NamedTuple):
    """Powers have the input and the output on their first axis."""

    segment_edges: Array
    band_edges_hz: Array
    """Of shape (band_count + 1,), from 0 to the Nyquist frequency."""
    band_power: Array
    """Of shape (2, channel_count, band_count). The first band includes the drift."""
    is_segment_amplified: Array
    """Of shape (segment_count, channel_count, band_count)."""
    is_band_amplified: Array
    """Over the whole recording, of shape (channel_count, band_count). See `is_drift_amplified` for band 0."""

    @property
    def is_variance_amplified(self) -> Array:
        before, after = self.band_power.sum(2)
        return np.asarray(after > THRESHOLDS.min_variance_gain * before)

    @property
    def is_drift_amplified(self) -> Array:
        """Whether the first band alone increases each channel's variance."""
        before, after = self.band_power[..., 0]
        return np.asarray(after - before > (THRESHOLDS.min_variance_gain - 1) * self.band_power[0].sum(1))


def audit_band_power(pair: Signal, sample_rate: float, fitted_intervals: IntervalSet) -> BandAudit:
    """Compare the channels of an input with those of an output, which `pair` stacks in that order.

    `is_band_amplified` is measured mainly in `fitted_intervals`, because bursts elsewhere would mask a gain.
    """
    edges = compute_segment_edges(pair.sample_count, sample_rate, MIN_SEGMENT_SAMPLES)
    lengths = np.diff(edges)
    # The last band is not left so narrow that it has no bins.
    inner_edges_hz = [edge for edge in BAND_EDGES_HZ if 1.05 * edge < sample_rate / 2]
    band_edges_hz = np.array([0, *inner_edges_hz, sample_rate / 2])
    degrees_of_freedom = 2 * np.diff(band_edges_hz) * lengths[0] / sample_rate
    fft_length = 1 << int(lengths.max() - 1).bit_length()
    first_bins = np.ceil(band_edges_hz[:-1] * fft_length / sample_rate)
    is_in_band = np.digitize(np.arange(fft_length // 2 + 1), first_bins[1:])[:, None] == range(
        len(first_bins)
    )
    measure = partial(_measure_segment, fft_length=fft_length, band_matrix=is_in_band.astype(np.float32))

    excluded_counts = _count_samples_by_segment(~fitted_intervals, edges)
    is_fitted = excluded_counts <= np.median(excluded_counts)
    total_power = fitted_power = np.zeros((2, pair.channel_count // 2, len(first_bins)))
    trends, flags = [], []
    for first in range(0, len(lengths), SEGMENTS_PER_PASS):
        pass_edges = edges[first : first + SEGMENTS_PER_PASS + 1]
        excerpt = SlicedSignal(pair, int(pass_edges[0]), int(pass_edges[-1] - pass_edges[0]))
        measurements = measure_segments(excerpt, pass_edges - pass_edges[0], measure)
        power, peaks = measurements[..., 3:], measurements[..., 2:3]
        limits = _compute_power_limit(power[:, 0], degrees_of_freedom)
        # A transient near an edge spreads into the adjacent segment.
        nearby_peaks = sliding_window_view(np.pad(peaks[:, 0], ((1, 1), (0, 0), (0, 0))), 3, axis=0).max(3)
        is_amplified = (power[:, 1] > limits) | (peaks[:, 1] > THRESHOLDS.min_peak_gain * nearby_peaks)
        total_power = total_power + power.sum(0)
        # One transient must not mark its band as amplified over the whole recording.
        power[:, 1] = np.minimum(power[:, 1], limits)
        fitted_power = fitted_power + power[is_fitted[first : first + len(power)]].sum(0)
        trends.append(measurements[..., :2].copy())
        flags.append(is_amplified)

    means, trend_power = np.moveaxis(np.concatenate(trends), 3, 0)
    drift_power = np.ma.masked_invalid(means).var(0).filled(0) + trend_power.mean(0)
    band_power = total_power / len(lengths)
    band_power[..., 0] += drift_power
    is_band_amplified = fitted_power[1] > _compute_power_limit(
        fitted_power[0], degrees_of_freedom * is_fitted.sum()
    )
    is_band_amplified[:, 0] = False
    return BandAudit(edges, band_edges_hz, band_power, np.concatenate(flags), is_band_amplified)


def _count_samples_by_segment(intervals: IntervalSet, edges: Array) -> Array:
    lengths = intervals.stops - intervals.starts
    totals = np.cumsum(lengths)
    cumulative_counts = np.column_stack([totals - lengths, totals]).ravel()
    return np.diff(np.interp(edges, np.r_[-1, intervals.ranges.ravel()], np.r_[0, cumulative_counts]))


def _compute_power_limit(input_power: Array, degrees_of_freedom: Array) -> Array:
    """Compute the output power above which a gain is significant. Bands are on the last axis."""
    floor = THRESHOLDS.power_floor * input_power.sum(-1, keepdims=True)
    gains = np.exp(THRESHOLDS.min_likelihood_ratio / degrees_of_freedom.clip(1)).clip(THRESHOLDS.min_gain)
    return np.asarray((input_power + floor) * gains)


def _measure_segment(block: Array, fft_length: int, band_matrix: Array) -> Array:
    """Return the mean, the trend's power, and the peak and the band powers of the detrended samples.

    The result has shape (2, channel_count, 3 + band_count). Gaps count as the mean.
    """
    length = block.shape[1]
    means = sum_rows(block) / length
    if has_gaps := not np.isfinite(means).all():
        means = np.ma.masked_invalid(block).mean(1).filled(np.nan)
    x = np.subtract(block, means[:, None], order="C")
    x = replace_nonfinite(x) if has_gaps else x
    # Scaling keeps the powers of any unit within the range of float32.
    scales = np.sqrt(np.vecdot(x, x, dtype=float)) + 1e-150
    x = (x / scales[:, None]).astype(np.float32)
    basis, projection, window = _make_trend_fit(length)
    coefficients = x @ projection
    x -= coefficients @ basis.T
    means, trends = means + coefficients[:, 0] * basis[0, 0] * scales, coefficients[:, 1:]
    peaks = np.abs(x).max(1) * scales
    spectra = np.fft.rfft(x * window, fft_length, norm="ortho")
    band_power = compute_power(spectra) @ band_matrix * (2 * scales**2 / (window @ window))[:, None]
    trend_power = np.vecdot(trends, trends) * scales**2 / length
    return np.column_stack([means, trend_power, peaks, band_power]).reshape(2, len(block) // 2, -1)


@lru_cache(maxsize=4)
def _make_trend_fit(length: int) -> tuple[Array, Array, Array]:
    """Return orthonormal polynomials, the matrix that fits their coefficients, and a Tukey window.

    Both matrices have shape (length, TREND_DEGREE + 1). The fit is weighted by the window, or a strong tone
    would leak through the trend into the lowest bands.
    """
    position = np.linspace(-1, 1, length + 2, dtype=np.float32)[1:-1]
    basis = np.linalg.qr(np.vander(position, TREND_DEGREE + 1, increasing=True))[0]
    window = np.sin(np.pi / 2 * ((1 - np.abs(position)) / (2 * TAPER_FRACTION)).clip(max=1)) ** 2
    weighted = basis * window[:, None]
    return np.ascontiguousarray(basis), weighted @ np.linalg.inv(basis.T @ weighted), window
