"""Conversion of arrays, data frames and dicts of columns to a mixture."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from icasep.dsp.blocks import read_all
from icasep.errors import InputError
from icasep.io.containers import convert_to_mixture

VALUES = np.random.default_rng(0).laplace(size=(300, 2))
ROW_INDICES = np.arange(300)
DATES = pd.date_range("2024-03-31 00:59:59.5", periods=300, freq="4ms")
FRAME = pd.DataFrame(VALUES, columns=["EEG a (uV)", "b"])
CONTAINER_FACTORIES = {
    "pandas": pd.DataFrame,
    "dict": dict,
    "structured": lambda columns: np.rec.fromarrays(list(columns.values()), names=list(columns)),
    "arrow": pa.table,
    "polars": lambda columns: pytest.importorskip("polars").DataFrame(columns),
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "make_container",
    [np.asarray, np.ma.masked_invalid, lambda values: pd.DataFrame(values, copy=False)],
)
def test_conversion_does_not_copy_floats(dtype, make_container):
    container = make_container(VALUES.astype(dtype))
    values = convert_to_mixture(container)[0].signal.read(0, 300)
    assert values.dtype == dtype
    assert np.shares_memory(values, np.asarray(container))


@pytest.mark.parametrize("container_type", CONTAINER_FACTORIES)
def test_conversion_classifies_named_columns(container_type):
    columns = {
        "time": ROW_INDICES / 250,
        "index": ROW_INDICES,
        "EEG a (uV)": VALUES[:, 0],
        "b": VALUES[:, 1],
        "flat": 0.0 * ROW_INDICES,
        "empty": ROW_INDICES * np.nan,
        "marker": ROW_INDICES // 50 % 2,
        "note": np.array(["rest", "task"] * 150),
    }
    mixture, skipped, warnings = convert_to_mixture(CONTAINER_FACTORIES[container_type](columns))
    assert mixture.channel_names == ["EEG a (uV)", "b", "flat", "empty"]
    assert (mixture.sample_rate, warnings) == (250, [])
    assert [reason for _, reason in skipped] == ["time", "an index or counter", "markers", "text"]
    assert (mixture.channels[0].unit, mixture.channels[0].kind) == ("uV", "eeg")
    np.testing.assert_array_equal(read_all(mixture.signal)[:2].T, VALUES)


@pytest.mark.parametrize(
    "times",
    [
        DATES,
        DATES.tz_localize("UTC").tz_convert("Europe/Berlin"),
        DATES - DATES[0],
        DATES.to_period("ms"),
        DATES[::-1],
    ],
)
def test_datetime_index_or_column_gives_sample_rate(times):
    for frame in FRAME.set_index(times), FRAME.assign(when=times):
        mixture, _, warnings = convert_to_mixture(frame)
        assert (mixture.signal.channel_count, mixture.sample_rate, warnings) == (2, 250, [])
        _, _, warnings = convert_to_mixture(frame.drop(frame.index[90]))
        assert [warning.code for warning in warnings] == ["uneven_time"]
        assert convert_to_mixture(frame.sample(frac=1, random_state=0))[0].sample_rate is None


@pytest.mark.parametrize(
    ("times", "expected_rate"), [(DATES.astype(str), 250), (DATES.time, 250), (DATES.date, None)]
)
def test_object_time_column_gives_sample_rate(times, expected_rate):
    mixture, skipped, _ = convert_to_mixture(FRAME.assign(when=times))
    assert (mixture.sample_rate, skipped) == (expected_rate, [("when", "time")])


def test_time_column_is_kept_in_plain_array_or_on_request():
    frame = FRAME.assign(time=ROW_INDICES / 250)
    assert convert_to_mixture(frame, keep_all_columns=True)[0].channel_names == list(frame)
    mixture, _, _ = convert_to_mixture(np.c_[ROW_INDICES / 250, VALUES])
    assert mixture.channel_names == ["channel_1", "channel_2", "channel_3"]
    with pytest.raises(InputError, match="'when' holds times"):
        convert_to_mixture(FRAME.assign(when=DATES.to_period("ms")), keep_all_columns=True)


@pytest.mark.parametrize("keep_all_columns", [False, True])
def test_conversion_maps_missing_values_to_nan(keep_all_columns):
    expected = np.where(VALUES > 2, np.nan, VALUES)
    frame = pd.DataFrame(expected)
    for container in (
        np.ma.masked_greater(VALUES, 2),
        frame.astype("Float64"),
        frame.astype("string"),
        frame.astype(object),
    ):
        mixture, _, _ = convert_to_mixture(container, keep_all_columns=keep_all_columns)
        np.testing.assert_array_equal(read_all(mixture.signal).T, expected)


INVALID_INPUTS_BY_MESSAGE = {
    "sparse": csr_array(VALUES),
    "Complex": VALUES + 1j,
    "Complex data": FRAME + 1j,
    "Reshape": VALUES[:, 0],
    "shape is": None,
    "real numbers": [[1, 2], [3]],
    "must be": [[1, {}]],
    "holds times": np.c_[DATES, DATES],
    "equally long": {"a": VALUES[:, 0], "b": VALUES[1:, 1]},
    "no columns": {},
    "no signal": {"note": ["a", "b"]},
    "'oops' at position 7": FRAME.assign(b=[*VALUES[:7, 1], "oops", *VALUES[8:, 1]]),
}


@pytest.mark.parametrize("expected_message", INVALID_INPUTS_BY_MESSAGE)
def test_conversion_rejects_invalid_input(expected_message):
    with pytest.raises(InputError, match=expected_message) as error:
        convert_to_mixture(INVALID_INPUTS_BY_MESSAGE[expected_message])
    assert not isinstance(error.value, TypeError)


def test_conversion_raises_type_error_for_scikit_learn():
    with pytest.raises(TypeError, match=r"argument must be .* string.* number"):
        convert_to_mixture([[1, {}]], keep_all_columns=True)


def test_array_conversion_does_not_import_table_package():
    program = (
        "import sys; from icasep.io.containers import convert_to_mixture;"
        "convert_to_mixture([[1, 2], [3, 4]]);"
        "sys.exit('icasep.io.table' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    "get_dates",
    [lambda times: times.date, lambda times: times.normalize(), lambda times: times.strftime("%F")],
)
def test_date_column_reveals_missing_day(get_dates):
    hours = pd.date_range("2024-01-01", periods=324, freq="h").delete(range(48, 72))
    mixture, _, (warning,) = convert_to_mixture(FRAME.assign(time=hours.time, date=get_dates(hours)))
    assert mixture.sample_rate == pytest.approx(1 / 3600, rel=1e-5)
    assert "jumps by 90000 s after row 48" in warning.message


@pytest.mark.parametrize(
    ("name", "step", "expected_rate"), [("time", 0.004, 250), ("time_ms", 4, 250), ("depth", 0.1, None)]
)
def test_numeric_index_gives_sample_rate_only_if_named_as_time(name, step, expected_rate):
    mixture, _, _ = convert_to_mixture(FRAME.set_index(pd.Index(ROW_INDICES * step, name=name)))
    assert mixture.sample_rate == expected_rate


def test_conversion_skips_categorical_column():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.laplace(size=(99, 2)), columns=["a", "b"])
    frame["site"] = pd.Categorical(rng.integers(5, size=99))
    assert convert_to_mixture(frame)[0].channel_names == ["a", "b"]
