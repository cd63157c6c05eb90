"""The times of a heart's beats, from one or more channels in which they may be weaker than the noise.

Two steps alternate. Dynamic programming selects the peaks that are high and evenly spaced, and the mean of
the channels around them gives a matched filter, whose output has clearer peaks.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from icasep.biosignal.time_courses import TimeCourses, fill_gaps, split_blocks
from icasep.dsp.arrays import Array, standardize_rows
from icasep.dsp.signal import MappedSignal, Signal
from icasep.dsp.smoothing import compute_moving_average


class BeatModel(NamedTuple):
    """What is expected of a heart."""

    qrs_band_hz: tuple[float, float]
    qrs_half_width_seconds: float
    rate_range_per_minute: tuple[float, float]
    peak_cost: float
    """A beat adds its height minus this to the score of a path, so that noise is not worth tracking."""
    irregularity_cost: float
    """Per unit of |log(interval / previous interval)|, in standard deviations of a peak's height."""
    max_noise_score: float
    """Per second."""
    is_dominant: bool
    """Whether it is the strongest activity in the band. Otherwise any one channel may show it best."""


ADULT = BeatModel(
    (5, 25), 0.06, (35, 220), peak_cost=2, irregularity_cost=1.5, max_noise_score=0.6, is_dominant=True
)
FETAL = BeatModel(
    (12, 60), 0.04, (70, 220), peak_cost=1.5, irregularity_cost=15, max_noise_score=1, is_dominant=False
)

BLOCK_SECONDS = 60
MARGIN_SECONDS = 2
# The level of each channel is equalised over this time, so that a burst of noise is no stronger than a beat.
LEVEL_SECONDS = 2
PEAKS_PER_SECOND = 10
RESTART_COST = 8
MAX_PERIODIC_JITTER_SECONDS = 0.003
MIN_PEAK_HEIGHT = 0.3
REFINEMENT_COUNT = 2
REFINED_PATH_COUNT = 4
# The matched filter fits the noise too, which adds this to the score of a path for each channel.
OVERFITTING_SCORE = 1.5
MIN_ACTIVE_POWER = 1e-4
EPSILON = 1e-12


class BeatTrack(NamedTuple):
    beat_seconds: Array
    score: float
    """Per second: the heights of the beats, minus the costs of the path and the most that noise scores."""
    channel_fractions: Array
    """The fraction of each channel's power in the QRS band that the mean beat explains."""

    @property
    def rate_per_minute(self) -> float:
        return compute_rate(self.beat_seconds)

    @property
    def has_rate_variability(self) -> bool:
        """A machine's pulses have none."""
        quartiles = np.quantile(np.diff(self.beat_seconds), (0.25, 0.75))
        return bool(np.ptp(quartiles) > MAX_PERIODIC_JITTER_SECONDS)


class _Path(NamedTuple):
    score: float
    positions: Array
    """Fractional sample indices."""


def compute_rate(beat_seconds: Array) -> float:
    """Compute the beats per minute from the median interval; 0 if there is none."""
    return float(60 / np.median(np.diff(beat_seconds))) if len(beat_seconds) > 1 else 0.0


def find_beats(signal: Signal, sample_rate: float, model: BeatModel) -> Array:
    """Find the beats of a signal of any length, in seconds. Gaps, and blocks of only noise, have none."""
    beats = [np.empty(0)]
    margin = int(MARGIN_SECONDS * sample_rate)
    for start, stop, *read_range in split_blocks(signal.sample_count, BLOCK_SECONDS * sample_rate, margin):
        seconds, score, _ = track_beats(signal, sample_rate, model, *read_range)
        if score > 0:
            beats.append(seconds[(seconds >= start / sample_rate) & (seconds < stop / sample_rate)])
    seconds = np.concatenate(beats)
    # Two blocks may each have a beat that lies on their boundary.
    distinct: Array = seconds[np.diff(seconds, prepend=-np.inf) > 30 / model.rate_range_per_minute[1]]
    return distinct


