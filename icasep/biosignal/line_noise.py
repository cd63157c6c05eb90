"""Detection of line noise (mains hum): stationary spectral peaks at multiples of 50 or 60 Hz."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.signal import Signal
from icasep.dsp.stft import compute_windowed_spectra


class LineNoiseThresholds(NamedTuple):
    """The prominence of a spectral peak is its power over that of the neighbouring bins."""

    frequency_tolerance: float = 0.004
    """The mains frequency deviates from its nominal value by up to this fraction."""
    tolerance_bins: float = 0.3
    """The error of a peak's interpolated frequency."""
    drift_hz: float = 0.005
    """Of the fundamental within a section, which adds to that error."""
    detection_margin: float = 20
    """Peaks are evidence of line noise if their prominence exceeds 1 + margin / √frame_count."""
    min_power_fraction: float = 1e-6
    """Of a channel. A weaker peak is negligible, such as one in the stopband of a filter."""
    max_harmonic: int = 80
    min_buzz_line_count: int = 3
    max_buzz_harmonic: int = 16
    """Without the first or second harmonic, that many lines must lie at harmonics up to this one."""
    min_dominant_fraction: float = 0.8
    """The fraction of its power from which a source is a line noise source."""


LINE_NOISE = LineNoiseThresholds()
MAINS_FREQUENCIES_HZ = (50, 60)
MIN_MAINS_SAMPLE_RATE_HZ = 100
FRAME_SECONDS = 2
MIN_FRAME_SECONDS = 0.4
# Each section has its own spectrum, so that hum in only a part of the recording is found.
FRAMES_PER_SECTION = 16
MAX_SECTION_COUNT = 8
MAX_SECTION_VALUES = 1 << 22
MIN_SECTION_FRAME_COUNT = 8
# A Hann window spreads a line over this many bins on each side.
MAIN_LOBE_BINS = 2
BACKGROUND_OFFSETS = np.arange(3, 10)


class MedianSpectra(NamedTuple):
    """The median power over the frames of each section of a signal, which ignores transients."""

    power: Array
    """Of shape (section_count, channel_count, bin_count)."""
    frame_count: int
    """In each section."""
    frame_length: int
    sample_rate: float

    @property
    def bin_width_hz(self) -> float:
        return self.sample_rate / self.frame_length

    def get_power(self, power: Array, bins: Array) -> Array:
        """Index the last axis of `power` with `bins`, reflected at 0 Hz and at half the sample rate."""
        selected: Array = power[..., fold_frequencies(bins, self.frame_length)]
        return selected

    def compute_background(self, power: Array, bins: Array) -> Array:
        """Take the higher of the median powers on either side of `bins`, so that a slope is no peak."""
        sides = self.get_power(power, bins[:, None, None] + np.outer([-1, 1], BACKGROUND_OFFSETS))
        background: Array = np.median(sides, axis=-1).max(-1) + np.finfo(np.float32).tiny
        return background

    def measure_lines(self, frequencies_hz: Array) -> tuple[Array, Array]:
        """Measure the lines at `frequencies_hz` in each channel.

        Returns
        -------
        peaks_db : ndarray of shape (channel_count,)
            The prominence of the highest line, or 0 if none is above its background.
        power_fractions : ndarray of shape (channel_count,)
            The power of all the lines above their background, as a fraction of the channel's.
        """
        power, bins = self.power.mean(0, float), np.rint(frequencies_hz / self.bin_width_hz).astype(int)
        background = self.compute_background(power, bins)
        lobes = self.get_power(power, bins[:, None] + np.arange(-MAIN_LOBE_BINS, MAIN_LOBE_BINS + 1))
        peaks_db = to_decibels(lobes[..., MAIN_LOBE_BINS] / background).max(1).clip(0)
        excess = (lobes - background[..., None]).sum((1, 2))
        return peaks_db, (excess / (power.sum(1) + np.finfo(float).tiny)).clip(0, 1)


class LineNoise(NamedTuple):
    frequency_hz: int
    """The nominal mains frequency."""
    fundamental_hz: float
    harmonics: Array
    """The multiples of `fundamental_hz` that show as peaks, with the most prominent first."""
    peaks_db: Array
    power_fractions: Array
    """Both are of shape (channel_count,), from `MedianSpectra.measure_lines`."""

    def describe_source(self, index: int) -> str:
        return f"{self.frequency_hz} Hz hum ({self.power_fractions[index]:.0%} of its power)"


