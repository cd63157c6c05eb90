"""Converts textual dates and times of day to the steps between them, in seconds.

Timestamps that differ only in their digits share a template, such as `0000-00-00 00:00:00`. Each field of a
template is a weighted sum of the digits, so one matrix product parses all its timestamps.
"""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.io.table.patterns import TIME_OF_DAY_PATTERN
from icasep.io.table.sample_rate import compute_steps

MINUTE_SECONDS = 60
HOUR_SECONDS = 3600
DAY_SECONDS = 86_400
BLOCK_CHARACTERS = 1 << 19
MAX_TIMESTAMP_CHARACTERS = 48
MAX_TEMPLATES_PER_BLOCK = 256
# A block is evenly spaced if the range of its steps is below this fraction of their mean.
MAX_EVEN_STEP_RANGE = 0.75

MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# What may follow the time of day in a template: AM or PM, a zone name and a UTC offset.
SUFFIX_PATTERN = re.compile(
    r" ?(?:(?P<meridiem>[ap])\.?m\b\.?)? ?(?P<zone>z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<hours>00):?(?P<minutes>00)?)?"
)
# The indices of the year, month and day among a date's three numbers, for Y-M-D, D-M-Y and M-D-Y.
DATE_ORDERS = ([0, 1, 2], [2, 1, 0], [2, 0, 1])
# A parsed timestamp has five fields: the date's three numbers, and then these two, both in seconds.
HOURS_FIELD = 3
REMAINDER_FIELD = 4
FIELD_COUNT = 5

# Daylight saving time starts or ends early on a Sunday in spring or autumn.
DST_MONTHS = (3, 4, 9, 10, 11)
DST_LATEST_TIME_SECONDS = 4 * HOUR_SECONDS
DST_TOLERANCE_SECONDS = 60
FIRST_SUNDAY_UNIX_DAYS = 3
MEDIAN_STEP_ROWS = 99


class _TemplateParser(NamedTuple):
    """The fields of a timestamp are `weights @ digits + offsets`."""

    weights: Array
    """Shape (FIELD_COUNT, character_count)."""
    offsets: Array
    """Shape (FIELD_COUNT,)."""
    is_12_hour: bool
    has_time_zone: bool


def iterate_timestamp_steps(file: IO[str]) -> Iterator[Array]:
    """Yield blocks of the steps between timestamps, given one per line. Dates without a time give NaN."""
    file.seek(0)
    previous_line, even_step = "", 0.0
    while text := file.read(BLOCK_CHARACTERS) + file.readline():
        last_line, row_count = text[text.rfind("\n", 0, -1) + 1 :], text.count("\n")
        # Parsing every timestamp would take longer than the rest of the table. After an evenly spaced block,
        # only the last one is parsed, since a lost row would change the block's duration.
        duration = _parse_steps(previous_line + last_line).sum() if even_step else 0.0
        if even_step and abs(duration - row_count * even_step) < abs(even_step) / 2:
            yield np.full(row_count, duration / row_count)
        else:
            steps = _parse_steps(previous_line + text)
            yield steps
            is_even = len(steps) and np.ptp(steps) < MAX_EVEN_STEP_RANGE * abs(steps.mean())
            even_step = steps.mean() if is_even else 0
        previous_line = last_line


def compute_calendar_steps(unix_days: Array, times_of_day: Array, *, is_local_time: bool) -> Array:
    """Compute the steps in seconds between calendar times.

    Parameters
    ----------
    unix_days : ndarray of shape (row_count,)
        Days since 1970, or NaN.
    times_of_day : ndarray of shape (row_count,)
        Seconds since midnight.
    is_local_time : bool
        Whether to remove the one-hour jumps of daylight saving time.
    """
    steps = compute_steps(
        (unix_days - np.fmin.reduce(unix_days, initial=np.inf)) * DAY_SECONDS + times_of_day
    )
    if is_local_time and len(finite_steps := steps[np.isfinite(steps)]):
        median_step = np.median(finite_steps[:MEDIAN_STEP_ROWS])
        tolerance = min(abs(median_step) / 2, DST_TOLERANCE_SECONDS)
        hour_jumps = np.flatnonzero(np.abs(np.abs(steps - median_step) - HOUR_SECONDS) < tolerance)
        is_early = times_of_day[hour_jumps] <= DST_LATEST_TIME_SECONDS
        is_sunday = unix_days[hour_jumps] % 7 == FIRST_SUNDAY_UNIX_DAYS
        for row in hour_jumps[is_early & is_sunday].tolist():
            if np.datetime64(int(unix_days[row]), "D").item().month in DST_MONTHS:
                steps[row] -= np.copysign(HOUR_SECONDS, steps[row] - median_step)
    return steps


def _parse_steps(text: str) -> Array:
    """Return the steps between the timestamps on the lines of `text`."""
    cells = text.encode("ascii", "replace").lower().split(b"\n")[:-1]
    date_numbers, times_of_day, has_time_zone = _parse_timestamps(cells)
    is_valid = np.isfinite(times_of_day)
    if (valid_days := _convert_to_unix_days(date_numbers[:, is_valid])) is None:
        times_of_day[is_valid] = np.unwrap(times_of_day[is_valid], period=DAY_SECONDS)
        return compute_steps(times_of_day)
    unix_days = np.full(len(cells), np.nan)
    unix_days[is_valid] = valid_days
    return compute_calendar_steps(unix_days, times_of_day, is_local_time=not has_time_zone)


