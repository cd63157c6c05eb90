"""Segments of source time courses in memory, with the spectral and temporal features that classify them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, split_segments
from icasep.dsp.filters import compute_butterworth_gain
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average

# Each electrode drifts independently below this frequency. Blinks and heartbeats extend well above it.
DRIFT_CUTOFF_HZ = 1.0
SEGMENT_SECONDS = 10
# The features of every artefact, and the mains fundamental, lie below half of this.
MIN_DECIMATED_RATE_HZ = 200
# The samples that are averaged at each end of a segment, to suppress hum and noise.
ENDPOINT_SAMPLES = 12
MAD_TO_STD = 1.4826
WHITENING_HALF_WIDTH_HZ = 2
# A weaker band was filtered out, and holds only rounding error.
MIN_RELATIVE_DENSITY = 1e-8


class EventThresholds(NamedTuple):
    """When a sample belongs to a transient event, such as a blink or a heartbeat."""

    min_z_score: float = 4
    """In robust standard deviations."""
    min_scalp_z_score: float = 6
    """Higher, because the amplitude of EEG varies widely without any artefact."""
    min_power_fraction: float = 0.3
    """Of a signal's power, in all its events together."""


class AlphaThresholds(NamedTuple):
    """When a spectrum has an alpha peak."""

    band_starts_hz: tuple[int, ...] = (7, 8, 9, 10, 11)
    bandwidth_hz: int = 2
    lower_bands_hz: tuple[tuple[int, int], ...] = ((3, 5), (5, 7))
    min_ratio_to_lower: float = 1.2
    """The peak density over that of the weaker lower band."""
    upper_band_hz: tuple[int, int] = (14, 20)
    min_ratio_to_upper: float = 2


EVENTS = EventThresholds()
ALPHA = AlphaThresholds()


@dataclass(frozen=True)
class TimeCourses:
    """Decimated and detrended segments of several signals.

    Attributes
    ----------
    values : ndarray of shape (source_count, segment_count, segment_length)
    sample_rate : float
        After decimation.
    """

    values: Array
    sample_rate: float

    @classmethod
    def from_segments(cls, signal: Signal, sample_rate: float, starts: Array, length: int) -> TimeCourses:
        """Read `length` samples at each index of `starts`."""
        decimation = max(int(sample_rate / MIN_DECIMATED_RATE_HZ), 1)

        def read_segment(start: int) -> Array:
            groups = split_segments(signal.read(start, start + length), decimation)
            decimated = groups @ np.full(decimation, 1 / decimation, groups.dtype)
            return _match_endpoints(decimated).astype(np.float32)

        return cls(np.stack([read_segment(start) for start in starts.tolist()], 1), sample_rate / decimation)

    @classmethod
    def from_signal(cls, signal: Signal, sample_rate: float, max_segment_count: int) -> TimeCourses:
        """Read evenly spaced segments of `SEGMENT_SECONDS`."""
        length = min(int(SEGMENT_SECONDS * sample_rate), signal.sample_count)
        starts = compute_segment_starts(signal.sample_count, length, max_segment_count)
        return cls.from_segments(signal, sample_rate, starts, length)

    @cached_property
    def frequencies_hz(self) -> Array:
        return np.fft.rfftfreq(self.values.shape[2], 1 / self.sample_rate)

    @cached_property
    def _spectra(self) -> Array:
        # NumPy's FFT stays in single precision only when it is normalised.
        return np.fft.rfft(self.values, norm="ortho")

    @cached_property
    def power_spectra(self) -> Array:
        """The mean Hann-windowed periodogram, of shape (source_count, bin_count)."""
        # The Hann window is a three-tap convolution in the frequency domain.
        padded = np.pad(self._spectra, ((0, 0), (0, 0), (1, 1)), "reflect")
        windowed = self._spectra - (padded[..., :-2] + padded[..., 2:]) / 2
        power: Array = (windowed.real**2 + windowed.imag**2).mean(1, float) + 1e-60
        return power

    @property
    def has_alpha_peak(self) -> Array:
        """Whether each source's spectrum peaks in the alpha band, as no ocular or muscle source's does."""
        alpha_densities = [
            self.compute_density(low, low + ALPHA.bandwidth_hz) for low in ALPHA.band_starts_hz
        ]
        peak = np.max(alpha_densities, axis=0)
        lower = np.min([self.compute_density(*band) for band in ALPHA.lower_bands_hz], axis=0)
        upper = self.compute_density(*ALPHA.upper_band_hz)
        has_peak: Array = (peak > ALPHA.min_ratio_to_lower * lower) & (
            peak > ALPHA.min_ratio_to_upper * upper
        )
        return has_peak

    def filter_band(self, low_hz: float, high_hz: float = np.inf, source: int | slice = slice(None)) -> Array:
        """Filter `values[source]` with fourth-order Butterworth high- and low-passes, run both ways."""
        highpass = 1 - compute_butterworth_gain(self.frequencies_hz, low_hz)
        gains = (highpass * compute_butterworth_gain(self.frequencies_hz, high_hz)).astype(np.float32)
        return np.fft.irfft(self._spectra[source] * gains, self.values.shape[2], norm="ortho")

    def whiten_spectra(self) -> TimeCourses:
        """Divide each source by its smoothed amplitude spectrum, which suppresses drift, rhythms and hum."""
        half_width = int(WHITENING_HALF_WIDTH_HZ / self.frequencies_hz[1])
        density = compute_moving_average(self.power_spectra, half_width, (1,))
        density = density + MIN_RELATIVE_DENSITY * density.max(1, keepdims=True)
        whitened = np.fft.irfft(self._spectra / np.sqrt(density[:, None]), self.values.shape[2], norm="ortho")
        return TimeCourses(whitened.astype(np.float32), self.sample_rate)

    def compute_density(self, low_hz: float, high_hz: float) -> Array:
        """Compute each source's mean power spectral density in a band; NaN above the Nyquist frequency."""
        is_in_band = (self.frequencies_hz >= low_hz) & (self.frequencies_hz < high_hz)
        if not is_in_band.any():
            return np.full(len(self.values), np.nan)
        density: Array = self.power_spectra[:, is_in_band].mean(1)
        return density


