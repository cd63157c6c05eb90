"""Selection of the sources that match a reference channel, such as an EOG or an ECG.

A source matches if it correlates with the reference, or if its power rises during the reference's events.
"""

from typing import NamedTuple

import numpy as np

from icasep.biosignal.events import TRANSIENTS, find_events
from icasep.biosignal.montage import Montage
from icasep.biosignal.time_courses import (
    DRIFT_CUTOFF_HZ,
    EVENTS,
    SEGMENT_SECONDS,
    TimeCourses,
    compute_segment_starts,
    detect_events,
)
from icasep.dsp.arrays import Array, standardize_rows
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import MaskedSignal, find_gaps, interpolate_intervals
from icasep.dsp.signal import InMemorySignal, Signal


class ReferenceThresholds(NamedTuple):
    min_correlation: float = 0.4
    """For one source, or for a linear combination of sources that each have half of this."""
    min_event_power_ratio: float = 2
    """A source's power during the reference's events, over its power between them."""
    max_seconds_per_crossing: float = 10
    """A slow artefact, such as respiration, crosses its median at least this often. Drift does not."""
    min_alpha_source_count: int = 3
    """To infer that unknown channels are EEG. A tone or a resonance spans at most two sources."""
    min_dedicated_correlation: float = 0.95
    """A channel that correlates this well with one source measures little else."""


REFERENCE = ReferenceThresholds()
MAX_COMPARED_VALUES = 1 << 22
# The segment length if the sample rate is unknown.
DEFAULT_SEGMENT_SAMPLES = 4096
MIN_CUTOFF_PERIODS_PER_SEGMENT = 4
MEDIAN_STRIDE = 7


class ReferenceMatch(NamedTuple):
    """The relation of the sources to one reference. Arrays have shape (source_count,)."""

    correlations: Array
    event_fractions: Array | None
    """The fraction of each source's power that coincides with the reference's events; None if it has none."""
    is_match: Array
    has_alpha_peak: Array
    has_strong_events: bool = False
    """Whether the reference has events even by the threshold for scalp channels."""
    is_slow_match: Array | bool = False
    """As `is_match`, for strong events that show only in `TRANSIENTS.band_hz`, such as a run of blinks."""


class ReferenceSelection(NamedTuple):
    """What to remove for one reference. Arrays have shape (source_count,)."""

    is_selected: Array
    """The sources that contain the artefact."""
    combination_weights: Array | None
    """A linear combination of other sources to remove, if only their sum matches the reference."""
    is_eeg: bool
    """By the names of the channels or, failing those, by the alpha rhythm of the sources."""


