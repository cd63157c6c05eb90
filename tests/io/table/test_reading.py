"""Every dialect of a table gives the values of the plain one, or an error with the line and column."""

import numpy as np
import pytest
from helpers.tables import DEFAULT_NAMES, NAMES, PLAIN_TABLE, ROWS, VALUES, format_table, prepend_column

from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError
from icasep.io.reading import read_recording
from icasep.io.writing import rewrite_recording


def format_rows(format_value):
    """Return the header, and the rows of `VALUES` in another number format."""
    return [NAMES, *[[format_value(value) for value in row] for row in VALUES]]


def swap_marks(cell):
    return cell.translate(str.maketrans(".,", ",."))


def replace_row(index, cells):
    return format_table([NAMES, *ROWS[:index], cells, *ROWS[index + 1 :]])


DIALECTS = {
    "plain": PLAIN_TABLE,
    "no final newline": PLAIN_TABLE[:-1],
    "CR": format_table([NAMES, *ROWS], line_end="\r"),
    "CR CR LF": format_table([NAMES, *ROWS], line_end="\r\r\n"),
    "vertical bars": format_table([NAMES, *ROWS], "|"),
    "spaces after commas": format_table([NAMES, *ROWS], ", "),
    "tabs after commas": format_table([NAMES, *ROWS], ",\t"),
    "trailing separators": format_table([NAMES, *ROWS], ";", ";\n"),
    "UTF-16": format_table([NAMES, *ROWS], "\t", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + PLAIN_TABLE).encode("utf-16-be"),
    "UTF-8 with a BOM": PLAIN_TABLE.encode("utf-8-sig"),
    "cp1252, decimal commas": format_table(
        format_rows(lambda value: swap_marks(f"{value:.4f}")), ";", "\r\n"
    ).encode("cp1252"),
    "quoted decimal commas": format_table(format_rows(lambda value: swap_marks(f'"{value:.4f}"'))),
    "spaces and decimal commas": format_table(format_rows(lambda value: swap_marks(f"{value:.4f}")), " "),
    "thousands commas": format_table(format_rows(lambda value: f'"{value:,.4f}"')),
    "thousands points": format_table(format_rows(lambda value: swap_marks(f"{value:,.4f}")), ";"),
    "thousands spaces": format_table(
        format_rows(lambda value: swap_marks(f"{value:,.4f}").replace(".", " ")), ";"
    ),
    "thousands apostrophes": format_table(format_rows(lambda value: f"{value:,.4f}".replace(",", "'")), "\t"),
    "typographic minus": PLAIN_TABLE.replace("-", "−"),
    "Fortran exponents": format_table(format_rows(lambda value: f"{value:+.9E}".replace("E", "D"))),
    "aligned": format_table([[cell.rjust(14) for cell in row] for row in [NAMES, *ROWS]], ""),
    "header in a comment": "# made today\n# " + PLAIN_TABLE,
    "title lines": "Run 4, bench\nOperator,Ann,\nGain,20,\n\n" + PLAIN_TABLE,
    "long preamble": "".join(f"Setting {i},{i}\n" for i in range(60)) + PLAIN_TABLE,
    "separator line": "sep=;\n" + format_table([NAMES, *ROWS], ";"),
    "group names": "Front,,Top\n" + PLAIN_TABLE,
    "units": format_table([NAMES, ["uV", "mV", "V"], *ROWS]),
    "dashes for units": format_table([NAMES, ["-"] * 3, *ROWS]),
    "empty rows": format_table([NAMES, [], *ROWS[:9], [], ["  "], *ROWS[9:], [""] * 3, [""] * 3, []]),
    "non-data lines among the rows": format_table(
        [NAMES, *ROWS[:90], ["# paused"], NAMES, *ROWS[90:], ["End", "", ""]]
    ),
    "an early remark": format_table([NAMES, *ROWS[:2], ["paused"], *ROWS[2:]]),
    "code fence": f"```csv\n{PLAIN_TABLE}```\n",
    "row names as R writes them": format_table(
        [NAMES, *[[f'"{i + 1}"', *row] for i, row in enumerate(ROWS)]]
    ),
    "index": prepend_column("", str),
    "wrapping counter": prepend_column("Packet", lambda i: str(i % 64)),
    "quoted text column": prepend_column("note", lambda i: '"a, ""b""\nc"' if i % 7 else "rest"),
    "a quote within a label": prepend_column("note", lambda i: "rest" if i % 7 else '5" disk'),
    "sparse text column": prepend_column("note", lambda i: "blink" if i == 151 else ""),
    "markers": prepend_column("Marker0", lambda i: str(i // 20 % 3)),
    "totals below identifiers": prepend_column("gene", lambda i: f"g{i}") + "Total,1.5,2.5,3.5\n",
    "a word in the axis": prepend_column("t", lambda i: f"{i / 250:.3f}" if i else "about 0.000"),
    "wavenumbers": prepend_column("cm-1", lambda i: f"{1800 - 0.7 * i:.1f}"),
    "an uneven axis": prepend_column("m/z", lambda i: f"{(10 + i / 9) ** 2:.3f}"),
    "a logarithmic axis": prepend_column("f", lambda i: f"{10 ** (i / 30):.3f}"),
    "a grade with unit steps": prepend_column("fit", lambda i: str(round(2 + 2 * np.sin(i / 20)))),
    "numeric identifiers": prepend_column("gene", lambda i: str(i * 7919 % 10007)),
    "a counter with another name": prepend_column("Unknown", lambda i: str(i % 50 if i % 50 < 40 else 244)),
    "a short counter": prepend_column("Sub", lambda i: str(i % 5)),
    "an axis for each signal": format_table(
        [
            [*("nm", name) for name in NAMES],
            *[[*(str(600 - i), cell) for cell in row] for i, row in enumerate(ROWS)],
        ]
    ),
    "quality codes": prepend_column("QFp1", lambda i: str(i // 30 * 3 % 5)),
    "a button": prepend_column("I1", lambda i: str(int(20 < i < 50 or 150 < i < 160))),
    "a small table above": format_table([["gain", "offset", "range"], *ROWS[:9], [], NAMES, *ROWS]),
    "a terminated table above": format_table([["a", "b", "c"], *ROWS[:9], ["", "", "-"], NAMES, *ROWS]),
    "a narrower table above": format_table(
        [["gain", "offset"], *[row[:2] for row in ROWS[:9]], NAMES, *ROWS]
    ),
    "settings below the names": prepend_column("t", lambda i: f"{i / 250:.3f}").replace(
        "\n", "\nGain=,1,2,4\n", 1
    ),
    "five header rows": format_table([NAMES, ["2 V", "5 V", "9 V"], ["uV"] * 3, ["*"] * 3, ["*"] * 3, *ROWS]),
    "remarks below sparse units": format_table(
        [
            ["id", *NAMES],
            ["TS", "uV", "", ""],
            ["", "Avg", "Avg", "Smp"],
            *[[f"r{i}", *row] for i, row in enumerate(ROWS)],
        ]
    ),
    "delimiters around the labels": format_table([["~A", *NAMES, "|"], *ROWS], "  "),
    "an end-of-table line": PLAIN_TABLE + "!table_end\n",
    "a comment after a row": format_table([NAMES, *ROWS[:9], [*ROWS[9], "#* rest"], *ROWS[10:]]),
    "totals": prepend_column("day", lambda i: str(np.datetime64("2024-01-01") + np.timedelta64(i, "D")))
    + "Total,1.5,2.5,3.5\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("case", DIALECTS)
def test_read_table_accepts_dialect(load_table, case):
    recording = load_table(DIALECTS[case])
    assert recording.channel_names == NAMES
    np.testing.assert_array_equal(read_all(recording.signal).T, VALUES)


@pytest.mark.slow
@pytest.mark.parametrize("case", DIALECTS)
def test_rewrite_table_preserves_dialect(load_table, case, tmp_path):
    recording, new_values = load_table(DIALECTS[case], channels=f"{NAMES[2]},{NAMES[0]}"), VALUES.copy()
    new_values[::3, 0], new_values[::2, 2] = VALUES[::3, 0] / 7, VALUES[::2, 2] / 7
    rewrite_recording(recording, InMemorySignal(new_values.T[[2, 0]]), tmp_path / "copy.csv")
    copy = read_recording([tmp_path / "copy.csv"])
    np.testing.assert_array_equal(read_all(copy.signal).T, new_values)
    assert copy.skipped == load_table(DIALECTS[case]).skipped


@pytest.mark.parametrize(
    ("preamble", "expected_names"),
    [
        ("", DEFAULT_NAMES),
        ("My title,,\n,,\n", DEFAULT_NAMES),
        ("sep=,\n", DEFAULT_NAMES),
        ("Ground noise\n####\n", DEFAULT_NAMES),
        ("Run 4, bench\n", DEFAULT_NAMES),
        ("0,1,2\n", ["0", "1", "2"]),
        ("10,20,30\n", ["10", "20", "30"]),
        ("a,a,\n", ["a", "a_2", "channel_3"]),
    ],
)
def test_read_table_detects_header(load_table, preamble, expected_names):
    recording = load_table(preamble + format_table(ROWS))
    assert (recording.channel_names, recording.signal.sample_count) == (expected_names, len(VALUES))


def test_read_table_warns_of_lost_rows(load_table):
    recording = load_table(prepend_column("t", lambda i: f"{(i + 3 * (i > 50)) / 250:.3f}"))
    assert (recording.sample_rate, [warning.code for warning in recording.warnings]) == (250, ["uneven_time"])


def test_read_table_detects_numeric_header(load_table):
    names = ["450.5", "700.5", "550.5"]
    numbered_rows = [[str(i), *row] for i, row in enumerate(ROWS)]
    assert load_table(format_table([["", *names], *numbered_rows])).channel_names == names
    names = [f"{1e7 / (600 + i):.1f}" for i in range(300)]
    spectra = np.random.default_rng(0).random((40, 300)).round(4).astype(str)
    assert load_table(format_table([names, *spectra])).channel_names == names
    assert load_table(format_table(np.sort(spectra))).signal.sample_count == 40


def test_read_table_keeps_monotonic_first_data_row(load_table):
    waves = np.sin(np.arange(200)[:, None] / 9 * np.arange(1, 13) + np.arange(12) / 10)
    assert load_table(format_table(waves.round(5).astype(str))).signal.sample_count == 200


@pytest.mark.slow
def test_read_table_accepts_long_lines(load_table):
    values = np.random.default_rng(0).random((4, 7000))
    np.testing.assert_array_equal(read_all(load_table(format_table(values.astype(str))).signal).T, values)


@pytest.mark.parametrize("mark", ".,")
def test_read_table_detects_decimal_mark_after_integers(load_table, mark):
    rows = [[str(i % 17), str(i % 13 + 5)] for i in range(2500)] + [[f"1{mark}25", f"2{mark}500"]]
    assert read_all(load_table(format_table([["a", "b"], *rows], ";")).signal)[:, -1].tolist() == [1.25, 2.5]


INVALID_TABLES = {
    "word in the first row": (replace_row(0, ["1.5", "oops", "2.5"]), "line 2, column 2"),
    "word in the first cell": (replace_row(0, ["about 3", "1.5", "2.5"]), "line 2, column 1"),
    "word later": (replace_row(150, ["1.5", "2.5", "1_0"]), "line 152, column 3"),
    "other decimal mark": (replace_row(150, ["1.5", '"2,5"', "1.5"]), "line 152, column 2"),
    "short first row": (replace_row(0, ["1.5", "2.5"]), "line 2, the count of cells is 2"),
    "joined cells in the third row": (replace_row(2, ["1.5-2.5-3.5"]), "line 4, the count of cells is 1"),
    "digits after a quote": (replace_row(150, ["1.5", '"2.5"97', "1.5"]), "line 152, a quote"),
    "a row of errors": (replace_row(9, ["ERR"] * 3), "line 11, column 1"),
    "words in an early row": (replace_row(20, ["OVER", "UNDER", "ERR"]), "line 22, column 1"),
    "words after a blank line": (
        format_table([NAMES, *ROWS[:20], [], ["1.5", "OVER", "UNDER"], *ROWS[20:]]),
        "line 23, column 2",
    ),
    "another table below": (replace_row(60, ["a", "b", "c"]), "line 62, column 1"),
    "short row": (replace_row(150, ["1.5", "2.5"]), "line 152, the count of cells is 2"),
    "long row": (replace_row(150, ["1", "5", "2", "5"]), "line 152, the count of cells is 4"),
    "truncated": (PLAIN_TABLE + "1.5,2", "line 202.*truncated"),
    "unclosed quote": (
        format_table([[*row, '"x' if i == 100 else "x"] for i, row in enumerate(ROWS)]),
        "line 101, a quote",
    ),
    "unquoted decimal commas": (
        format_table(format_rows(lambda value: swap_marks(f"{value:.4f}"))),
        "both separators and decimal",
    ),
    "thousands or decimals": ("a;b\n987;12\n1,234;13\n15;14\n", "line 3, in column 1"),
    "header only": (format_table([NAMES]), "no rows of numbers"),
    "empty": ("", "empty"),
    "binary": (bytes(range(256)) * 9 + bytes(999), "not audio"),
    "workbook": (b"PK\3\4" + bytes(99), "spreadsheet"),
    "phone recording": (b"\xff\xf1" + bytes(99), "AAC.*ffmpeg"),
    "too wide": (format_table([["1"] * 100_001] * 3), "--transpose"),
    "long line": (PLAIN_TABLE + "1" * (2 << 20), "line is longer"),
    "long cell": (replace_row(150, ["1", "2", "x" * 200_000]), "cell is longer"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", INVALID_TABLES)
def test_read_table_rejects_invalid_input(load_table, case):
    content, expected_message = INVALID_TABLES[case]
    with pytest.raises(InputError, match=expected_message):
        load_table(content)


def test_read_table_ignores_invalid_cell_in_unselected_column(load_table):
    recording = load_table(replace_row(150, ["1.5", "2.5", "oops"]), channels="1,2")
    assert recording.signal.sample_count == len(VALUES)


def test_read_table_strips_control_characters_from_names(load_table):
    recording = load_table(format_table([["\x1b[31ma", "b\u202e", '"c\nd"'], *ROWS]))
    assert all(name.isprintable() for name in recording.channel_names)


@pytest.mark.parametrize("separator", ["\t", ",", " "])
@pytest.mark.parametrize("key", ["# Labels:= ", "# Labels:=\t", "% columns: ", "#Channel names = "])
def test_header_omits_key_of_label_comment(load_table, key, separator):
    header = f"# Sampling Rate (Hz):= 100.00\n# Resolution:= 12\n{key}acc_x{separator}acc_y\n"
    recording = load_table(header + "".join(separator.join(row[:2]) + "\n" for row in ROWS))
    assert (recording.channel_names, recording.sample_rate) == (["acc_x", "acc_y"], 100)
