"""The samples are what their script writes, and the default method does on each what its README says."""

import json
import runpy
from pathlib import Path

import edfio
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from scipy.signal import find_peaks

from icasep.cli import icasep

SAMPLE_DATA_DIRECTORY = Path(__file__).parents[1] / "sample_data"


def read_values(path):
    if path.suffix == ".wav":
        return soundfile.read(path)[0]
    if path.suffix == ".edf":
        return np.column_stack([signal.data for signal in edfio.read_edf(path).signals])
    return np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]


def list_recordings(directory):
    return sorted(
        path.relative_to(directory)
        for path in directory.rglob("*")
        if path.suffix in (".wav", ".csv", ".edf")
    )


def run_json_command(*arguments):
    result = CliRunner().invoke(icasep, [*map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.slow
def test_script_writes_committed_samples(tmp_path):
    runpy.run_path(str(SAMPLE_DATA_DIRECTORY / "make_samples.py"))["main"](tmp_path)
    assert list_recordings(tmp_path) == list_recordings(SAMPLE_DATA_DIRECTORY)
    for name in list_recordings(SAMPLE_DATA_DIRECTORY):
        # Another processor may round the last stored digit the other way.
        committed = read_values(SAMPLE_DATA_DIRECTORY / name)
        np.testing.assert_allclose(
            read_values(tmp_path / name), committed, atol=1e-3 * np.abs(committed).max()
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mixture", "reference", "min_sdr_db"),
    [
        ("cocktail.wav", "cocktail_sources", 60),
        ("room.wav", "room_sources", 15),
        ("signals.csv", "signals_sources.csv", 25),
    ],
)
def test_auto_recovers_known_sources(tmp_path, mixture, reference, min_sdr_db):
    run_json_command("separate", SAMPLE_DATA_DIRECTORY / mixture, "-o", tmp_path / "out")
    run_json_command(
        "score", tmp_path / "out", "--reference", SAMPLE_DATA_DIRECTORY / reference, "--min-sdr", min_sdr_db
    )


def test_eeg_source_peaks_at_annotated_blinks(tmp_path):
    run_json_command("separate", SAMPLE_DATA_DIRECTORY / "eeg.edf", "-o", tmp_path / "out")
    annotations = edfio.read_edf(SAMPLE_DATA_DIRECTORY / "eeg.edf").annotations
    strongest = np.abs(read_values(tmp_path / "out/sources.edf")[:, 0])
    peaks = find_peaks(strongest, height=strongest.max() / 3, distance=64)[0]
    assert peaks / 128 == pytest.approx(
        [annotation.onset for annotation in annotations if annotation.text == "blink"], abs=0.05
    )


def test_auto_finds_maternal_and_foetal_heartbeats(tmp_path):
    run_json_command("separate", SAMPLE_DATA_DIRECTORY / "foetal.csv", "-o", tmp_path / "out")
    heart_rates = []
    for source in np.abs(read_values(tmp_path / "out/sources.csv").T):
        intervals = np.diff(find_peaks(source, height=0.6 * source.max(), distance=50)[0]) / 250
        if len(intervals) > 5 and intervals.std() < 0.05 * intervals.mean():
            heart_rates.append(60 / intervals.mean())
    assert pytest.approx(78, abs=3) in heart_rates
    assert pytest.approx(138, abs=3) in heart_rates
    breathing = min(
        json.loads((tmp_path / "out/report.json").read_text())["sources"],
        key=lambda source: source["kurtosis"],
    )
    assert breathing["label"] is None
