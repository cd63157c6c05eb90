"""The entries of `unreliable_segments` as text."""

from collections.abc import Sequence
from typing import Any

from icasep.formatting import format_list

MAX_LISTED_SEGMENTS = 4


def format_segment_times(segments: Sequence[dict[str, Any]]) -> str:
    """Format as `from 0:33 to 0:41, from 1:02 to 1:04`, or in samples if there is no sample rate."""
    return format_list([_format_range(segment) for segment in segments], MAX_LISTED_SEGMENTS)


def _format_range(segment: dict[str, Any]) -> str:
    start, end = segment["start_seconds"], segment["end_seconds"]
    if start is None or round(start) == round(end):
        first, last = segment["samples"]
        return f"in samples {first:,} to {last:,}"
    return f"from {format_time(start)} to {format_time(end)}"


def format_time(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"
