"""Writing new tables, and rewriting cells of an existing one."""

import csv

import numpy as np
import pytest

from icasep.dsp.blocks import read_all
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.errors import OptionError
from icasep.io.reading import read_recording
from icasep.io.writing import rewrite_recording, write_mixture, write_sources, write_sources_to_stdout

SAMPLES = np.random.default_rng(0).laplace(size=(2, 50))


def read_cells(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


def test_write_table_puts_time_column_before_sources(tmp_path, capfd):
    lines = ["a;=Zeit µs;b", *(f"{i % 7};{i},50;{i % 5}" for i in range(50))]
    lines[5] = "1;;2"
    (path := tmp_path / "in.csv").write_bytes("\n".join(lines).encode("cp1252"))
    sources, recording = SAMPLES.copy(), read_recording([path])
    sources[:, 3] = np.nan
    assert write_sources(InMemorySignal(sources), recording, tmp_path, "csv")[0] == ["sources.csv"]
    rows = read_cells(tmp_path / "sources.csv")
    assert rows[0] == ["'=Zeit µs", "source_01", "source_02"]
    assert (rows[4], rows[5][0]) == (["3.50", "", ""], "")
    np.testing.assert_allclose(
        read_all(read_recording([tmp_path / "sources.csv"]).signal), sources, rtol=1e-7
    )
    write_sources_to_stdout(InMemorySignal(sources), recording, "csv")
    assert capfd.readouterr().out == (tmp_path / "sources.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".npy"])
def test_write_mixture_preserves_digits_and_gaps(tmp_path, suffix, channel_count):
    values = SAMPLES[:channel_count] * 1e-13
    values[:, [0, 20, 21]] = np.nan
    write_mixture(
        Mixture(InMemorySignal(values), make_channels(["a", "b"][:channel_count]), None),
        path := tmp_path / f"mix{suffix}",
    )
    np.testing.assert_array_equal(read_all(read_recording([path]).signal), values)


def test_write_table_escapes_labels(tmp_path):
    write_mixture(
        Mixture(InMemorySignal(SAMPLES), make_channels(["=1+1", 'a,"b"']), None), tmp_path / "mix.csv"
    )
    assert read_cells(tmp_path / "mix.csv")[0] == ["'=1+1", 'a,"b"']
    with pytest.raises(OptionError, match="gives no format"):
        write_mixture(Mixture(InMemorySignal(SAMPLES), make_channels(["a", "b"]), None), tmp_path / "mix.xyz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_rewrite_table_changes_only_modified_cells(tmp_path, encoding):
    original_text = 'Run 4\r\nZeit;a µV;b;note\r\n0,00;1,50;NA;"x;\r\ny"\r\n\r\n'
    original_text += "# pause\r\n0,10; 2,50;3,10;z\r\n0,20;3,50;4,10;z"
    (path := tmp_path / "in.csv").write_bytes(original_text.encode(encoding))
    new_values = np.array([[-7.25, 2.5, np.nan], [9, 1e-5, 4.1]])
    rewrite_recording(read_recording([path]), InMemorySignal(new_values), tmp_path / "out.csv")
    expected_text = original_text.replace("1,50", "-7,25").replace("3,10", "0,00001")
    assert (tmp_path / "out.csv").read_bytes() == expected_text.encode(encoding)