def match_reference(
    sources_and_reference: Signal,
    valid_intervals: IntervalSet,
    sample_rate: float | None,
    highpass_hz: float | None,
    *,
    is_scalp: bool,
) -> ReferenceMatch:
    """Compare each source with a reference, on segments spread over the recording.

    Parameters
    ----------
    sources_and_reference : Signal
        The sources, with the reference as the last channel.
    valid_intervals : IntervalSet
        The samples to compare.
    sample_rate : float or None
        If None, the signals are compared unfiltered.
    highpass_hz : float or None
        The cutoff for the comparison. By default it is `DRIFT_CUTOFF_HZ`, unless the reference is a slow
        artefact.
    is_scalp : bool
        Whether the reference is a scalp channel.
    """
    channel_count = sources_and_reference.channel_count
    starts, length = _select_segments(sources_and_reference, valid_intervals, sample_rate, highpass_hz)
    signal = interpolate_intervals(sources_and_reference, ~valid_intervals)
    is_valid = np.concatenate(
        [valid_intervals.to_boolean_mask(start, start + length) for start in starts.tolist()]
    )
    if sample_rate is None:
        values = signal.read_segments(starts, length)[:, is_valid]
        return _compare_with_reference(values, np.zeros(channel_count - 1, bool), is_scalp)

    time_courses = TimeCourses.from_segments(signal, sample_rate, starts, length)
    decimation, decimated_length = round(sample_rate / time_courses.sample_rate), time_courses.values.shape[2]
    is_valid_decimated = is_valid.reshape(len(starts), -1)[:, ::decimation][:, :decimated_length].ravel()
    filtered = time_courses.filter_band(highpass_hz or DRIFT_CUTOFF_HZ).reshape(channel_count, -1)
    filtered = filtered.compress(is_valid_decimated, 1)
    match = _compare_with_reference(filtered, time_courses.has_alpha_peak[:-1], is_scalp)
    if not (is_scalp or match.has_strong_events) and sample_rate > 2 * TRANSIENTS.band_hz[1]:
        slow = time_courses.filter_band(*TRANSIENTS.band_hz).reshape(channel_count, -1)
        slow = slow.compress(is_valid_decimated, 1)
        if (is_event := _detect_slow_events(slow[-1], time_courses.sample_rate)).any():
            slow_match = _compare_with_reference(slow, match.has_alpha_peak, False, is_event)
            match = match._replace(is_slow_match=slow_match.is_match)
    if highpass_hz or match.event_fractions is not None:
        return match
    unfiltered = signal.read_segments(starts, length).compress(is_valid, 1)
    if _is_slow_oscillation(unfiltered[-1], filtered[-1], sample_rate):
        return _compare_with_reference(unfiltered, match.has_alpha_peak, is_scalp)
    return match


def has_slow_events(reference: Signal, sample_rate: float) -> bool:
    """Test whether a one-channel signal has transients in `TRANSIENTS.band_hz`, such as blinks."""
    max_segment_count = max(int(MAX_COMPARED_VALUES / (SEGMENT_SECONDS * sample_rate)), 1)
    signal = interpolate_intervals(reference, find_gaps(reference))
    time_courses = TimeCourses.from_signal(signal, sample_rate, max_segment_count)
    slow = time_courses.filter_band(*TRANSIENTS.band_hz).ravel()
    return bool(_detect_slow_events(slow, time_courses.sample_rate).any())


def select_matching_sources(
    match: ReferenceMatch, is_artifact: Array, montage: Montage, reference_name: str, *, is_scalp: bool
) -> ReferenceSelection:
    """Select the matching sources that are unlikely to be brain activity.

    Correlation is not enough: brain activity reaches every reference, and dominates one on the scalp.
    `is_artifact` flags the sources that `classify_sources` labelled, which are always eligible.
    """
    is_cleaned = reference_name in np.array(montage.names)[~montage.is_auxiliary]
    is_eeg = bool(montage.is_scalp.any())
    if not (is_eeg or montage.is_other_quantity.all()):
        # Some sources always correlate with a channel that was fitted, so there one rhythm is enough doubt.
        is_mixture = is_cleaned and np.abs(match.correlations).max() < REFERENCE.min_dedicated_correlation
        is_eeg = bool(match.has_alpha_peak.sum() >= (1 if is_mixture else REFERENCE.min_alpha_source_count))
        is_scalp = is_eeg and is_cleaned
    is_eligible = is_artifact | ~(match.has_alpha_peak & is_eeg)
    if is_scalp:
        fractions = match.event_fractions if match.has_strong_events else None
        shares_events = fractions is not None and fractions >= EVENTS.min_power_fraction
        is_eligible &= is_artifact | match.is_slow_match | shares_events
    is_selected = match.is_match & is_eligible

    is_weak_match = is_eligible & ~is_selected & (np.abs(match.correlations) >= REFERENCE.min_correlation / 2)
    weights = match.correlations * is_weak_match
    has_combination = (
        match.event_fractions is None
        and not is_scalp
        and np.linalg.norm(weights) >= REFERENCE.min_correlation
    )
    return ReferenceSelection(is_selected, weights if has_combination else None, is_eeg)


