"""The diarisation that guides a fit: its check against the options and the recording."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from icasep.dsp.intervals import IntervalSet
from icasep.dsp.mixture import Mixture
from icasep.errors import InputError, OptionError, WarningRecord
from icasep.formatting import format_list, format_option

type SpeakerSegments = Mapping[str, Sequence[Sequence[float]]]
"""The [start, end] of each segment in seconds, by speaker name."""

MAX_SPEAKER_COUNT = 32
MIN_SECONDS = 1
MIN_SAMPLE_RATE_HZ = 2000
MAX_SAMPLE_RATE_HZ = 768_000
_SUPPORTED_OPTIONS = ("sample_rate", "seed", "dereverb")


def check_guided_options(method: str, options: Mapping[str, Any]) -> None:
    """Raise `OptionError` for a method or option that guided separation would ignore."""
    option = format_option("diarization")
    if method not in ("auto", "room"):
        raise OptionError(f"{option} works only with the method room, not {method}. Omit one of them.")
    for name, value in options.items():
        if value is not None and name not in _SUPPORTED_OPTIONS:
            reason = "sets the number of sources" if name == "n_components" else "has its own fixed steps"
            raise OptionError(f"{option} {reason}, so it cannot use {format_option(name)}. Omit one of them.")


def convert_turns(
    segments: SpeakerSegments, mixture: Mixture
) -> tuple[dict[str, IntervalSet], list[WarningRecord]]:
    """Convert to samples, in order of each speaker's first turn, and warn of speakers who have none."""
    option, sample_rate, sample_count = (
        format_option("diarization"),
        mixture.sample_rate,
        mixture.signal.sample_count,
    )
    if not (sample_rate and MIN_SAMPLE_RATE_HZ <= sample_rate <= MAX_SAMPLE_RATE_HZ):
        raise OptionError(
            f"{option} needs audio with a sample rate from {MIN_SAMPLE_RATE_HZ} to {MAX_SAMPLE_RATE_HZ} Hz. "
            f"Set it with {format_option('sample_rate')}."
        )
    seconds = sample_count / sample_rate
    if seconds < MIN_SECONDS:
        raise InputError(f"{option} needs at least {MIN_SECONDS} s of audio, not {seconds:.2f} s.")
    turns = {
        name: IntervalSet(sample_count, np.rint(np.clip(pairs, 0, seconds) * sample_rate))
        for name, pairs in segments.items()
    }
    names = sorted((name for name in turns if turns[name]), key=lambda name: turns[name].starts[0])
    if not names:
        raise InputError(
            f"{option} has no turn within the recording's {seconds:.1f} s. Its times must be in seconds."
        )
    if len(names) > MAX_SPEAKER_COUNT:
        raise InputError(
            f"{option} has {len(names)} speakers, and the limit is {MAX_SPEAKER_COUNT}. Split the recording."
        )
    warnings = []
    if absent_names := [name for name in turns if not turns[name]]:
        message = (
            f"No source is written for {format_list(absent_names)}, because {option} gives them no turn "
            f"within the recording's {seconds:.1f} s. Check that the recording is complete."
        )
        warnings.append(WarningRecord("absent_speakers", message))
    return {name: turns[name] for name in names}, warnings
