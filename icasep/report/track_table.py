"""The summary of a `debleed` report, shared by the terminal and the HTML page."""

from typing import Any

from icasep.formatting import format_count, format_list
from icasep.report.segment_text import format_segment_times, format_time

# By the track's `state` in the report.
_STATE_DESCRIPTIONS = {
    "cleaned": "",
    "not_cleaned": "could not be cleaned",
    "vacant": "no source of its own, lowered",
    "ambient": "overhead or room sound, kept",
    "no_bleed": "has no bleed",
    "no_shared_sound": "shares no sound",
    "same_sound": "same sound as another",
    "mix": "a mix of the others",
    "silent": "silent",
    "too_short": "too short",
    "not_close": "not close to one source",
    "reference": "reference",
}
_UNSYNCHRONIZED_STATES = ("no_shared_sound", "silent")


def build_track_table(report: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the column headers, and one row for each channel."""
    has_dereverb = report["options"]["dereverb"]
    columns = ["Track", "Bleed before", "After", *["Reverb removed"] * has_dereverb, "Offset", "Drift", ""]
    clocks = _get_clocks_by_file(report)
    return columns, [_build_row(track, clocks[track["file"]], has_dereverb) for track in report["tracks"]]


def describe_outcome(report: dict[str, Any]) -> str:
    """Return a phrase such as `bleed lowered by 28 to 31 dB in 2 of 3 channels`."""
    tracks = [track for track in report["tracks"] if track["state"] != "reference"]
    total = format_count(len(tracks), "channel")
    cleaned = [track for track in tracks if track["state"] == "cleaned"]
    phrases = []
    if cleaned:
        reductions_db = sorted(round(track["bleed_before_db"] - track["bleed_after_db"]) for track in cleaned)
        extremes = " to ".join(map(str, dict.fromkeys([reductions_db[0], reductions_db[-1]])))
        phrases.append(f"bleed lowered by {extremes} dB in {len(cleaned)} of {total}")
    if count := sum(track["reverberation_removed_db"] is not None for track in tracks):
        phrases.append(f"reverberation lowered in {count} of {total}")
    return "; ".join(phrases) or "no source was cleaned"


def describe_parts(report: dict[str, Any]) -> list[str]:
    """Return a line for each file that was paused or cut, with each part's offset and start time."""
    lines = []
    for name, clock in _get_clocks_by_file(report).items():
        parts = [
            f"{part['offset_seconds']:z.3f} s from {format_time(part['start_seconds'])}"
            for part in clock["segments"]
        ]
        if len(parts) > 1:
            lines.append(f"{name} has {len(parts)} parts, with the offsets {format_list(parts)}")
    return lines


def describe_unreliable_segments(report: dict[str, Any]) -> list[str]:
    """Return a line that gives the times of `unreliable_segments`, or no line if there are none."""
    segments = report["unreliable_segments"]
    return [f"Not separated {format_segment_times(segments)}"] if segments else []


def _get_clocks_by_file(report: dict[str, Any]) -> dict[str, dict[str, Any]]:
    file_names = [track["file"] for track in report["tracks"] if track["channel"] == 1]
    return dict(zip(file_names, report["input"]["alignment"], strict=True))


def _build_row(track: dict[str, Any], clock: dict[str, Any], has_dereverb: bool) -> list[str]:
    state = track["state"]
    has_levels = state in ("cleaned", "not_cleaned")
    levels_db = [track[key] if has_levels else None for key in ("bleed_before_db", "bleed_after_db")]
    if has_dereverb:
        levels_db.append(track["reverberation_removed_db"])
    levels = ["" if level_db is None else f"{level_db:z.0f} dB" for level_db in levels_db]
    timing = ["", ""]
    if state not in _UNSYNCHRONIZED_STATES:
        timing = [f"{clock['offset_seconds']:z.3f} s", f"{clock['clock_ppm']:z.1f} ppm"]
    return [track["name"], *levels, *timing, _STATE_DESCRIPTIONS[state]]
