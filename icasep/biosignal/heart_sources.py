"""Which sources are a heart, and whether that heart is a mother's or a foetus's."""

from typing import NamedTuple

import numpy as np

from icasep.biosignal.heartbeat import (
    Heartbeat,
    detect_heartbeats,
    find_locked_sources,
    has_fast_pulses,
    is_same_heart,
)
from icasep.biosignal.montage import Montage
from icasep.biosignal.time_courses import TimeCourses
from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
lazy from icasep.biosignal.fetal_ecg import (
    MIN_FETAL_RATE_PER_MINUTE,
    find_fetal_heart,
    has_hidden_fetal_heart,
)


class FocalityThresholds(NamedTuple):
    """The cardiac field has a gradient across the whole scalp. A focal discharge reaches few electrodes."""

    min_electrode_count: int = 4
    peak_quantile: float = 0.9
    min_median_ratio: float = 0.15
    """The median deviation of the electrodes from their median, over `peak_quantile` of the deviations."""


FOCALITY = FocalityThresholds()
# A source belongs to a weak heart if the beats explain this much of what they explain in the best source.
MIN_RELATIVE_FRACTION = 0.5
# The beat of music scores up to 0.3.
MIN_UNKNOWN_CHANNEL_SCORE = 1


class HeartSource(NamedTuple):
    rate_per_minute: float
    subject: str | None = None
    """`maternal` or `foetal`, if that is known."""
    heart_index: int = 0
    """The same for all sources of one heart."""
    may_be_fetal: bool = False


def find_scalp_hearts(
    time_courses: TimeCourses, montage: Montage, mixing: Array
) -> tuple[dict[int, HeartSource], set[int]]:
    """Return the cardiac sources of EEG or MEG, and the other periodic sources, which may be epileptic.

    If an ECG channel shows a heartbeat, a cardiac source must follow it. Otherwise it must not be focal.
    """
    periodic = detect_heartbeats(time_courses)
    ecg = TimeCourses(
        np.tensordot(mixing[montage.kinds == "ecg"], time_courses.values, 1), time_courses.sample_rate
    )
    if len(ecg.values) and (references := detect_heartbeats(ecg)):
        reference = next(iter(references.values()))
        locked = find_locked_sources(time_courses, reference)
        locked += [source for source, heartbeat in periodic.items() if is_same_heart(heartbeat, reference)]
        hearts = dict.fromkeys(locked, HeartSource(reference.rate_per_minute))
    else:
        electrode_maps = mixing[montage.is_scalp & np.isin(montage.kinds, ("", "eeg")) & mixing.any(1)]
        hearts = {
            source: HeartSource(heartbeat.rate_per_minute)
            for source, heartbeat in periodic.items()
            if not _is_focal(electrode_maps[:, source])
        }
    return hearts, periodic.keys() - hearts.keys()


def _is_focal(scalp_map: Array) -> bool:
    """The measure depends neither on the reference nor on the gain of any one electrode."""
    if len(scalp_map) < FOCALITY.min_electrode_count:
        return False
    median, peak = np.quantile(np.abs(scalp_map - np.median(scalp_map)), (0.5, FOCALITY.peak_quantile))
    return bool(median < FOCALITY.min_median_ratio * peak)


def find_body_hearts(
    sources: Signal, sample_rate: float, time_courses: TimeCourses, montage: Montage, is_eligible: Array
) -> dict[int, HeartSource]:
    """Find the cardiac sources of a recording with no scalp channel, among those that `is_eligible` flags."""
    heartbeats = {
        source: beat for source, beat in detect_heartbeats(time_courses).items() if is_eligible[source]
    }
    is_on_body = montage.is_physiological or montage.is_abdominal
    if not heartbeats and (is_on_body or has_fast_pulses(time_courses)):
        return _find_weak_heart(sources, sample_rate, montage, is_eligible)
    # A strictly periodic pulse in unknown channels may be a machine.
    physiological_beats = [beat for beat in heartbeats.values() if is_on_body or beat.has_rate_variability]
    heartbeats = {
        source: beat
        for source, beat in heartbeats.items()
        if any(is_same_heart(beat, other) for other in physiological_beats)
    }
    if not heartbeats:
        return {}

    # Select one representative source per heart, in order of increasing rate.
    hearts: list[Heartbeat] = []
    heart_indices = {}
    for source, beat in sorted(heartbeats.items(), key=lambda item: item[1].rate_per_minute):
        matches = (index for index, heart in enumerate(hearts) if is_same_heart(beat, heart))
        heart_indices[source] = next(matches, len(hearts))
        if heart_indices[source] == len(hearts):
            hearts.append(beat)
    if len(hearts) == 1:
        return dict.fromkeys(
            heartbeats, _identify_heart(sources, sample_rate, montage, hearts[0].rate_per_minute)
        )
    rates = [heart.rate_per_minute for heart in hearts]
    is_fetal = [index > 0 and rate > MIN_FETAL_RATE_PER_MINUTE for index, rate in enumerate(rates)]
    subjects = ["foetal" if flag else "maternal" if any(is_fetal) else None for flag in is_fetal]
    return {
        source: HeartSource(rates[index], subjects[index], index, is_fetal[index])
        for source, index in heart_indices.items()
    }


def _find_weak_heart(
    sources: Signal, sample_rate: float, montage: Montage, is_eligible: Array
) -> dict[int, HeartSource]:
    """Search all sources together for a heart that is too weak to be recognised in any one."""
    track = find_fetal_heart(sources, sample_rate)
    if track is None:
        return {}
    is_confident_track = track.score > MIN_UNKNOWN_CHANNEL_SCORE and track.has_rate_variability
    if not (montage.is_physiological or montage.is_abdominal or is_confident_track):
        return {}
    heart = _identify_heart(sources, sample_rate, montage, track.rate_per_minute)
    is_member = is_eligible & (
        track.channel_fractions >= MIN_RELATIVE_FRACTION * track.channel_fractions.max()
    )
    return dict.fromkeys(np.flatnonzero(is_member).tolist(), heart)


def _identify_heart(
    sources: Signal, sample_rate: float, montage: Montage, rate_per_minute: float
) -> HeartSource:
    """Identify the only heart that was found. A mother in labour may have a foetal rate."""
    is_fast = rate_per_minute > MIN_FETAL_RATE_PER_MINUTE
    if (montage.is_abdominal and not is_fast) or has_hidden_fetal_heart(
        sources, sample_rate, rate_per_minute
    ):
        return HeartSource(rate_per_minute, "maternal")
    return HeartSource(rate_per_minute, "foetal" if montage.is_abdominal else None, may_be_fetal=is_fast)
