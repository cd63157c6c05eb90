"""Property tests: no table gives a traceback or a silent misread, and the two parsers agree."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError
from icasep.io.reading import read_recording
from icasep.io.table.parsing import ChunkParser
from icasep.io.table.structure import detect_structure
from icasep.io.writing import rewrite_recording, write_sources

fuzz_settings = settings(max_examples=150, deadline=None, derandomize=True, database=None)
TOKENS = [
    *'0123456789.,;|\t \n\r"#%-+e:_x\0µ',
    "nan",
    "NA",
    "\r\n",
    "1.5",
    "1,234",
    "12:00:01",
    "1e999",
    "time",
    "٣",
]
random_text = st.lists(st.sampled_from(TOKENS), max_size=60).map("".join)


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing") / "table.csv"


@st.composite
def draw_table(draw):
    """Draw values of shape (row_count, column_count), and their text in a random dialect."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    values = np.round(rng.laplace(size=(draw(st.integers(8, 40)), draw(st.integers(2, 5)))) * 2000, 2)
    separator, decimal_mark = draw(st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|.", ",,"]))
    number_format = draw(st.sampled_from(["{:.2f}", "{:+.9e}", "{:,.2f}", "{:12.2f}"]))
    needs_quotes = separator == "," and "," in number_format + decimal_mark
    quote = '"' if draw(st.booleans()) or needs_quotes else ""
    mark_translation = str.maketrans(".,", ",." if decimal_mark == "," else ".,")
    rows = [
        [quote + number_format.format(value).translate(mark_translation) + quote for value in row]
        for row in values
    ]
    header = [f"ch{i}" for i in range(values.shape[1])]
    if draw(st.booleans()):
        header = ["time", *header]
        rows = [[f"{quote}{i}{decimal_mark}5{quote}", *row] for i, row in enumerate(rows)]
    lines = [*draw(st.sampled_from([[], [["# note"]], [["Title"], []]])), header, *rows]
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return values, "".join(separator.join(line) + line_end for line in lines)


def read_and_rewrite(table_path):
    """Return the error message, or everything that is read from the table and written from it."""
    try:
        recording = read_recording([table_path])
    except InputError as error:
        return str(error)
    write_sources(recording.signal, recording, table_path.parent, "csv")
    rewrite_recording(
        recording, InMemorySignal(read_all(recording.signal) / 2), table_path.with_name("copy.csv")
    )
    value_bytes = np.nan_to_num(read_all(recording.signal), nan=np.inf).tobytes()
    output_files = [table_path.with_name(name).read_bytes() for name in ("sources.csv", "copy.csv")]
    return (
        recording.channel_names,
        value_bytes,
        recording.sample_rate,
        recording.skipped,
        recording.warnings,
        output_files,
    )


def is_parser_independent(table_path):
    expected = read_and_rewrite(table_path)
    with patch.object(ChunkParser, "parse_vectorized", return_value=None):
        return read_and_rewrite(table_path) == expected


@pytest.mark.slow
@fuzz_settings
@given(draw_table(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_random_dialect_round_trips(table_path, table, encoding):
    values, content = table
    table_path.write_bytes(content.encode(encoding))
    recording = read_recording([table_path])
    np.testing.assert_array_equal(read_all(recording.signal).T, values)
    rewrite_recording(recording, InMemorySignal(values.T / 3), copy := table_path.with_name("copy.csv"))
    np.testing.assert_array_equal(read_all(read_recording([copy]).signal).T, values / 3)


@pytest.mark.slow
@fuzz_settings
@given(draw_table(), st.floats(0, 1), st.lists(st.sampled_from(TOKENS), max_size=3), st.integers(0, 3))
def test_corruption_affects_only_its_rows(table_path, table, relative_offset, inserted_tokens, deleted_count):
    values, content = table
    offset = int(relative_offset * len(content))
    table_path.write_bytes(
        (content[:offset] + "".join(inserted_tokens) + content[offset + deleted_count :]).encode()
    )
    assert is_parser_independent(table_path)
    if not isinstance(result := read_and_rewrite(table_path), str):
        _, value_bytes, _, skipped, _, _ = result
        parsed_values = set(np.frombuffer(value_bytes).tolist())
        assert sum(not parsed_values.issuperset(row) for row in values.tolist()) <= 2 or skipped


@fuzz_settings
@given(random_text.map(str.encode) | st.binary(max_size=200))
def test_random_bytes_are_read_or_rejected(table_path, content):
    table_path.write_bytes(content)
    assert is_parser_independent(table_path)


EDGE_CASE_CELLS = [
    "-nan(ind)",
    "nan(1)",
    "+nan",
    "NaN",
    "-Infinity",
    "1.#INF",
    "1e999",
    "0x10",
    "1_0",
    "1d2",
    "+1",
    "1.",
    ".5",
    "1,5",
    " 2",
    "2 ",
    "\t2",
    '"2"',
    '""',
    "",
    " ",
    "-",
    "null",
    "true",
    "Total",
    "// x",
    "# x",
    "٣",
    "−1",
    "-0",
    "007",
    "+-1",
    "+ 1",
    '"1;2"',
    '"1""2"',
    '1"2"',
    "[1",
    "1e-999",
    "9007199254740993",
    "123456789012345678901234567890",
    "0.1000000000000000124900090270330111",
]
FIRST_CELL_FACTORIES = [
    lambda i: f"{i / 8}",
    lambda i: f"12:00:{i:02}",
    lambda i: "rest",
    lambda i: "",
    lambda i: str(i * 7 % 5),
]


@pytest.mark.slow
@pytest.mark.parametrize("make_first_cell", FIRST_CELL_FACTORIES)
def test_parsers_agree_on_edge_case_cells(table_path, make_first_cell):
    rng = np.random.default_rng(0)
    for cell in EDGE_CASE_CELLS:
        for column in (0, 1, 3) if make_first_cell is FIRST_CELL_FACTORIES[0] else (0,):
            rows = [
                [make_first_cell(i), f"{a:.2f}", f"{b:.2f}", ""]
                for i, (a, b) in enumerate(rng.normal(size=(30, 2)))
            ]
            rows[10][column] = cell
            table_path.write_text(
                "t;a;b;c\n" + "".join(";".join(row) + "\n" for row in rows), encoding="utf-8"
            )
            assert is_parser_independent(table_path), (cell, column)


@pytest.mark.parametrize(
    "row_format",
    [
        "{0!r},{1:.18e}\n",
        "{0:+.6e},{1:+.0f}\r\r\n",
        "  {0:12.4f}\t{1:12.4f} \r\n",
        '"{0:,.3f}";"{1:.3f}"\r',
        "12:00:01,{0},{1},rest,\n",
    ],
)
def test_parse_vectorized_accepts_regular_rows(row_format, rng):
    text = "".join(row_format.format(*pair) for pair in (1e4 * rng.normal(size=(200, 2))).tolist())
    parser = ChunkParser(detect_structure(text))

    np.testing.assert_array_equal(parser.parse_vectorized(text).values, parser.parse_rows(text).values)


def test_parsers_agree_on_form_feed(table_path, rng):
    rows = [f"rest {a:.2f} {b:.2f} x\n" for a, b in rng.normal(size=(30, 2))]
    rows[10] = "\f 1.5 2.5 x\n"
    table_path.write_text("".join(rows))

    assert is_parser_independent(table_path)
