"""Tables whose rows are channels."""

import numpy as np
import pytest
from helpers.tables import DEFAULT_NAMES, NAMES, ROWS, VALUES, format_table

from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError
from icasep.io.writing import rewrite_recording


def transpose_rows(rows):
    return [list(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("missing_cell", ["", "-", "NA", "nan", "#N/A", "inf", "-nan(ind)", "1.#QNAN"])
@pytest.mark.parametrize("header", [[NAMES], []])
def test_read_table_keeps_rows_with_missing_values(load_table, missing_cell, header):
    rows, expected = [list(row) for row in ROWS], VALUES.copy()
    for row, column in [(0, 0), (0, 2), (100, 0), (100, 1), (100, 2), (199, 1)]:
        rows[row][column], expected[row, column] = missing_cell, np.nan
    np.testing.assert_array_equal(read_all(load_table(format_table(header + rows)).signal).T, expected)


ROWS_WITH_TIME = [["t", *NAMES], *[[f"{i / 250:.3f}", *row] for i, row in enumerate(ROWS)]]
TRANSPOSED_TABLES = {
    "no header": (format_table(transpose_rows(ROWS), " "), DEFAULT_NAMES, None),
    "title and footer": (
        "fs=50\r\n" + format_table(transpose_rows([NAMES, *ROWS]), ";", "\r\n") + "# end\r\n",
        NAMES,
        50,
    ),
    "time row and totals": (
        format_table([*transpose_rows(ROWS_WITH_TIME), ["Total", *["1"] * 200]]),
        NAMES,
        250,
    ),
    "metadata column": (
        format_table(transpose_rows([ROWS_WITH_TIME[0], ["age", "31", "45", "27"], *ROWS_WITH_TIME[1:]])),
        NAMES,
        250,
    ),
}


@pytest.mark.parametrize("case", TRANSPOSED_TABLES)
def test_transposed_table_round_trips(load_table, case, tmp_path):
    content, expected_names, expected_rate = TRANSPOSED_TABLES[case]
    recording, new_values = load_table(content, transpose=True), VALUES.copy()
    assert (recording.channel_names, recording.sample_rate) == (expected_names, expected_rate)
    np.testing.assert_array_equal(read_all(recording.signal).T, VALUES)
    for value, cell in [(VALUES[5, 1], ROWS[5][1]), (0.25, "0.25")]:
        new_values[5, 1] = value
        rewrite_recording(recording, InMemorySignal(new_values.T), tmp_path / "copy.csv")
        assert (tmp_path / "copy.csv").read_bytes().decode() == content.replace(ROWS[5][1], cell)


def test_transposed_table_lists_skipped_rows(load_table):
    rows = transpose_rows([["a", "mean", "c"], *ROWS])
    (skipped,) = load_table(format_table(rows) + ",,\n", transpose=True).skipped
    assert skipped.name.startswith("1 line ('mean,")


def test_transposed_table_rejects_short_row(load_table):
    first_row, second_row, third_row = transpose_rows(ROWS)
    with pytest.raises(InputError, match="at line 2, the count of cells is 20,"):
        load_table(format_table([first_row, second_row[:20], third_row]), transpose=True)


@pytest.mark.parametrize("preamble", ["Gain,,,\n2,,NA,\n", "NA,,,\n", "7\n"])
def test_transpose_does_not_read_preamble_as_samples(load_table, tmp_path, preamble):
    recording = load_table(preamble + "2,8,4,6,2,8\n", transpose=True)
    assert read_all(recording.signal).tolist() == [[2, 8, 4, 6, 2, 8]]
    rewrite_recording(recording, InMemorySignal(read_all(recording.signal) / 2), tmp_path / "output.csv")
    assert (tmp_path / "output.csv").read_text() == preamble + "1.0,4.0,2.0,3.0,1.0,4.0\n"
