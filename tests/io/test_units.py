"""`--unit` and the `unit` keyword, and output formats that need a unit."""

from pathlib import Path

import numpy as np
import pytest
from helpers.commands import (
    MIXING,
    generate_sources,
    read_csv,
    read_report,
    run_command,
    run_failing_command,
    write_csv,
)
from helpers.mne_data import mne

import icasep
from icasep.commands.batch.settings import BatchSettings
from icasep.commands.output import Destination
from icasep.commands.settings import SeparationSettings

NAMES = ["Fp1", "Cz", "O1"]
MIXTURE = generate_sources(sample_count=2000) @ MIXING.T
FIT_OPTIONS = "--rate 100 -m fastica"


@pytest.fixture(autouse=True)
def unitless_table(working_directory):
    write_csv("in.csv", MIXTURE, NAMES)


@pytest.mark.parametrize("name", ["out_raw.fif", "out.vhdr", "out.set"])
def test_clean_requires_and_converts_unit(name):
    assert "no unit for Fp1, Cz, O1" in run_failing_command(f"clean in.csv {FIT_OPTIONS} -o {name}")
    run_command(f"clean in.csv {FIT_OPTIONS} --unit mV -o {name}")

    assert np.allclose(mne.io.read_raw(name).get_data().T, 1e-3 * MIXTURE)


def test_clean_requires_unit_of_unknown_channels_only_for_eeglab():
    write_csv("in.csv", MIXTURE, "abc")
    run_command(f"clean in.csv {FIT_OPTIONS} -o out_raw.fif")

    assert mne.io.read_raw("out_raw.fif").get_channel_types() == ["misc"] * 3
    assert "--unit" in run_failing_command(f"clean in.csv {FIT_OPTIONS} -o out.set")


def test_clean_does_not_write_counts_as_volts():
    write_csv("in.csv", MIXTURE, [f"EEG {name} (counts)" for name in NAMES])
    run_command(f"clean in.csv {FIT_OPTIONS} -o out_raw.fif")

    assert mne.io.read_raw("out_raw.fif").get_channel_types() == ["misc"] * 3


def test_unit_does_not_replace_stated_unit():
    write_csv("mixed.csv", MIXTURE, ["a (uV)", "b", "c"])
    write_csv("stated.csv", MIXTURE, ["a (uV)", "b (uV)", "c (uV)"])

    assert not run_command(f"separate mixed.csv {FIT_OPTIONS} --unit mV -o out").stderr
    assert read_report("out")["input"]["units"] == ["uV", "mV", "mV"]
    assert "--unit mV is not used" in run_command(f"separate stated.csv {FIT_OPTIONS} --unit mV").stderr


def test_unit_rejects_unknown_value():
    assert "must be a unit" in run_failing_command("separate absent.csv --unit uVV", exit_code=2)
    assert "--model or --save" in run_failing_command("stream --unit uV", exit_code=2)
    with pytest.raises(icasep.OptionError, match="unit must be a unit"):
        icasep.clean(MIXTURE, remove=1, unit=1e-6)


def test_report_and_page_record_unit():
    run_command(f"separate in.csv {FIT_OPTIONS} --unit mV --html -o out")

    assert read_report("out")["input"]["read_with"] == {"rate": 100, "unit": "mV"}
    assert "--unit mV" in Path("out/report.html").read_text("utf-8")


def test_apply_and_stream_convert_unit_to_model():
    write_csv("microvolts.csv", 1000 * MIXTURE, NAMES)
    run_command(f"separate in.csv {FIT_OPTIONS} --unit mV -o model")
    run_command("apply model microvolts.csv --unit uV -o out")
    stdin = Path("microvolts.csv").read_bytes()
    Path("streamed.csv").write_bytes(run_command("stream --model model --unit uV", stdin=stdin).stdout_bytes)

    assert read_report("out")["input"]["read_with"] == {"unit": "uV"}
    for path in ("out/sources.csv", "streamed.csv"):
        assert np.allclose(read_csv(path), read_csv("model/sources.csv"), atol=1e-4)


def test_to_mne_requires_and_converts_unit():
    columns = dict(zip(NAMES, MIXTURE.T, strict=True))
    with pytest.raises(icasep.InputError, match="unit='uV'"):
        icasep.separate(columns, "fastica").to_mne()
    result = icasep.separate(columns, "fastica", unit="mV")
    raw = mne.io.RawArray(1e-3 * MIXTURE.T, mne.create_info(NAMES, 1, "eeg"))

    assert np.allclose(result.to_mne().get_sources(raw).get_data().T, result.sources, atol=1e-4)


def test_to_mne_keeps_values_of_mne_misc_channels():
    raw = mne.io.RawArray(MIXTURE.T, mne.create_info(list("abc"), 100, "misc"))
    result = icasep.separate(raw, "fastica", unit="mV")

    assert np.allclose(result.to_mne().get_sources(raw).get_data().T, result.sources, atol=1e-4)


def test_clean_writes_non_ascii_names_to_fif():
    write_csv("in.csv", MIXTURE, ["Fp1 (µV)", "café (µV)", "cafe (uV)"])

    assert "Fp1 (µV) is Fp1 (uV)" in run_command(f"clean in.csv {FIT_OPTIONS} -o out_raw.fif").stderr
    assert np.allclose(1e6 * mne.io.read_raw("out_raw.fif").get_data().T, MIXTURE)


def test_export_requires_and_converts_unit():
    run_command(f"separate in.csv {FIT_OPTIONS} -o model")
    assert "--unit" in run_failing_command("export model -o out-ica.fif")
    run_command("export model --unit mV -o out-ica.fif")
    raw = mne.io.RawArray(1e-3 * MIXTURE.T, mne.create_info(NAMES, 100, "eeg"))
    sources = mne.preprocessing.read_ica("out-ica.fif").get_sources(raw).get_data().T

    assert np.allclose(sources, read_csv("model/sources.csv"), atol=1e-4)


def test_export_writes_non_ascii_names():
    write_csv("in.csv", MIXTURE, [f"{name} (µV)" for name in NAMES])
    run_command(f"separate in.csv {FIT_OPTIONS} -o model")
    run_command("export model -o out-ica.fif")

    assert mne.preprocessing.read_ica("out-ica.fif").ch_names == [f"{name} (uV)" for name in NAMES]


def test_batch_hash_depends_on_unit():
    destination = Destination(Path("out"))
    batches = [BatchSettings(SeparationSettings(unit=unit), destination) for unit in (None, "uV", "mV")]

    assert len({batch.compute_hash() for batch in batches}) == 3


@pytest.mark.slow
def test_joint_batch_converts_unit():
    Path("runs").mkdir()
    write_csv("runs/1.csv", 1000 * MIXTURE, [f"{name} (uV)" for name in NAMES])
    write_csv("runs/2.csv", MIXTURE, NAMES)
    run_command(f"batch runs {FIT_OPTIONS} --joint --unit mV -j 1 -o out")

    for run in "12":
        assert np.allclose(read_csv(f"out/{run}/sources.csv").std(0), 1, atol=0.01)


def test_clean_with_model_takes_unit():
    run_command(f"separate in.csv {FIT_OPTIONS} -o model")
    run_command("clean in.csv --rate 100 --model model --unit mV -o out_raw.fif")

    assert np.allclose(mne.io.read_raw("out_raw.fif").get_data().T, 1e-3 * MIXTURE)
