"""Every format tells housekeeping columns from signals in the same way."""

import edfio
import numpy as np
import pytest

from icasep.commands.source_files import read_source_file
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal, MappedSignal
from icasep.errors import InputError
from icasep.io.in_memory import convert_to_recording
from icasep.io.reading import read_recording
from icasep.io.selection import ChannelSelection
from icasep.io.table import column_roles
from icasep.io.writing import rewrite_recording
from icasep.report.html.time_courses import apply_fit_preprocessing

INDEX = np.arange(2048)
NOISE = np.random.default_rng(0).laplace(size=(3, len(INDEX)))
WAVEFORMS = {
    "sawtooth": INDEX % 100,
    "staircase": INDEX // 256,
    "ramp": INDEX,
    "square": INDEX // 64 % 2,
    "codes": np.random.default_rng(1).choice([0, 2, 4], 16).repeat(128),
}
HOUSEKEEPING = WAVEFORMS | {
    "depth_m": 0.5 * INDEX,
    "wavelength": 900 - INDEX**0.8,
    "COUNTER": INDEX % 128,
    "TIME_STAMP_s": INDEX // 128,
    "RAW_CQ": np.rint(500 + 30 * NOISE[2]),
    "Battery (V)": 4.1 + 0.01 * NOISE[2],
    "RSSI": np.rint(5 * NOISE[2] - 70),
    "rssi_dbm": np.rint(5 * NOISE[2] - 70),
    "CQ_AF3": np.full(len(INDEX), 4),
    "Marker Value": 0 * INDEX,
}


def write_columns(path, columns):
    values = np.array(list(columns.values()), float)
    if path.suffix == ".edf":
        signals = [edfio.EdfSignal(row, 128, label=name) for name, row in zip(columns, values, strict=True)]
        edfio.Edf(signals).write(path)
    elif path.suffix == ".npy":
        np.save(path, values.T)
    else:
        np.savetxt(path, values.T, "%.6f", ",", header=",".join(columns), comments="")
    return path


@pytest.fixture(params=["csv", "edf", "frame", pytest.param("mne", marks=pytest.mark.slow)])
def read_names(request, tmp_path):
    """Return the names of the columns that are read as signals from one format."""

    def read_names(columns):
        if request.param == "frame":
            return convert_to_recording(columns, ChannelSelection()).channel_names
        if request.param == "mne":
            mne = pytest.importorskip("mne")
            volts = (1e-6 * np.array(list(columns.values()))).astype(np.float32)
            raw = mne.io.RawArray(volts, mne.create_info(list(columns), 128, "eeg"), verbose=False)
            return convert_to_recording(raw, ChannelSelection()).channel_names
        return read_recording([write_columns(tmp_path / f"input.{request.param}", columns)]).channel_names

    return read_names


@pytest.mark.parametrize("name", HOUSEKEEPING)
def test_classification_skips_housekeeping_in_any_column(read_names, name):
    column = {name: HOUSEKEEPING[name]}
    assert read_names({"lead": NOISE[0]} | column) == ["lead"]
    assert read_names(column | {"lead": NOISE[0]}) == ["lead"]
    assert read_names({"left": NOISE[0]} | column | {"right": NOISE[1]}) == ["left", "right"]


@pytest.mark.parametrize("name", WAVEFORMS)
def test_classification_keeps_waveform_that_a_signal_contains(read_names, name):
    drive = WAVEFORMS[name]
    signals = {"left": NOISE[0] + drive / drive.std(), "right": NOISE[1]}
    assert read_names(signals | {"drive": drive}) == ["left", "right", "drive"]
    assert read_names({"drive": drive} | signals) == ["drive", "left", "right"]


@pytest.mark.parametrize(
    ("name", "values", "signal"),
    [
        ("level", INDEX, NOISE[0].cumsum()),
        ("level", 0.5 * INDEX, np.exp(-INDEX / 2000) + 0.01 * NOISE[0]),
        ("depth", 0.5 * INDEX, INDEX / 500 + NOISE[0]),
        ("battery", 4 - INDEX / 1e4, INDEX / 500 + NOISE[0]),
        ("level", INDEX % 8, NOISE[0] + 0.07 * (INDEX % 8)),
        ("level", 1 * (INDEX >= 999), 40 * (INDEX == 999) + NOISE[0] + 3 * np.sin(INDEX / 100) + INDEX / 500),
    ],
    ids=["random walk", "decay", "named axis", "battery", "crosstalk", "spike at a step"],
)
def test_classification_ignores_spurious_dependence(name, values, signal):
    columns = {"left": signal, "right": NOISE[1], name: values}
    assert convert_to_recording(columns, ChannelSelection()).channel_names == ["left", "right"]


