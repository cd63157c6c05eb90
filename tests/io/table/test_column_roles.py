"""Which columns are read as signals, and what becomes of the others."""

import numpy as np
import pytest
from helpers.tables import NAMES, ROWS, VALUES, format_table, prepend_column

from icasep.dsp.blocks import read_all
from icasep.errors import InputError
from icasep.io.table import column_roles
from icasep.io.writing import write_sources


@pytest.mark.parametrize(
    ("label", "make_cell", "expected_rate"),
    [
        ("t", lambda i: f"{i / 250:.3f}", 250),
        (None, lambda i: f"{i / 250:.3f}", 250),
        ("Time [ms]", lambda i: str(4 * i), 250),
        ("time_us", lambda i: str(i), 1e6),
        ("time", lambda i: str(4 * i), None),
        ("Timestamp", lambda i: str(1557936053329 + 4 * i), 250),
        ("when", lambda i: str(np.datetime64("2024-01-01T23:59:59.700") + np.timedelta64(4 * i, "ms")), 250),
    ],
)
def test_time_column_gives_sample_rate(load_table, label, make_cell, expected_rate):
    recording = load_table(prepend_column(label, make_cell))
    assert (recording.signal.channel_count, recording.sample_rate) == (3, expected_rate)
    assert [reason for _, reason in recording.skipped] == ["time"]
    assert load_table(prepend_column(label, make_cell), sample_rate=10).sample_rate == 10


@pytest.mark.parametrize(
    ("label", "make_cell"),
    [
        ("Fp3 (µV)", lambda i: f"{i / 250:.3f}"),
        ("Fp3 (µV)", str),
        ("Fp3 (µV)", lambda i: str(i // 30 % 5)),
        ("spikes", lambda i: str(int(i * i % 37 == 1))),
        ("degrees", lambda i: str(round(50 + 12 * np.sin(i / 60)))),
        ("ch0", lambda i: str(i // 10 % 2 * 2 - 1)),
        (None, lambda i: f"{i % 50 / 50:.2f}"),
        ("T", lambda i: f"{20 + np.sqrt(i) + 0.1 * (i % 2):.2f}"),
        (None, lambda i: f"{5000 * np.exp(-i / 50):.4f}"),
        ("sorted", lambda i: f"{np.sort(VALUES[:, 1])[i]:.4f}"),
        ("population", lambda i: str(round(1e8 + 1e4 * (VALUES[i, 0] + VALUES[i, 1])))),
        ("light", lambda i: str(round(5 + 5 * np.sin(i / 30)))),
        ("light", lambda i: str(round(500 + 3 * np.sin(i / 20)) + 3 * (i > 90))),
        ("count", lambda i: str(i * 7919 % 101)),
    ],
)
def test_classification_keeps_ramps_and_square_waves(load_table, label, make_cell):
    assert load_table(prepend_column(label, make_cell)).signal.channel_count == 4


@pytest.mark.parametrize(
    ("label", "make_cell", "expected_label", "expected_cell"),
    [
        ("ppm", lambda i: f"{9 - i / 50:.2f}", "ppm", "8.98"),
        ("gene", lambda i: f"=g{i}", "gene", "'=g1"),
        ("", lambda i: f"g{i}", "id", "g1"),
        ("gene", lambda i: str(i * 7919 % 10007), "gene", "7919"),
        ("ID", lambda i: str(3 * i), "ID", "3"),
    ],
)
def test_write_table_copies_key_column(load_table, tmp_path, label, make_cell, expected_label, expected_cell):
    recording = load_table(prepend_column(label, make_cell))
    write_sources(recording.signal, recording, tmp_path, "csv")
    key_cells = [line.split(",")[0] for line in (tmp_path / "sources.csv").read_text().splitlines()]
    assert (key_cells[0], key_cells[2], len(key_cells)) == (expected_label, expected_cell, 201)
    assert recording.sample_rate is None


def test_classification_needs_label_for_identifiers_among_counts(load_table):
    counts = [[str(abs(int(value))) for value in row] for row in VALUES]
    recordings = [
        load_table(prepend_column(label, lambda i: str(i * 7919 % 10007), counts))
        for label in ("GeneID", "liver")
    ]
    assert [recording.signal.channel_count for recording in recordings] == [3, 4]


def test_classification_keeps_single_signal_next_to_axis(load_table):
    rows = [[str(i / 8), row[0]] for i, row in enumerate(ROWS)]
    assert load_table(format_table([["ppm", "a"], *rows])).channel_names == ["a"]


def test_classification_keeps_signals_that_all_increase(load_table):
    curves = [[f"{(i + 1) ** power:.4f}" for power in (0.3, 0.5, 0.7)] for i in range(200)]
    assert load_table(format_table([["a", "b", "c"], *curves])).signal.channel_count == 3


def test_classification_keeps_column_that_increases_only_in_head(load_table, monkeypatch):
    monkeypatch.setattr(column_roles, "MAX_HEAD_ROWS", 50)
    assert load_table(prepend_column("depth", lambda i: f"{np.sin(i / 60):.6f}")).signal.channel_count == 4


def test_classification_keeps_mixed_square_waves(load_table):
    waves = np.arange(400)[:, None] // [17, 29, 41] % 2 @ [[1, 2, 4], [4, 1, 2], [2, 4, 1]]
    assert load_table(format_table([["a", "b", "c"], *waves.astype(str)])).channel_names == ["a", "b", "c"]


def test_selection_overrides_classification(load_table):
    content = prepend_column("time", lambda i: f"{i / 250:.3f}")
    assert load_table(content, channels="cz (µv), time, 2").channel_names == [NAMES[2], "time", NAMES[0]]
    assert load_table(content, channels="3-").channel_names == NAMES[1:]
    np.testing.assert_array_equal(
        read_all(load_table(content, model_names=NAMES[::-1]).signal).T, VALUES[:, ::-1]
    )
    for options, expected_message in [
        ({"channels": "5"}, "1 to 4"),
        ({"channels": "2,2"}, "twice"),
        ({"model_names": ["O1"]}, "O1"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            load_table(content, **options)


def test_classification_keeps_column_that_starts_late(load_table):
    rows = [[str(i % 17), str(i % 13), str(i % 7) if i > 2100 else ""] for i in range(6000)]
    assert load_table(format_table([NAMES, *rows])).channel_names == NAMES