def track_beats(signal: Signal, sample_rate: float, model: BeatModel, start: int, stop: int) -> BeatTrack:
    """Track the clearest heart that fits `model`, from sample `start` to `stop`."""
    time_courses = TimeCourses.from_segments(
        MappedSignal(signal, lambda block: standardize_rows(fill_gaps(block))),
        sample_rate,
        np.array([start]),
        stop - start,
    )
    rate, half_width = (
        time_courses.sample_rate,
        round(model.qrs_half_width_seconds * time_courses.sample_rate),
    )
    if not model.is_dominant:
        time_courses = time_courses.whiten_spectra()
    channels = _equalize_level(time_courses.filter_band(*model.qrs_band_hz)[:, 0].astype(float), rate)

    power = compute_moving_average(channels**2, half_width // 3, (1,))
    envelopes = np.sqrt([power.mean(0)] if model.is_dominant else [power.mean(0), *power])
    paths = [_select_peaks(envelope, rate, model) for envelope in standardize_rows(envelopes)]
    paths = sorted(paths, key=attrgetter("score"))[-REFINED_PATH_COUNT:]
    for _ in range(REFINEMENT_COUNT):
        outputs = (_apply_matched_filter(channels, path.positions, half_width) for path in paths)
        paths = [_select_peaks(output, rate, model) for output in outputs]
    score, positions = max(paths, key=attrgetter("score"))

    template = _average_windows(channels, positions, half_width)
    fractions = len(positions) * np.vecdot(template, template) / (np.vecdot(channels, channels) + EPSILON)
    # Only the time in which there is a signal counts.
    duration_seconds = max(np.count_nonzero(power.max(0) > MIN_ACTIVE_POWER) / rate, 1)
    score = (score - OVERFITTING_SCORE * len(channels)) / duration_seconds - model.max_noise_score
    # A decimated sample is the mean of several, and lies at their centre.
    return BeatTrack((positions + 0.5) / rate + (start - 0.5) / sample_rate, float(score), fractions)


def _equalize_level(channels: Array, sample_rate: float) -> Array:
    power = compute_moving_average(channels**2, int(LEVEL_SECONDS * sample_rate / 2), (1,))
    # A gap stays silent.
    floor = 0.1 * np.quantile(power, 0.75, axis=1, keepdims=True) + 1e-6 * power.max(1, keepdims=True)
    equalized: Array = channels / np.sqrt(np.where(floor > 0, np.maximum(power, floor), 1))
    return equalized


def _average_windows(channels: Array, positions: Array, half_width: int) -> Array:
    indices = np.rint(positions).astype(np.intp)[:, None] + np.arange(-half_width, half_width + 1)
    template: Array = channels.take(indices, axis=1, mode="clip").sum(1) / max(len(positions), 1)
    return template


def _apply_matched_filter(channels: Array, positions: Array, half_width: int) -> Array:
    """Correlate with the mean beat, weighted by the inverse covariance of the rest."""
    template = _average_windows(channels, positions, half_width)
    covariance = channels @ channels.T
    # Subtracting all of the beats' covariance could leave a singular matrix.
    noise_covariance = covariance - 0.9 * len(positions) * template @ template.T
    weights = np.linalg.pinv(noise_covariance, rtol=1e-4, hermitian=True) @ template
    output = np.sum([np.correlate(*rows, "same") for rows in zip(channels, weights, strict=True)], axis=0)
    normalized: Array = output / (output.std() + EPSILON)
    return normalized


def _select_peaks(heights: Array, sample_rate: float, model: BeatModel) -> _Path:
    """Find the best path through the peaks of `heights`.

    This is the Viterbi algorithm. A state is a peak together with the peak before it, so the cost can depend
    on the change of the interval. A path may restart anywhere, which bridges gaps and ectopic beats.
    """
    interior = heights[1:-1]
    peaks = (
        np.flatnonzero((interior > heights[:-2]) & (interior >= heights[2:]) & (interior > MIN_PEAK_HEIGHT))
        + 1
    )
    peaks = np.sort(peaks[np.argsort(-heights[peaks])[: int(PEAKS_PER_SECOND * len(heights) / sample_rate)]])
    if len(peaks) < 2:
        return _Path(0, np.empty(0))
    before, center, after = heights[peaks + np.array([[-1], [0], [1]])]
    positions = peaks + (after - before) / (2 * (2 * center - before - after))
    max_interval, min_interval = 60 * sample_rate / np.array(model.rate_range_per_minute)

    # The predecessors of peak i are the peaks from firsts[i] to stops[i], exclusive.
    firsts, stops = (np.searchsorted(positions, positions - limit) for limit in (max_interval, min_interval))
    predecessors = firsts[:, None] + np.arange((stops - firsts).max() + 1)
    intervals = positions[:, None] - positions.take(predecessors, mode="clip")
    weighted_logs = model.irregularity_cost * np.log(np.maximum(intervals, 1))
    # The last column is the state in which a path starts or restarts at this peak.
    scores, links = np.full(predecessors.shape, -np.inf), np.zeros(predecessors.shape, np.intp)
    best_scores, best_peaks = np.zeros(len(peaks) + 1), np.full(len(peaks) + 1, -1)
    for peak, (first, stop, gain) in enumerate(
        zip(firsts.tolist(), stops.tolist(), center - model.peak_cost, strict=True)
    ):
        count = stop - first
        costs = np.abs(weighted_logs[first:stop] - weighted_logs[peak, :count, None])
        costs[:, -1] = 0
        totals = scores[first:stop] - costs
        links[peak, :count], scores[peak, :count] = totals.argmax(1), totals.max(1) + gain
        scores[peak, -1] = max(best_scores[stop] - RESTART_COST, 0) + gain
        score = scores[peak].max()
        is_best = score > best_scores[peak]
        best_scores[peak + 1], best_peaks[peak + 1] = (
            (score, peak) if is_best else (best_scores[peak], best_peaks[peak])
        )

    path, peak = [], best_peaks[-1]
    state = scores[peak].argmax()
    while peak >= 0:
        path.append(peak)
        if state == scores.shape[1] - 1:
            peak = best_peaks[stops[peak]] if best_scores[stops[peak]] > RESTART_COST else -1
            state = scores[peak].argmax()
        else:
            peak, state = predecessors[peak, state], links[peak, state]
    return _Path(float(best_scores[-1]), positions[path[::-1]])