class _Series(NamedTuple):
    """The peaks of one section that lie at multiples of one fundamental."""

    frequency_hz: int
    fundamental_hz: float
    prominences: Array
    """Of shape (max_harmonic + 1,), indexed by harmonic, and 1 where there is no peak."""

    @property
    def score(self) -> float:
        return float(np.log(self.prominences).sum())


def fold_frequencies(frequencies: Array, sample_rate: float) -> Array:
    """Return the aliases of `frequencies` between 0 and half of `sample_rate`."""
    aliases: Array = np.minimum(frequencies % sample_rate, -frequencies % sample_rate)
    return aliases


def detect_line_noise(signal: Signal, sample_rate: float, segments: Array | None = None) -> LineNoise | None:
    """Return the stronger of the 50 Hz and 60 Hz harmonic series, or None if no channel has either.

    `segments`, of shape (segment_count, 2), holds the [start, stop) of the continuous parts of `signal`.
    """
    spectra = compute_median_spectra(signal, sample_rate, segments)
    if spectra is None:
        return None
    # The sections together show weaker lines. A loud one would dominate an arithmetic mean.
    geometric_mean = np.exp(np.log(spectra.power + np.finfo(float).tiny).mean(0))
    found = _find_series(spectra, geometric_mean, len(spectra.power) * spectra.frame_count)
    if len(spectra.power) > 1:
        found += [*_find_series(spectra, power, spectra.frame_count) for power in spectra.power]
    if not found:
        return None
    frequency_hz = max(found, key=lambda series: series.score).frequency_hz
    found = [series for series in found if series.frequency_hz == frequency_hz]
    fundamental_hz = float(np.median([series.fundamental_hz for series in found]))
    prominences = np.max([series.prominences for series in found], axis=0)
    harmonics = np.argsort(-prominences)[: np.count_nonzero(prominences > 1)]
    return LineNoise(
        frequency_hz, fundamental_hz, harmonics, *spectra.measure_lines(harmonics * fundamental_hz)
    )


