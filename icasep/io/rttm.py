"""Speaker turns as NIST Rich Transcription Time Marked (RTTM) records, and as Audacity labels."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from icasep.errors import InputError
from icasep.formatting import format_list
from icasep.pipeline.guide import SpeakerSegments

# The type, file ID, channel, onset, duration, orthography, subtype and name. Later fields are optional.
MIN_FIELD_COUNT = 8


def read_rttm(path: Path, file_ids: Iterable[str] = ()) -> SpeakerSegments:
    """Read the SPEAKER records of one recording. If there are several, its ID must be in `file_ids`."""
    segments_by_file: dict[str, dict[str, list[list[float]]]] = {}
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for line_number, line in enumerate(file, 1):
                fields = line.partition(";;")[0].split()
                if fields and fields[0].upper() == "SPEAKER":
                    segment = _parse_segment(fields, f"{path}, line {line_number}")
                    segments_by_file.setdefault(fields[1], {}).setdefault(fields[7], []).append(segment)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not segments_by_file:
        raise InputError(f"{path} has no SPEAKER record. Give an RTTM file in UTF-8.")
    matching_ids = [file_id for file_id in map(_format_field, file_ids) if file_id in segments_by_file]
    if len(segments_by_file) > 1 and not matching_ids:
        raise InputError(
            f"{path} describes several recordings: {format_list(list(segments_by_file))}. Keep only this "
            "recording's lines, or name the input file after its ID."
        )
    return segments_by_file[next(iter(matching_ids or segments_by_file))]


def _parse_segment(fields: Sequence[str], location: str) -> list[float]:
    if len(fields) < MIN_FIELD_COUNT:
        raise InputError(
            f"{location}: a SPEAKER record has the speaker's name in field {MIN_FIELD_COUNT}, and this "
            f"one has only {len(fields)} fields."
        )
    with suppress(ValueError):
        onset, duration = float(fields[3]), float(fields[4])
        if math.isfinite(onset + duration) and duration >= 0:
            return [onset, onset + duration]
    raise InputError(
        f"{location}: the onset and duration must be seconds, with a duration of at least 0, not "
        f"{fields[3]!r} and {fields[4]!r}."
    )


def make_speaker_names(names: Iterable[str]) -> list[str]:
    """Convert `names` to distinct fields of RTTM, whose separator is any whitespace."""
    fields: list[str] = []
    for name in names:
        field = _format_field(name)
        while field in fields:
            field += "_"
        fields.append(field)
    return fields


def format_rttm(segments: SpeakerSegments, file_id: str) -> str:
    """Format one ten-field SPEAKER record for each segment, in order of onset."""
    return "".join(
        f"SPEAKER {_format_field(file_id)} 1 {start:.3f} {end - start:.3f} <NA> <NA> {name} <NA> <NA>\n"
        for start, end, name in _sort_segments(segments)
    )


def format_audacity_labels(segments: SpeakerSegments) -> str:
    """Format one tab-separated region label for each segment, in order of onset."""
    return "".join(f"{start:.6f}\t{end:.6f}\t{name}\n" for start, end, name in _sort_segments(segments))


def _sort_segments(segments: SpeakerSegments) -> list[tuple[float, float, str]]:
    names = make_speaker_names(segments)
    pairs_by_name = zip(names, segments.values(), strict=True)
    return sorted((start, end, name) for name, pairs in pairs_by_name for start, end in pairs)


def _format_field(text: str) -> str:
    """Replace whitespace, `;`, which starts a comment, and the surrogates of an undecodable file name."""
    return re.sub(r"[\s;\x00-\x1f\ud800-\udfff]", "_", text)