def _parse_timestamps(cells: list[bytes]) -> tuple[Array, Array, bool]:
    """Parse lower-case timestamps, one template at a time.

    Returns
    -------
    date_numbers : ndarray of shape (3, cell_count)
        In the order in which they are written, with a named month in the middle. Zero without a date.
    times_of_day : ndarray of shape (cell_count,)
        Seconds since midnight, less any UTC offset. NaN without a time.
    has_time_zone : bool
    """
    strings = np.array(cells, f"S{min(max(1, *map(len, cells)), MAX_TIMESTAMP_CHARACTERS)}")
    codes = strings.view(np.uint8).reshape(len(cells), -1)
    digits = codes - ord("0")
    digits *= digits < 10
    templates = (codes - digits).view(strings.dtype)[:, 0]
    date_numbers, times_of_day = np.zeros((3, len(cells))), np.full(len(cells), np.nan)
    has_time_zone = False
    remaining_rows = np.arange(len(cells))
    for _ in range(MAX_TEMPLATES_PER_BLOCK):
        is_match = templates == templates[0]
        # A slice avoids a copy in the usual case of a single template.
        rows = (
            slice(None) if is_match.all() and len(remaining_rows) == len(cells) else remaining_rows[is_match]
        )
        if parser := _compile_template(templates[0].decode()):
            fields = parser.weights @ digits[rows, : parser.weights.shape[1]].T + parser.offsets[:, None]
            hours = fields[HOURS_FIELD] % (12 * HOUR_SECONDS) if parser.is_12_hour else fields[HOURS_FIELD]
            date_numbers[:, rows], times_of_day[rows] = fields[:HOURS_FIELD], hours + fields[REMAINDER_FIELD]
            has_time_zone |= parser.has_time_zone
        if is_match.all():
            break
        remaining_rows, templates = remaining_rows[~is_match], templates[~is_match]
    return date_numbers, times_of_day, has_time_zone


def _compile_template(template: str) -> _TemplateParser | None:
    """Compute the weight of each character in each field, or return None if there is no time of day."""
    if not (time := TIME_OF_DAY_PATTERN.search(template)):
        return None
    weights, offsets = np.zeros((FIELD_COUNT, len(template))), np.zeros(FIELD_COUNT)

    def add_number(field: int, span: tuple[int, int], scale: float = 1) -> None:
        """Set the place values of the decimal number at `span`, which is empty for an unmatched group."""
        integer_digit_count = len(re.split("[.,]", template[slice(*span)])[0])
        exponents = integer_digit_count - 1 - np.arange(span[1] - span[0])
        exponents[exponents < 0] += 1  # The decimal mark takes up one character.
        weights[field, slice(*span)] = scale * 10.0**exponents

    # Two numbers without a fraction are hours and minutes.
    is_hours_minutes = time[1] is None and len(time[3]) == 2
    groups = (2, 3) if is_hours_minutes else (1, 2, 3)
    destinations = (HOURS_FIELD, HOUR_SECONDS), (REMAINDER_FIELD, MINUTE_SECONDS), (REMAINDER_FIELD, 1)
    for group, (field, scale) in zip(groups, destinations, strict=False):
        add_number(field, time.span(group), scale)

    suffix = SUFFIX_PATTERN.match(template, time.end())
    assert suffix
    if suffix["meridiem"] == "p":
        offsets[REMAINDER_FIELD] = 12 * HOUR_SECONDS
    correction_sign = 1 if suffix["sign"] == "-" else -1
    add_number(REMAINDER_FIELD, suffix.span("hours"), correction_sign * HOUR_SECONDS)
    add_number(REMAINDER_FIELD, suffix.span("minutes"), correction_sign * MINUTE_SECONDS)

    date_spans = [
        number.span()
        for number in re.finditer("0+", template)
        if not time.start() <= number.start() < suffix.end()
    ]
    offsets[1] = named_month = next(
        (month for month, name in enumerate(MONTH_NAMES, 1) if name in template), 0
    )
    date_fields = (0, 2) if named_month else (0, 1, 2)
    if len(date_spans) == len(date_fields):
        for field, span in zip(date_fields, date_spans, strict=True):
            add_number(field, span)
    return _TemplateParser(weights, offsets, bool(suffix["meridiem"]), bool(suffix["zone"] or suffix["sign"]))


def _convert_to_unix_days(date_numbers: Array) -> Array | None:
    """Convert shape (3, row_count) to days since 1970, or return None if the numbers are not valid dates.

    Of the valid orders of year, month and day, the one with the least total change from row to row is used.
    """
    run_starts = np.flatnonzero(np.diff(date_numbers, prepend=-1).any(0))
    if not len(run_starts):
        return None
    candidates = []
    for order in DATE_ORDERS:
        year, month, day = date_numbers[:, run_starts][order].astype(np.int64)
        if ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (year < 10_000)).all():
            unix_months = (np.where(year < 100, year + 2000, year) - 1970) * 12 + month - 1
            candidates.append(unix_months.astype("M8[M]").astype("M8[D]").astype(np.int64) + day - 1)
    # A tie goes to the last order, since a two-digit year is seldom written first.
    unix_days = min(reversed(candidates), key=lambda days: np.abs(np.diff(days)).sum(), default=None)
    return (
        None if unix_days is None else np.repeat(unix_days, np.diff(run_starts, append=date_numbers.shape[1]))
    )