def compute_median_spectra(
    signal: Signal, sample_rate: float, segments: Array | None
) -> MedianSpectra | None:
    """Analyse frames that lie within `segments`. Return None if those are too short to resolve a line."""
    segments = np.array([[0, signal.sample_count]]) if segments is None else segments
    lengths = np.diff(segments)[:, 0]
    typical_length = np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")
    frame_length = int(min(FRAME_SECONDS * sample_rate, typical_length, lengths.sum() // 2))
    if frame_length < MIN_FRAME_SECONDS * sample_rate:
        return None
    starts = np.array([*range(start, stop - frame_length + 1, frame_length // 2) for start, stop in segments])
    max_hz = (LINE_NOISE.max_harmonic + 1) * max(MAINS_FREQUENCIES_HZ)
    bin_count = int(min(max_hz / sample_rate, 0.5) * frame_length) + 1
    sections = np.array_split(starts, np.clip(len(starts) // FRAMES_PER_SECTION, 1, MAX_SECTION_COUNT))
    max_frame_count = max(MAX_SECTION_VALUES // (signal.channel_count * bin_count), MIN_SECTION_FRAME_COUNT)
    frame_count = min(len(sections[-1]), 4 * FRAMES_PER_SECTION, max_frame_count)

    def compute_magnitudes(start: int) -> Array:
        frame = signal.read(start, start + frame_length)
        centered = np.nan_to_num(frame - frame[:, :1], posinf=0, neginf=0)
        # Drift would leak into the bins of the lines.
        centered = centered - np.linspace(0, centered[:, -1], frame_length, axis=1)
        spectra = compute_windowed_spectra(centered - centered.mean(1, keepdims=True))
        magnitudes: Array = np.abs(spectra[:, :bin_count])
        return magnitudes

    def compute_median(section: Array) -> Array:
        indices = np.linspace(0, len(section) - 1, frame_count).round().astype(int)
        magnitudes = np.stack([compute_magnitudes(start) for start in section[indices].tolist()], axis=2)
        magnitudes.sort()
        median: Array = magnitudes[..., (frame_count - 1) // 2] ** 2
        return median

    return MedianSpectra(
        np.array([compute_median(each) for each in sections]), frame_count, frame_length, sample_rate
    )


def _find_peaks(spectra: MedianSpectra, power: Array, min_prominence: float) -> tuple[Array, Array]:
    """Return the frequencies and prominences of the peaks in any channel of `power`."""
    bins = np.arange(BACKGROUND_OFFSETS[-1], power.shape[1])
    if power.shape[1] <= spectra.frame_length // 2:
        bins = bins[: -BACKGROUND_OFFSETS[-1]]
    prominences, offsets = np.zeros((2, len(bins)))
    for channel in power:
        lower, center, upper = (spectra.get_power(channel, bins + shift) for shift in (-1, 0, 1))
        is_peak = (center >= np.maximum(lower, upper)) & (
            center > LINE_NOISE.min_power_fraction * channel.sum()
        )
        ratios = np.zeros(len(bins))
        ratios[is_peak] = center[is_peak] / spectra.compute_background(channel, bins[is_peak])
        is_higher = ratios > prominences
        # For a Hann window, these magnitudes give the frequency of a sinusoid exactly.
        a, b, c = np.sqrt([lower[is_higher], center[is_higher], upper[is_higher]])
        prominences[is_higher], offsets[is_higher] = ratios[is_higher], 2 * (c - a) / (a + 2 * b + c)
    is_significant = prominences > min_prominence
    return (bins + offsets)[is_significant] * spectra.bin_width_hz, prominences[is_significant]


def _find_series(spectra: MedianSpectra, power: Array, frame_count: int) -> list[_Series]:
    """Find each nominal frequency's line noise in `power`, a spectrum of `frame_count` frames."""
    min_prominence = 1 + LINE_NOISE.detection_margin / frame_count**0.5
    peaks_hz, prominences = _find_peaks(spectra, power, min_prominence)
    found = []
    for frequency_hz in MAINS_FREQUENCIES_HZ:
        harmonics = np.rint(peaks_hz / frequency_hz).astype(int).clip(1, LINE_NOISE.max_harmonic)
        grid_hz = frequency_hz * (1 + LINE_NOISE.frequency_tolerance * np.linspace(-1, 1, 201))
        tolerances_hz = LINE_NOISE.tolerance_bins * spectra.bin_width_hz + LINE_NOISE.drift_hz * harmonics
        closeness = (1 - ((np.outer(grid_hz, harmonics) - peaks_hz) / tolerances_hz) ** 2).clip(0)
        # The mains is seldom far from its nominal frequency, so a peak there needs more evidence.
        deviations = (np.abs(peaks_hz - harmonics * frequency_hz) - tolerances_hz).clip(0) / peaks_hz
        closeness *= (
            np.emath.logn(min_prominence, prominences) > 1 + 2 * deviations / LINE_NOISE.frequency_tolerance
        )
        best = (closeness @ np.log(prominences)).argmax()
        is_matched = closeness[best] > 0
        by_harmonic = np.ones(LINE_NOISE.max_harmonic + 1)
        np.maximum.at(by_harmonic, harmonics[is_matched], prominences[is_matched])
        if _is_line_noise(np.flatnonzero(by_harmonic > 1), int(np.count_nonzero(~is_matched))):
            found.append(_Series(frequency_hz, grid_hz[best], by_harmonic))
    return found


def _is_line_noise(harmonics: Array, other_peak_count: int) -> bool:
    """Test whether peaks at `harmonics` are line noise rather than musical notes.

    Hum has the fundamental or, after a rectifier, its double. Buzz may lack both, but then it accounts for
    most of the peaks, and is not the series of a higher note, whose harmonics have a common divisor.
    """
    return bool(
        (harmonics <= 2).any()
        or (
            np.count_nonzero(harmonics <= LINE_NOISE.max_buzz_harmonic) >= LINE_NOISE.min_buzz_line_count
            and len(harmonics) >= other_peak_count
            and np.gcd.reduce(harmonics) <= 2
        )
    )