def compute_segment_starts(sample_count: int, segment_length: int, max_segment_count: int) -> Array:
    """Compute the start indices of segments that cover a short signal, or are evenly spaced in a long one."""
    segment_count = min(round(sample_count / segment_length), max_segment_count)
    return np.linspace(0, sample_count - segment_length, segment_count).astype(np.intp)


def split_blocks(sample_count: int, block_length: float, margin: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield the start and stop of equal blocks of about `block_length`, then the same with `margin` added."""
    edges = np.linspace(0, sample_count, max(round(sample_count / block_length), 1) + 1).astype(np.intp)
    for start, stop in pairwise(edges.tolist()):
        yield start, stop, max(start - margin, 0), min(stop + margin, sample_count)


def fill_gaps(block: Array) -> Array:
    """Interpolate the NaN and infinite values of each row linearly. A row of only those becomes zero."""
    is_valid = np.isfinite(block)
    if is_valid.all():
        return block
    filled = np.zeros(block.shape)
    for row in np.flatnonzero(is_valid.any(1)):
        indices = np.flatnonzero(is_valid[row])
        filled[row] = np.interp(np.arange(block.shape[1]), indices, block[row, indices])
    return filled


def detect_events(time_course: Array, *, is_scalp: bool, background: Array | None = None) -> Array:
    """Flag the outlying samples of a 1-D array, or none unless they hold a large fraction of its power.

    The threshold is set on the samples in `background`, by default all.
    """
    median = np.median(time_course)
    deviation = np.abs(time_course - median)
    mad = np.median(deviation if background is None else np.abs(background - median))
    min_z_score = EVENTS.min_scalp_z_score if is_scalp else EVENTS.min_z_score
    is_event: Array = deviation > min_z_score * MAD_TO_STD * mad
    if deviation[is_event] @ deviation[is_event] >= EVENTS.min_power_fraction * (deviation @ deviation):
        return is_event
    return np.zeros_like(is_event)


def _match_endpoints(segment: Array) -> Array:
    """Subtract the line between each row's ends, so that its periodic extension has no step."""
    start_level, end_level = segment[:, :ENDPOINT_SAMPLES].mean(1), segment[:, -ENDPOINT_SAMPLES:].mean(1)
    detrended: Array = segment - np.linspace(start_level, end_level, segment.shape[1], axis=1)
    return detrended
