"""The two hearts of abdominal ECG, either of which may be hidden beneath the other."""

from icasep.biosignal.back_projection import subtract_signals
from icasep.biosignal.beat_subtraction import estimate_beat_artifact
from icasep.biosignal.beat_tracking import (
    ADULT,
    BLOCK_SECONDS,
    FETAL,
    BeatModel,
    BeatTrack,
    compute_rate,
    find_beats,
    track_beats,
)
from icasep.dsp.arrays import Array
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import Signal

MIN_FETAL_RATE_PER_MINUTE = 105
# The search takes time for each channel, and abdominal arrays have no more.
MAX_CHANNEL_COUNT = 32
MAX_SAMPLE_RATE_HZ = 10_000
# What is left of a subtracted heart scores up to this, which noise does not.
MIN_HIDDEN_SCORE = 1
MIN_HIDDEN_RATE_RATIO = 1.05
MIN_FOUND_BEAT_FRACTION = 0.75


def find_maternal_beats(signal: Signal, sample_rate: float) -> Array:
    """Find the beats, in seconds, of the strongest heart or of a slower one that its subtraction reveals."""
    beat_seconds = find_beats(signal, sample_rate, ADULT)
    if (rate_per_minute := compute_rate(beat_seconds)) <= MIN_FETAL_RATE_PER_MINUTE:
        return beat_seconds
    residual = _subtract_beats(signal, beat_seconds, sample_rate)
    hidden = _track_excerpt(residual, sample_rate, ADULT)
    is_slower = MIN_HIDDEN_RATE_RATIO * hidden.rate_per_minute < rate_per_minute
    return (
        find_beats(residual, sample_rate, ADULT)
        if is_slower and hidden.score > MIN_HIDDEN_SCORE
        else beat_seconds
    )


def find_fetal_heart(signal: Signal, sample_rate: float) -> BeatTrack | None:
    """Track a heart of foetal rate and shape in the middle of `signal`. Return None if there is none."""
    if not _is_searchable(signal, sample_rate):
        return None
    track = _track_excerpt(signal, sample_rate, FETAL)
    return track if track.score > 0 and track.rate_per_minute > MIN_FETAL_RATE_PER_MINUTE else None


def has_hidden_fetal_heart(signal: Signal, sample_rate: float, rate_per_minute: float) -> bool:
    """Test whether subtracting the strongest heart, of about `rate_per_minute`, reveals a faster one."""
    if not _is_searchable(signal, sample_rate):
        return False
    excerpt = _select_excerpt(signal, sample_rate)
    beat_seconds = find_beats(excerpt, sample_rate, ADULT)
    # If beats of the given heart were missed, the search would find them and count that heart twice.
    expected_count = rate_per_minute / 60 * excerpt.sample_count / sample_rate
    if len(beat_seconds) < MIN_FOUND_BEAT_FRACTION * expected_count:
        return False
    hidden = find_fetal_heart(_subtract_beats(excerpt, beat_seconds, sample_rate), sample_rate)
    return (
        hidden is not None
        and hidden.score > MIN_HIDDEN_SCORE
        and len(hidden.beat_seconds) > MIN_HIDDEN_RATE_RATIO * max(len(beat_seconds), expected_count)
    )


def _subtract_beats(signal: Signal, beat_seconds: Array, sample_rate: float) -> Signal:
    return subtract_signals(signal, estimate_beat_artifact(signal, beat_seconds, sample_rate))


def _track_excerpt(signal: Signal, sample_rate: float, model: BeatModel) -> BeatTrack:
    excerpt = _select_excerpt(signal, sample_rate)
    return track_beats(excerpt, sample_rate, model, 0, excerpt.sample_count)


def _is_searchable(signal: Signal, sample_rate: float) -> bool:
    return signal.channel_count <= MAX_CHANNEL_COUNT and sample_rate <= MAX_SAMPLE_RATE_HZ


def _select_excerpt(signal: Signal, sample_rate: float) -> Signal:
    length = min(int(BLOCK_SECONDS * sample_rate), signal.sample_count)
    return SlicedSignal(signal, (signal.sample_count - length) // 2, length)
