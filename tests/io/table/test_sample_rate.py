"""The estimated sample rate is correct, and there is a warning only if rows are lost."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from helpers.tables import prepend_column

from icasep.io.reading import read_recording
from icasep.io.table import sample_rate, timestamps
from icasep.io.table.parsing import ChunkParser
from icasep.io.table.sample_rate import estimate_rate_from_steps

ROW_INDICES = np.arange(3000)


@pytest.fixture
def estimate_rate(tmp_path, monkeypatch):
    """Read a table with these time cells in small blocks, and return its rate and its warnings' text."""
    monkeypatch.setattr(sample_rate, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(timestamps, "BLOCK_CHARACTERS", 10_000)

    def estimate_rate(cells, label="time"):
        rows = "".join(f"{cell};{i * 7 % 11}.5;{i * 5 % 13}.5\n" for i, cell in enumerate(cells))
        header = f"{label};a;b\n" if label else ""
        (path := tmp_path / "table.csv").write_text(header + rows)
        recording = read_recording([path])
        assert recording.signal.channel_count == 2
        return recording.sample_rate, " ".join(warning.message for warning in recording.warnings)

    return estimate_rate


def format_seconds(times, decimals=3):
    return [f"{time:.{decimals}f}" for time in times]


def format_datetimes(time_format, start, step, rows):
    return [(start + timedelta(seconds=step * row)).strftime(time_format) for row in rows.tolist()]


@pytest.mark.parametrize(("label", "origin"), [("timestamp", 1.7e9), ("", 1.7e9), ("t", 0), ("", 0)])
def test_rate_estimate_accepts_descending_times(estimate_rate, label, origin):
    assert estimate_rate(format_seconds(origin + ROW_INDICES[::-1] / 250), label) == (250, "")


@pytest.mark.parametrize("rate", [250, 256, 1000])
def test_rate_estimate_tolerates_randomly_lost_rows(estimate_rate, rate):
    is_received = np.random.default_rng(0).random(len(ROW_INDICES)) > 0.05
    estimated_rate, warning_text = estimate_rate(format_seconds(ROW_INDICES[is_received] / rate))
    assert estimated_rate == pytest.approx(rate, 2e-3)
    assert "times in all" in warning_text


@pytest.mark.parametrize("row", [1, 999, 1000, 1001, 2998])
def test_jump_detection_locates_single_lost_row(estimate_rate, row):
    remaining_rows = np.delete(ROW_INDICES, row)
    for cells in (
        format_seconds(remaining_rows / 250),
        format_datetimes("%F %T.%f", datetime(2024, 1, 1, 23, 59, 55), 0.004, remaining_rows),
    ):
        rate, warning_text = estimate_rate(cells)
        assert rate == 250
        assert f"0.008 s after row {row} of 2999" in warning_text


@pytest.mark.parametrize("rate", [256, 400, 600, 800, 990])
def test_jump_detection_ignores_rounding(estimate_rate, rate):
    assert estimate_rate(format_seconds(ROW_INDICES / rate)) == (pytest.approx(rate, 2e-3), "")


@pytest.mark.parametrize("jitter", [0.1, 0.3, 0.5, 1])
def test_jump_detection_ignores_jitter(estimate_rate, jitter):
    times = ROW_INDICES + np.random.default_rng(0).uniform(-jitter, jitter, len(ROW_INDICES)) / 2
    assert estimate_rate(format_seconds(times / 250, 6)) == (pytest.approx(250, 2e-3), "")


def test_jump_detection_ignores_late_timestamp(estimate_rate):
    assert estimate_rate(format_seconds((ROW_INDICES + 0.9 * (ROW_INDICES == 2000)) / 250, 6)) == (250, "")


def test_rate_estimate_accepts_packet_timestamps(estimate_rate):
    times = ROW_INDICES // 10 / 25
    assert estimate_rate(format_seconds(times)) == (pytest.approx(250, 0.01), "")
    _, warning_text = estimate_rate(format_seconds(times + 9 * (ROW_INDICES >= 2000)))
    assert "after row 2000" in warning_text


def test_jump_detection_works_without_unit(estimate_rate):
    rate, warning_text = estimate_rate(4 * np.delete(ROW_INDICES, 70))
    assert (rate, warning_text[:28]) == (None, "Time jumps by 8 after row 70")


@pytest.mark.parametrize(
    "time_format",
    [
        "%F %T",
        "%FT%TZ",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%m/%y %T",
        "%d-%b-%Y %T",
        "%a %b %d %T %Y",
    ],
)
def test_rate_estimate_parses_datetime_formats(estimate_rate, time_format):
    cells = format_datetimes(time_format, datetime(2024, 1, 1), 3600, ROW_INDICES)
    assert estimate_rate(cells) == (pytest.approx(1 / 3600, 1e-5), "")
    _, warning_text = estimate_rate(cells[:2000] + cells[2024:])
    assert "90000 s after row 2000" in warning_text


@pytest.mark.parametrize("has_utc_offset", [False, True])
@pytest.mark.parametrize(
    ("start", "offset_before", "offset_after"), [("2024-03-29", 1, 2), ("2024-10-25", 2, 1)]
)
def test_jump_detection_ignores_daylight_saving_time(
    estimate_rate, has_utc_offset, start, offset_before, offset_after
):
    offsets = np.where(ROW_INDICES[:200] < 49, offset_before, offset_after)
    cells = format_datetimes("%F %T", datetime.fromisoformat(start), 3600, ROW_INDICES[:200] + offsets)
    if has_utc_offset:
        cells = [f"{cell}+0{offset}:00" for cell, offset in zip(cells, offsets, strict=True)]
    assert estimate_rate(cells) == (pytest.approx(1 / 3600, 1e-5), "")
    assert "after row 100" in estimate_rate(cells[:100] + cells[101:])[1]


def test_rate_estimate_rejects_serial_dates(estimate_rate):
    assert estimate_rate(format_seconds(45365.4 + ROW_INDICES / 1440, 8)) == (None, "")
    assert estimate_rate(format_seconds(45365.4 + ROW_INDICES / 250)) == (250, "")


@pytest.mark.parametrize("parse_vectorized", [ChunkParser.parse_vectorized, lambda *_: None])
@pytest.mark.parametrize(("time_format", "label"), [("%F;%T", "date;time"), ("%H:%M;%d.%m.%Y", "Zeit;Datum")])
def test_rate_estimate_combines_date_and_time_columns(
    estimate_rate, monkeypatch, time_format, label, parse_vectorized
):
    monkeypatch.setattr(ChunkParser, "parse_vectorized", parse_vectorized)
    cells = format_datetimes(time_format, datetime(2024, 1, 1), 3600, ROW_INDICES)
    assert estimate_rate(cells, label) == (pytest.approx(1 / 3600, rel=1e-5), "")
    assert "jumps by 90000 s after row 1500" in estimate_rate(cells[:1500] + cells[1524:], label)[1]


def test_rate_estimate_ignores_step_within_packets():
    rows = np.arange(5000)
    steps = np.diff(rows // 10 * 0.1 + rows % 10 * 2e-5)

    assert estimate_rate_from_steps([steps]) == (pytest.approx(100, rel=0.01), [])


def test_rate_estimate_distinguishes_dropouts_from_packets():
    rate, warnings = estimate_rate_from_steps([np.diff(np.flatnonzero(np.arange(7000) % 70 < 50) / 250)])

    assert (rate, [warning.code for warning in warnings]) == (250, ["uneven_time"])


@pytest.mark.parametrize(
    ("first_time", "step", "packet_rows", "expected_rate"),
    [
        (2.2e9, 3906.25, 8, None),
        (2.2e9, 3000, 8, None),
        (2.2e9, 3906.25, 1, None),
        (5e6, 3906.25, 8, None),
        (1.5e12, 500, 16, None),
        (1.7e9, 3600, 1, 1 / 3600),
        (1.7e9, 1 / 20, 20, 20),
        (1.7e12, 4, 8, 250),
    ],
)
def test_sample_rate_does_not_take_time_since_boot_for_seconds(
    load_table, first_time, step, packet_rows, expected_rate
):
    times = first_time + np.arange(200) // packet_rows * packet_rows * step
    recording = load_table(prepend_column("timestamp", lambda i: f"{times[i]:.0f}"))
    assert recording.sample_rate == (expected_rate and pytest.approx(expected_rate, rel=0.01))
