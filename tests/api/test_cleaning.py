"""`icasep.clean` on arrays, data frames and other containers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers.commands import MIXING, generate_sources, read_csv, run_command

import icasep

SOURCES = generate_sources()
MIXTURE = SOURCES @ MIXING.T


def test_clean_array_matches_command(true_sources):
    run_command("clean mix.csv -m fastica --remove 1,3 -o out.csv")
    mixture = read_csv("mix.csv").astype(np.float32)
    cleaned, summary = icasep.clean(mixture, method="fastica", remove=[1, 3], return_summary=True)

    assert cleaned.dtype == np.float32
    assert np.allclose(cleaned, read_csv("out.csv"), atol=1e-3)
    assert [source["number"] for source in summary["removed"]] == [1, 3]


def test_clean_frame_preserves_index_gaps_and_other_columns():
    frame = pd.DataFrame(MIXTURE, pd.date_range("2020", periods=len(MIXTURE), freq="10ms"), [*"abc"])
    frame = frame.assign(note="rest", pulse=SOURCES[:, 0])
    frame.iloc[5, 1] = np.nan
    before = frame.copy()
    with pytest.warns(icasep.CleaningWarning, match="a gap"):
        cleaned = icasep.clean(frame, like="pulse", channels=[*"abc"])

    assert frame.equals(before)
    assert cleaned[["note", "pulse"]].equals(frame[["note", "pulse"]])
    assert cleaned.isna().equals(frame.isna())
    assert abs(cleaned.a.corr(frame.pulse)) < 0.05


@pytest.mark.parametrize(
    "make_container", [dict, pa.table, lambda columns: pd.DataFrame(columns).to_records(index=False)]
)
def test_clean_returns_input_container_type(make_container):
    mixture = make_container(
        {"sample": np.arange(len(MIXTURE))} | dict(zip("abc", (1000 * MIXTURE.T).astype(int), strict=True))
    )
    cleaned = icasep.clean(mixture, method="fastica", keep=1)

    assert type(cleaned) is type(mixture)
    assert np.array_equal(cleaned["sample"], mixture["sample"])
    assert abs(np.corrcoef(cleaned["a"], cleaned["b"])[0, 1]) > 0.999999


def test_clean_applies_saved_model_and_rejects_unused_options(true_sources):
    run_command("separate mix.csv -m fastica -o out")
    frame = pd.read_csv("mix.csv")
    cleaned = icasep.clean(frame[[*"cab"]], model="out", remove=2)

    assert np.allclose(cleaned[[*"abc"]], icasep.clean(frame, method="fastica", remove=2), atol=1e-4)
    with pytest.raises(icasep.OptionError, match="seed would not be used"):
        icasep.clean(frame, model="out", remove=2, seed=1)
    with pytest.raises(icasep.OptionError, match="lik"):
        icasep.clean(frame, lik="a")


def test_clean_accepts_list_items_with_commas():
    mixture = np.random.default_rng(0).laplace(size=(2000, 3))
    _, summary = icasep.clean(mixture, method="fastica", remove=["1,2"], return_summary=True)

    assert [source["number"] for source in summary["removed"]] == [1, 2]
