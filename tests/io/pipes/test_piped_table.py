"""Detection of the columns, sample rate and line endings of table rows on a pipe."""

import io

import numpy as np
import pytest

from icasep.io.pipes.base import PipeReader
from icasep.io.pipes.table import TablePipeCodec
from icasep.io.selection import ChannelSelection


class SingleByteFile(io.BytesIO):
    """Returns one byte per read, like a slow pipe."""

    def read1(self, _):
        return super().read1(1)


def open_table(file):
    return TablePipeCodec(PipeReader(file), ChannelSelection())


def open_columns(header, *columns, number_format="%.6f"):
    np.savetxt(file := io.BytesIO(), np.c_[columns], number_format, ",", header=header, comments="")
    return open_table(io.BytesIO(file.getvalue()))


def test_piped_table_distinguishes_slow_signal_from_time_column():
    seconds = np.arange(600) / 100
    signals = np.cos(9 * seconds), np.cos(9 * seconds) ** 2
    without_time = open_columns("", np.sin(3 * seconds), *signals, number_format="%.5f")
    with_time = open_columns("", seconds, *signals, number_format="%.5f")

    assert (len(without_time.channels), without_time.sample_rate) == (3, None)
    assert (len(with_time.channels), with_time.sample_rate) == (2, 100)


@pytest.mark.parametrize("header", ["x,y,z", "s1,s2,s3", "i,q,r"])
def test_piped_table_keeps_slow_channel_named_by_letter(rng, header):
    slow_signal = np.rint(1000 * np.sin(np.arange(600) / 30))

    assert len(open_columns(header, slow_signal, *rng.standard_normal((2, 600))).channels) == 3


@pytest.mark.parametrize("header", ["timestamp,a,b", ""])
def test_piped_table_detects_coarse_and_packetized_timestamps(rng, header):
    indices, signals = np.arange(600), rng.standard_normal((2, 600))
    coarse = open_columns(header, 1.7e9 + indices // 100, *signals)
    packetized = open_columns(header, 1.7e9 + indices // 10 / 10 + indices % 10 * 2e-5, *signals)

    assert len(coarse.channels) == 2
    assert len(packetized.channels) == 2
    assert packetized.sample_rate == pytest.approx(100, rel=0.05)


def test_piped_table_detects_rate_despite_date_column_and_dropped_row(rng):
    indices, signals = np.delete(np.arange(601), 100), rng.standard_normal((2, 600))

    assert open_columns("date,time,a,b", np.full(600, 20240101), indices / 250, *signals).sample_rate == 250
    assert open_columns("time,a,b", indices / 8000, *signals).sample_rate == 8000


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\r"])
def test_piped_table_yields_rows_on_arrival_for_any_line_ending(newline):
    file = SingleByteFile(f"\ufeffµ,b{newline}{f'1,2{newline}0,5{newline}' * 50}".encode())
    table = open_table(file)
    table.start_output(2)
    blocks = table.read_blocks()
    first_block = next(blocks)

    assert file.tell() < 50
    assert table.channels[0].name == "µ"
    assert np.hstack([first_block, *blocks]).T.tolist() == [[1, 2], [0, 5]] * 50