def _select_segments(
    signal: Signal, valid_intervals: IntervalSet, sample_rate: float | None, highpass_hz: float | None
) -> tuple[Array, int]:
    """Return the start indices and the length of segments that are evenly spaced in the valid samples."""
    length = DEFAULT_SEGMENT_SAMPLES
    if sample_rate:
        length = int(max(SEGMENT_SECONDS, MIN_CUTOFF_PERIODS_PER_SEGMENT / (highpass_hz or 1)) * sample_rate)
    length = min(length, valid_intervals.sample_count)
    max_segment_count = max(MAX_COMPARED_VALUES // signal.channel_count // length, 1)
    starts = compute_segment_starts(valid_intervals.sample_count, length, max_segment_count)
    return MaskedSignal(signal, valid_intervals).to_base_indices(starts), length


def _is_slow_oscillation(reference: Array, highpassed_reference: Array, sample_rate: float) -> bool:
    """Test whether a reference lies mostly below the drift cutoff, but oscillates as drift does not."""
    samples_per_second = int(sample_rate)
    whole_seconds = reference[: len(reference) // samples_per_second * samples_per_second]
    second_means = whole_seconds.reshape(-1, samples_per_second).mean(1)
    crossing_count = np.count_nonzero(np.diff(second_means > np.median(reference)))
    is_slow = highpassed_reference.var() < REFERENCE.min_correlation**2 * reference.var()
    return bool(
        is_slow and crossing_count > len(reference) / sample_rate / REFERENCE.max_seconds_per_crossing
    )


def _detect_slow_events(slow: Array, sample_rate: float) -> Array:
    """Flag the events of a band-passed reference, or none unless it has some by the scalp threshold.

    The standard deviation is measured between the events, because a run of blinks would inflate it.
    """
    intervals = find_events(InMemorySignal(slow[None]), sample_rate).intervals
    is_background = ~intervals.to_boolean_mask(0, len(slow))
    background = slow[is_background] if is_background.any() else slow
    has_strong_events = detect_events(slow, is_scalp=True, background=background).any()
    is_event: Array = detect_events(slow, is_scalp=False, background=background) & has_strong_events
    return is_event


def _compare_with_reference(
    values: Array, has_alpha_peak: Array, is_scalp: bool, is_event: Array | None = None
) -> ReferenceMatch:
    """Compare the rows of `values` with its last row, whose events are detected unless `is_event` is given.

    Sources are uncorrelated, so of several that make up a blink, some match only in their timing.
    """
    standardized = standardize_rows(values)
    sources, reference = standardized[:-1], standardized[-1]
    correlations = (sources @ reference / values.shape[1]).astype(float)
    is_correlated = np.abs(correlations) >= REFERENCE.min_correlation
    if is_event is None:
        is_event = detect_events(reference, is_scalp=is_scalp)
    if not is_event.any():
        return ReferenceMatch(correlations, None, is_correlated, has_alpha_peak)

    power = (sources - np.median(sources[:, ::MEDIAN_STRIDE], axis=1, keepdims=True)) ** 2
    total_energy, event_power = power.sum(1, float), power[:, is_event]
    baseline_power = (total_energy - event_power.sum(1, float)) / (~is_event).sum()
    event_starts = np.flatnonzero(np.diff(np.flatnonzero(is_event), prepend=-2) > 1)
    excess_energy = np.add.reduceat(event_power - baseline_power[:, None], event_starts, axis=1)
    # A single event may be a coincidence, so each source's largest is excluded.
    largest_excess = excess_energy.max(1)
    event_fractions = np.nan_to_num((excess_energy.sum(1) - largest_excess) / (total_energy - largest_excess))
    # Brain rhythms correlate with an EOG too, but their power does not rise during a blink.
    is_event_locked = event_power.mean(1) >= REFERENCE.min_event_power_ratio * baseline_power
    is_match = is_event_locked & (is_correlated | (event_fractions >= EVENTS.min_power_fraction))
    has_strong_events = bool(detect_events(reference, is_scalp=True).any())
    return ReferenceMatch(correlations, event_fractions, is_match, has_alpha_peak, has_strong_events)
