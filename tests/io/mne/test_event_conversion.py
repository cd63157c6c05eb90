"""Annotations and start times in conversions between EDF and MNE's formats."""

from datetime import UTC, date, datetime, time
from pathlib import Path

import edfio
import numpy as np
import pytest
from helpers.commands import MIXING, generate_sources, run_command
from helpers.mne_data import mne
from scipy.io import loadmat

START_TIME = datetime(2021, 3, 4, 5, 6, 7, 250_000, tzinfo=UTC)
EXPECTED_EVENTS = [(250, 0, "größe"), (7000, 500, "BAD_yawn")]


def write_edf(path="in.edf", start_date=date(2021, 3, 4)):
    """Write 32 s at 250 Hz. The first samples have the bytes of an annotation."""
    mixture = generate_sources() @ MIXING.T
    signals = [
        edfio.EdfSignal(row, 250, label=name, physical_dimension="uV")
        for row, name in zip(mixture.T, "abc", strict=True)
    ]
    signals[0].digital[:5] = np.frombuffer(b"+3\x14ghost\x14\0", "<i2")
    annotations = [edfio.EdfAnnotation(1, None, "größe"), edfio.EdfAnnotation(28, 2, "BAD_yawn")]
    recording = edfio.Recording(startdate=start_date)
    edfio.Edf(signals, recording=recording, starttime=time(5, 6, 7, 250_000), annotations=annotations).write(
        path
    )


def read_events(path):
    raw = mne.io.read_raw(path)
    sample_rate = raw.info["sfreq"]
    return [
        (
            round(event["onset"] * sample_rate),
            round(event["duration"] * sample_rate),
            event["description"].rpartition("/")[2],
        )
        for event in raw.annotations
    ]


@pytest.mark.parametrize("rate_option", ["", "--rate 500"])
@pytest.mark.parametrize("name", ["out_raw.fif", "out.vhdr", "out.set"])
def test_clean_keeps_edf_events_on_their_samples(name, rate_option):
    write_edf("in.rec")
    run_command(f"clean in.rec -m fastica --remove 1 {rate_option} -o {name}")

    assert read_events(name) == EXPECTED_EVENTS
    if name == "out.set":
        assert loadmat(name, simplify_cells=True)["EEG"]["etc"]["T0"].tolist() == [2021, 3, 4, 5, 6, 7.25]
    else:
        assert mne.io.read_raw(name).info["meas_date"] == START_TIME


def test_separate_keeps_edf_events_and_start_time_in_fif():
    write_edf()
    run_command("separate in.edf -m fastica --format fif -o out")

    assert read_events("out/sources_raw.fif") == EXPECTED_EVENTS
    assert mne.io.read_raw("out/sources_raw.fif").info["meas_date"] == START_TIME


def test_clean_maps_events_across_edf_discontinuity():
    write_edf()
    content = Path("in.edf").read_bytes().replace(b"EDF+C", b"EDF+D")
    for second in range(20, 32):
        content = content.replace(b"+%d.25" % second, b"+%d.25" % (second + 40))
    Path("in.edf").write_bytes(content)
    run_command("clean in.edf -m fastica --remove 1 -o out_raw.fif")

    assert read_events("out_raw.fif") == [EXPECTED_EVENTS[0], (5000, 0, "EDGE boundary"), EXPECTED_EVENTS[1]]


def test_clean_warns_of_date_beyond_fif_range():
    write_edf(start_date=date(2050, 1, 1))

    assert "cannot store the date 2050-01-01" in run_command("clean in.edf -m fastica -o out_raw.fif").stderr
    assert read_events("out_raw.fif") == EXPECTED_EVENTS


def test_clean_warns_if_edf_events_are_lost():
    write_edf()

    assert "holds only the channels" in run_command("clean in.edf -m fastica -o out.csv").stderr
    assert "holds only the channels" not in run_command("clean in.edf -m fastica -o out.bdf").stderr


@pytest.mark.parametrize("name", ["in_raw.fif", "in.set"])
@pytest.mark.parametrize("format", ["edf", "bdf"])
def test_separate_keeps_mne_events_and_start_time_in_edf(name, format):
    write_edf()
    run_command(f"clean in.edf -m fastica -o {name}")
    run_command(f"separate {name} -m fastica --format {format} -o out")
    sources = getattr(edfio, f"read_{format}")(f"out/sources.{format}")

    assert sources.annotations == edfio.read_edf("in.edf").annotations
    assert (sources.startdate, sources.starttime) == (START_TIME.date(), START_TIME.time())
    assert sources.is_continuous
