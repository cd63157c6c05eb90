"""Warnings about the input data: excluded samples, and bad or redundant channels."""

from collections.abc import Iterator, Sequence

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.errors import WarningRecord
from icasep.formatting import format_count, format_list, format_option
from icasep.ica.data import PreprocessedData

MAX_LISTED_RANGE_COUNT = 5
# A channel is named as redundant if its power in the null space exceeds this fraction of the largest.
MIN_NULL_SPACE_FRACTION = 1e-3

# By the cause of exclusion, which is also the warning code.
_EXCLUSION_MESSAGES = {
    "gaps": "Values are missing in {samples}. The sources have the same gaps.",
    "clipping": "The signal is clipped in {samples}: {channels}. The sources are distorted there. "
    "Record at a lower gain.",
    "outliers": "There are extreme outliers in {samples}.",
}
_BAD_CHANNEL_DESCRIPTIONS = {
    "empty": "Mostly missing",
    "railed": "Mostly clipped",
    "inconsistent": "Faulty at times, processed, or a loopback",
    "dead": "Constant",
}


def find_bad_channels(data: PreprocessedData) -> Array:
    """Return the mask of the channels that the scan excluded or found constant."""
    is_bad: Array = np.diag(data.raw_scan.covariance) == 0
    return is_bad


def generate_data_warnings(
    data: PreprocessedData, channel_names: Sequence[str], is_channel_required: Array | None = None
) -> Iterator[WarningRecord]:
    """Yield the warnings about `data`. `is_channel_required` marks the channels that a saved model uses."""
    yield from _generate_sample_warnings(data, channel_names)
    yield from _generate_bad_channel_warnings(data, channel_names, is_channel_required)
    null_space = data.whitening.null_space
    if null_space.size:
        null_power = np.vecdot(null_space, null_space)
        names = _format_channels(channel_names, null_power > MIN_NULL_SPACE_FRACTION * null_power.max())
        yield WarningRecord(
            "redundant_channels",
            f"{null_space.shape[1]} of these channels can be computed from the others, as with a "
            f"duplicate or an average reference: {names}. There are only "
            f"{data.whitening.rank} independent channels; nothing needs to be done.",
        )


def generate_exclusion_warnings(
    ranges_seconds: list[list[float]] | None, data: PreprocessedData
) -> Iterator[WarningRecord]:
    """Warn if a range of the `exclude` option starts after the end of the recording."""
    duration_seconds = data.raw_scan.input_signal.sample_count / (data.sample_rate or 1)
    if late_starts := [start for start, _ in ranges_seconds or () if start >= duration_seconds]:
        yield WarningRecord(
            "nothing_excluded",
            f"{format_option('exclude')} has a range that starts at {late_starts[0]:g} s, but the recording "
            f"ends at {duration_seconds:g} s. Give seconds from its first sample.",
        )


def _generate_sample_warnings(
    data: PreprocessedData, channel_names: Sequence[str]
) -> Iterator[WarningRecord]:
    clipping = data.raw_scan.clipping
    for cause, intervals in data.scan.exclusions.items():
        if cause in _EXCLUSION_MESSAGES:
            message = _EXCLUSION_MESSAGES[cause].format(
                samples=_format_intervals(intervals),
                channels=_format_channels(channel_names, clipping.is_clipped) if clipping else "",
            )
            yield WarningRecord(cause, f"{message} Those samples are excluded from the fit and the verdict.")


def _generate_bad_channel_warnings(
    data: PreprocessedData, channel_names: Sequence[str], is_channel_required: Array | None
) -> Iterator[WarningRecord]:
    masks = data.raw_scan.bad_channels
    is_unreported = find_bad_channels(data) & ~masks.get("marked", np.False_)
    for cause, description in _BAD_CHANNEL_DESCRIPTIONS.items():
        # A bad channel with no recorded cause is constant.
        is_affected = is_unreported & masks.get(cause, cause == "dead")
        if not is_affected.any():
            continue
        if is_channel_required is not None and (is_affected & is_channel_required).any():
            remedy = "The model needs every channel of its fit, so fit a new model to this recording."
        elif cause == "inconsistent":
            remedy = "Not used. If it is a microphone, check its connection."
        else:
            remedy = "Not used. Check the sensor."
        names = _format_channels(channel_names, is_affected)
        yield WarningRecord(f"{cause}_channel", f"{description}: {names}. {remedy}")
        is_unreported &= ~is_affected


def _format_channels(channel_names: Sequence[str], is_selected: Array) -> str:
    return format_list([channel_names[index] for index in np.flatnonzero(is_selected).tolist()])


def _format_intervals(intervals: IntervalSet) -> str:
    """Format as `12 samples (5, 100-110)`, counting from 1."""
    ranges = intervals.ranges[:MAX_LISTED_RANGE_COUNT].tolist()
    text = format_list([f"{start + 1}-{stop}" if start + 1 < stop else stop for start, stop in ranges])
    if (omitted_count := len(intervals.starts) - MAX_LISTED_RANGE_COUNT) > 0:
        text += f" and {omitted_count:,} more ranges"
    return f"{format_count(intervals.sample_count, 'sample')} ({text})"
