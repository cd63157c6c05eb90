"""MNE annotations as events, bad intervals and discontinuities, in samples."""

from typing import Any

from icasep.dsp.intervals import IntervalSet
from icasep.io.recording import Event

# In lower case. For BrainVision, MNE prefixes the description with the marker's type.
BAD_PREFIXES = ("bad", "comment/bad")
DISCONTINUITY_PREFIXES = ("edge", "comment/edge", "new segment", "boundary")
# EEGLAB puts a boundary halfway between two samples, and the later sample starts the new segment.
ROUNDING_BIAS_SAMPLES = 0.25


def extract_events(raw: Any) -> list[Event]:
    annotations, sample_rate = raw.annotations, raw.info["sfreq"]
    onsets = (annotations.onset - raw.first_time) * sample_rate
    durations = annotations.duration * sample_rate
    return list(
        map(Event, onsets.tolist(), durations.tolist(), map(str, annotations.description), strict=True)
    )


def extract_intervals(raw: Any) -> tuple[dict[str, IntervalSet], list[int]]:
    """Return the `marked_intervals` and the `discontinuities` of a mixture, from the annotations of a Raw."""
    bad_ranges, discontinuities = [], set()
    for onset, duration, description in extract_events(raw):
        start = round(onset + ROUNDING_BIAS_SAMPLES)
        stop = round(onset + duration + ROUNDING_BIAS_SAMPLES)
        if description.lower().startswith(BAD_PREFIXES):
            bad_ranges.append((start, stop))
        elif description.lower().startswith(DISCONTINUITY_PREFIXES) and 0 < start < raw.n_times:
            discontinuities.add(start)
    bad_intervals = IntervalSet(int(raw.n_times), bad_ranges)
    return {"annotated": bad_intervals} if bad_intervals else {}, sorted(discontinuities)
