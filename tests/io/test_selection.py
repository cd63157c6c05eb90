"""Channel metadata, and the matching of a model's channel names to the channels of a file."""

import numpy as np
import pytest

from icasep.dsp.blocks import read_all
from icasep.errors import InputError
from icasep.io.reading import read_recording
from icasep.io.writing import rewrite_recording

VALUES = np.random.default_rng(0).laplace(size=(300, 3)).round(4)
TIMES = np.arange(300) / 250
DEFAULT_NAMES = ["channel_1", "channel_2", "channel_3"]


@pytest.fixture
def save_columns(tmp_path):
    def save_columns(header, *columns, suffix=".csv"):
        path, values = tmp_path / f"input{suffix}", np.column_stack(columns)
        if suffix == ".npy":
            np.save(path, values)
        else:
            np.savetxt(path, values, "%.9g", ",", header=header, comments="", encoding="utf-8")
        return path

    return save_columns


@pytest.mark.parametrize(
    ("header", "expected_units", "expected_kinds"),
    [
        ("a (µv),b (uv),c (mv)", ["µv", "uv", "mv"], [None] * 3),
        ("EEG Fp1 (µV),vEOG [mV],Cz (left)", ["µV", "mV", None], ["eeg", "eog", None]),
        ("ekg1,EEG EMG2,geography\nmV,[cm-1],-", ["mV", "cm-1", None], ["ecg", "emg", None]),
        ("a,b,c\nleft,left,right", [None] * 3, [None] * 3),
    ],
)
def test_header_gives_units_and_kinds(save_columns, header, expected_units, expected_kinds):
    channels = read_recording([save_columns(header, VALUES)]).channels
    assert [channel.name for channel in channels] == header.split("\n")[0].split(",")
    assert [channel.unit for channel in channels] == expected_units
    assert [channel.kind for channel in channels] == expected_kinds


def test_units_round_trip_through_edf(save_columns, tmp_path):
    recording = read_recording([save_columns("Fp1 (µV),T [°C],c", VALUES)], sample_rate=100)
    assert rewrite_recording(recording, recording.signal, tmp_path / "output.edf") == []
    edf_recording = read_recording([tmp_path / "output.edf"])
    assert [(channel.name, channel.unit) for channel in edf_recording.channels] == [
        ("Fp1", "uV"),
        ("T", "degC"),
        ("c", None),
    ]
    rewrite_recording(edf_recording, edf_recording.signal, tmp_path / "output.csv")
    csv_recording = read_recording([tmp_path / "output.csv"], model_names=edf_recording.channel_names)
    assert csv_recording.channel_names == ["Fp1 (uV)", "T (degC)", "c"]


def test_model_name_matches_in_convertible_unit(save_columns):
    path = save_columns("b [V],a (mV),a (Pa)", VALUES)
    assert read_recording([path], model_names=["a (µV)", "b"]).channel_names == ["a (mV)", "b [V]"]
    for names in ["a (°C)"], ["a"], ["a (uV)", "a (V)"]:
        with pytest.raises(InputError, match="no channel is named"):
            read_recording([path], model_names=names)


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
def test_default_names_never_match_time_column(save_columns, suffix):
    path = save_columns("", TIMES, VALUES, suffix=suffix)
    recording = read_recording([path], model_names=DEFAULT_NAMES[::-1])
    np.testing.assert_array_equal(read_all(recording.signal).T, VALUES[:, ::-1])
    assert [warning.code for warning in recording.warnings] == ["matched_by_position"]
    assert read_recording([path], model_names=DEFAULT_NAMES[1:]).warnings == []
    with pytest.raises(InputError, match="channel_1, but that column holds time"):
        read_recording([path], model_names=DEFAULT_NAMES[:2])
    recording = read_recording(
        [save_columns("", VALUES, suffix=suffix)], model_names=["channel_2", "channel_3", "channel_4"]
    )
    np.testing.assert_array_equal(read_all(recording.signal).T, VALUES)


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize(("header", "names"), [("time,a,b,c", list("abc")), ("", DEFAULT_NAMES)])
def test_model_channel_may_be_constant_or_empty(save_columns, header, names, value):
    values = VALUES.copy()
    values[:, 2] = value
    recording = read_recording([save_columns(header, TIMES, values)], model_names=names)
    np.testing.assert_array_equal(read_all(recording.signal).T, values)


def test_classification_keeps_numbered_square_waves(save_columns):
    square_waves = np.sign(np.sin(TIMES[:, None] * [15, 19, 23] + 1))
    assert read_recording([save_columns("I1,I2,I3", square_waves)]).signal.channel_count == 3


def test_read_table_warns_of_wrapped_series(save_columns):
    series = np.convolve(np.random.default_rng(0).laplace(size=1519), np.ones(20), "valid")
    recording = read_recording([save_columns("", series.reshape(-1, 5))])
    assert [warning.code for warning in recording.warnings] == ["wrapped_series"]
    assert read_recording([save_columns("", series[:300, None] + VALUES / 9)]).warnings == []


def test_read_recording_identifies_brainvision_marker_file(tmp_path):
    (path := tmp_path / "input.vmrk").write_text("Brain Vision Data Exchange Marker File, Version 1.0\n")
    with pytest.raises(InputError, match="BrainVision"):
        read_recording([path])