@pytest.mark.parametrize("rails", [(0, 0), (200, 200), (0, 1)])
def test_classification_keeps_channel_that_is_stuck_in_head(read_names, monkeypatch, rails):
    for module in ("column_roles", "frames"):
        monkeypatch.setattr(f"icasep.io.table.{module}.MAX_HEAD_ROWS", 256)
    late = np.where(INDEX < 256, np.take(rails, INDEX // 50 % 2), np.rint(100 + 5 * NOISE[1]))
    assert read_names({"left": NOISE[0], "late": late, "level": INDEX % 50}) == ["left", "late"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("BAT", NOISE[1]),
        ("HSI", 2e4 + NOISE[1]),
        ("quality of life", 50 + NOISE[1]),
        ("RSSI_1", np.rint(5 * NOISE[1] - 70)),
    ],
)
def test_classification_keeps_measurement_with_label_like_device_state(read_names, name, values):
    assert read_names({"left": NOISE[0], name: values}) == ["left", name]


def test_classification_keeps_measurement_near_two_integers(read_names):
    assert read_names({"left": NOISE[0], "level": INDEX // 64 % 2 + 0.01 * NOISE[1]}) == ["left", "level"]


def test_classification_skips_leading_axis_that_skips_rows():
    axis = 0.5 * (INDEX + 200 * (INDEX > 1000))
    columns = {"level": axis, "left": np.exp(-axis / 500) + 1e-3 * NOISE[0], "right": NOISE[1]}
    assert convert_to_recording(columns, ChannelSelection()).channel_names == ["left", "right"]


def test_read_npy_skips_housekeeping_unless_a_model_needs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(column_roles, "MAX_HEAD_ROWS", 256)
    path = write_columns(tmp_path / "input.npy", dict(enumerate([INDEX / 128, *NOISE[:2], INDEX % 50])))
    names = [f"channel_{number}" for number in range(1, 5)]
    assert read_recording([path]).channel_names == names[1:3]
    assert read_recording([path], model_names=names).channel_names == names
    assert read_source_file(path).channel_names == names
    assert convert_to_recording(np.load(path), ChannelSelection()).channel_names == names


def test_read_npy_keeps_leading_sawtooth_that_a_signal_contains(tmp_path):
    path = write_columns(tmp_path / "input.npy", {"a": INDEX % 100, "b": NOISE[0] + INDEX % 100 / 30})
    assert len(read_recording([path]).channels) == 2


def test_read_source_file_keeps_ramps_and_square_waves(tmp_path):
    sources = {"noise": NOISE[0], "square": WAVEFORMS["square"], "ramp": INDEX / 7}
    path = write_columns(tmp_path / "sources.csv", {"time": INDEX / 128} | sources)
    assert read_source_file(path).channel_names == list(sources)


@pytest.mark.parametrize("suffix", ["csv", "edf", "npy"])
def test_rewrite_recording_leaves_housekeeping_unchanged(tmp_path, suffix):
    columns = {"left": NOISE[0], "level": INDEX % 128, "right": NOISE[1], "depth": 0.5 * INDEX}
    input_path, output_path = write_columns(tmp_path / f"in.{suffix}", columns), tmp_path / f"out.{suffix}"
    recording = read_recording([input_path])
    rewrite_recording(recording, MappedSignal(recording.signal, lambda block: block / 2), output_path)
    before, after = (
        read_all(read_recording([path], channels="1-").signal) for path in (input_path, output_path)
    )
    assert (before == after).all(1).tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("channels", "expected_names", "expected_code"),
    [
        ("1-3", ["a", "b"], "time_skipped"),
        ("3,1,2", ["b", "a"], "time_skipped"),
        ("Time,2-3", ["time", "a", "b"], "time_fitted"),
        ("1-", ["time", "a", "b"], "time_fitted"),
    ],
)
def test_selection_warns_of_time_column(tmp_path, channels, expected_names, expected_code):
    path = write_columns(tmp_path / "input.csv", {"time": INDEX / 128, "a": NOISE[0], "b": NOISE[1]})
    recording = read_recording([path], channels=channels)
    (warning,) = recording.warnings
    assert (recording.channel_names, warning.code) == (expected_names, expected_code)
    assert not read_recording([path], channels="2-").warnings


def test_page_shows_ramps_of_a_fitted_time_column():
    metadata = {"highpass": 0.004, "sample_rate": None}
    report = {"input": metadata, "options": {}, "warnings": [{"code": "time_fitted"}]}
    ramp = INDEX[None] / 600
    sources, _ = apply_fit_preprocessing(report, InMemorySignal(ramp))
    np.testing.assert_allclose(read_all(sources), ramp, rtol=1e-6)


def test_convert_to_recording_rejects_a_path(tmp_path):
    for path in (tmp_path, "input.wav"):
        with pytest.raises(InputError, match="not a path"):
            convert_to_recording(path, ChannelSelection())
