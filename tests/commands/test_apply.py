"""`icasep apply`: a saved model on a new recording."""

import json
import re
from pathlib import Path

import edfio
import numpy as np
import pytest
from helpers.commands import (
    MIXING,
    compute_correlations,
    generate_sources,
    read_report,
    read_sources,
    run_command,
    run_failing_command,
    write_csv,
    write_wav,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


@pytest.fixture
def fitted_report(true_sources):
    run_command("separate mix.csv -m fastica -o fit")
    return read_report("fit")


@pytest.mark.parametrize("method", ["fastica", "auxiva --max-iter 5", "pnl --max-iter 5"])
def test_apply_reproduces_separate(true_sources, method):
    run_command(f"separate mix.wav -m {method} -o fit", exit_codes=(0, 3))
    run_command("apply fit/report.json mix.wav -o again", exit_codes=(0, 3))
    np.testing.assert_allclose(read_sources("again"), read_sources("fit"), atol=1e-5)
    assert read_report("again")["applied_from"] == str(Path("fit/report.json"))


def test_apply_matches_channels_by_name(fitted_report, true_sources):
    sources = generate_sources(1)
    write_csv("other.csv", np.c_[sources[:, 0] ** 2, (sources @ MIXING.T)[:, ::-1]], "xcba")
    run_command("apply fit other.csv -o out")
    expected = compute_correlations(true_sources, read_sources("fit"))
    np.testing.assert_allclose(compute_correlations(sources, read_sources("out")), expected, atol=0.05)


def test_apply_names_missing_channel(fitted_report, true_sources):
    write_csv("other.csv", true_sources, "abz")
    assert "no channel is named c" in run_failing_command("apply fit other.csv -o out")


@pytest.mark.slow
def test_apply_matches_only_audio_by_position(true_sources):
    for number, channel in enumerate((true_sources @ MIXING.T).T, 1):
        write_wav(f"mic{number}.wav", channel)
        write_wav(f"take{number}.wav", channel)
    run_command("separate mic1.wav mic2.wav mic3.wav -m fastica -o fit")
    assert (
        "by position: take1 as mic1" in run_command("apply fit take1.wav take2.wav take3.wav -o out").stderr
    )
    np.testing.assert_allclose(read_sources("out"), read_sources("fit"), atol=1e-5)
    assert "by position: channel_1 as mic1" in run_command("apply fit mix.wav -o one").stderr
    assert "by position" not in run_command("apply one mic1.wav mic2.wav mic3.wav -o two").stderr
    for inputs in ("mix.csv", "take1.wav take2.wav", "take1.wav mic3.wav take2.wav"):
        assert re.search(
            "no channel is named mic1.*fit a new model", run_failing_command(f"apply fit {inputs} -o no")
        )


def test_apply_does_not_overwrite_model(fitted_report):
    assert "is an input" in run_failing_command("apply fit mix.csv -o fit --overwrite")


def test_apply_omits_data_warnings_of_fitted_recording(true_sources):
    mixture = true_sources @ MIXING.T
    mixture[100, 0] = np.nan
    write_csv("gap.csv", mixture, "abc")
    assert "are missing" in run_command("separate gap.csv -m fastica -o fit").stderr
    assert "are missing" not in run_command("apply fit mix.csv -o out").stderr
    assert read_report("out")["input"]["left_out"] == {}


def test_apply_rejects_other_sample_rate_and_damaged_filters(true_sources):
    run_command("separate mix.wav -m auxiva --max-iter 2 -o fit", exit_codes=(0, 3))
    write_wav("fast.wav", true_sources, 16000)
    assert "Resample" in run_failing_command("apply fit fast.wav -o out")
    Path("fit/model.npz").write_bytes(Path("fit/model.npz").read_bytes()[:999])
    assert "model.npz" in run_failing_command("apply fit mix.wav -o out")


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"format_version": 3}, "Upgrade icasep"),
        ({"mean": [0, 0]}, "damaged"),
        ({"mean": [0, 0, float("nan")]}, "damaged"),
        ({"unmixing": [[1, 2, 3], [4, 5], []]}, "damaged"),
        ({"sources": []}, "damaged"),
    ],
)
def test_apply_rejects_newer_or_damaged_report(fitted_report, change, expected_message):
    Path("bad.json").write_text(json.dumps(fitted_report | change))
    assert expected_message in run_failing_command("apply bad.json mix.csv -o out")


def test_commands_reject_file_that_is_not_report(fitted_report):
    for command_line in ("apply mix.wav fit -o out", "view mix.wav", "view mix.csv"):
        assert "is not a report. Give a directory" in run_failing_command(command_line)
    assert "Cannot read" in run_failing_command("apply none.json mix.csv -o out")


def list_key_paths(value, key_path=()):
    """List the key path of every node in a JSON value, visiting only the first two items of each list."""
    if isinstance(value, dict):
        children = value.items()
    else:
        children = enumerate(value[:2]) if isinstance(value, list) else ()
    return [key_path, *(path for key, child in children for path in list_key_paths(child, (*key_path, key)))]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=5,
)
CORRUPTIONS = st.sampled_from(["replace", "replace", "replace", "delete", "truncate"])


@pytest.mark.slow
def test_apply_handles_any_corrupted_report_without_traceback(true_sources):
    write_csv("short.csv", true_sources[:200] @ MIXING.T, "abc")
    run_command("separate short.csv -m fastica -o fit", exit_codes=(0, 3))
    original = Path("fit/report.json").read_bytes()

    @settings(
        max_examples=120,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.sampled_from(list_key_paths(json.loads(original))[1:]), JSON_VALUES, CORRUPTIONS, st.integers(0)
    )
    def check_corruption(key_path, value, corruption, offset):
        parent = document = json.loads(original)
        for key in key_path[:-1]:
            parent = parent[key]
        if corruption == "delete":
            del parent[key_path[-1]]
        else:
            parent[key_path[-1]] = value
        truncated = original[: offset % (len(original) - 2)]
        Path("bad.json").write_bytes(truncated if corruption == "truncate" else json.dumps(document).encode())
        result = run_command(
            "apply bad.json short.csv -o out --overwrite",
            exit_codes=(1,) if corruption == "truncate" else (0, 1, 3),
        )
        assert result.exit_code != 1 or result.stderr.count("\n") == 1

    check_corruption()


def test_apply_assesses_new_recording(fitted_report, true_sources):
    write_csv("moved.csv", true_sources @ MIXING, "cab")
    run_command("apply fit moved.csv -o out", exit_codes=(0, 3))

    assert fitted_report["verdict"] == "separated"
    assert not any(source["reliable"] for source in read_report("out")["sources"])
    assert read_report("out")["warnings"]


@pytest.mark.parametrize(
    ("index", "value", "code"), [(np.s_[:, 1], 7, "dead_channel"), (np.s_[::2], np.nan, "gaps")]
)
def test_apply_warns_about_faults_in_new_recording(index, value, code, fitted_report, true_sources):
    mixture = true_sources @ MIXING.T
    mixture[index] = value
    np.save("fit.npy", true_sources @ MIXING.T)
    np.save("faulty.npy", mixture)
    run_command("separate fit.npy -m fastica -o model")
    run_command("apply model faulty.npy -o out", exit_codes=(0, 3))

    assert code in [warning["code"] for warning in read_report("out")["warnings"]]
    assert (read_report("out")["verdict"] == "separated") == (code == "gaps")


def write_edf(path, samples, units, annotations=()):
    signals = [
        edfio.EdfSignal(column, 250, label=label, physical_dimension=unit)
        for column, label, unit in zip(samples.T, "abc", units, strict=True)
    ]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(*annotation) for annotation in annotations]).write(
        path
    )


def test_units_are_converted_to_model_units_and_back(true_sources):
    write_edf("micro.edf", true_sources @ MIXING.T, ["uV"] * 3)
    write_edf("milli.edf", true_sources @ MIXING.T / [1, 1, 1000], ["uV", "uV", "mV"])
    write_edf("tesla.edf", true_sources @ MIXING.T, ["uV", "uV", "fT"])
    run_command("separate micro.edf -m fastica -o fit --format csv")

    assert not run_command("apply fit milli.edf -o out --format csv").stderr
    np.testing.assert_allclose(read_sources("out"), read_sources("fit"), atol=1e-2)
    assert read_report("out")["input"]["units"] == ["uV"] * 3
    assert "c (fT, not uV)" in run_command("apply fit tesla.edf -o incompatible").stderr
    for name in ("micro", "milli"):
        run_command(f"clean {name}.edf --model fit --remove 1 -o {name}.npy")
    np.testing.assert_allclose(np.load("milli.npy") * [1, 1, 1000], np.load("micro.npy"), atol=1e-2)


def test_bad_annotations_are_excluded_from_fit_and_assessment(true_sources, rng):
    mixture = true_sources @ MIXING.T
    mixture[1000:2000] += 10 * rng.normal(size=(1000, 3))
    write_edf("bad.edf", mixture, ["uV"] * 3, [(4, 4, "BAD_movement"), (20, 2, "stimulus")])
    run_command("separate bad.edf -m fastica -o fit --strict")
    run_command("apply fit bad.edf -o out --strict")
    run_command("separate bad.edf -m fastica -o all --strict --exclude none", exit_codes=(3,))
    run_command("separate bad.edf -m fastica -o more --exclude 10-11 --exclude 31-")

    assert read_report("out")["input"]["left_out"] == {
        "annotated": {"samples": 1000, "ranges": [[1001, 2000]]}
    }
    assert read_report("more")["input"]["left_out"]["excluded"]["ranges"] == [[2501, 2750], [7751, 8000]]


def test_fully_annotated_recording_is_applied_but_not_fitted():
    signals = [
        edfio.EdfSignal(row, 250, label=name)
        for name, row in zip("abc", MIXING @ generate_sources().T, strict=True)
    ]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(0, 32, "BAD_movement")]).write("bad.edf")
    assert "--exclude none" in run_failing_command("separate bad.edf -m fastica -o fit")
    run_command("separate bad.edf -m fastica --exclude none -o fit")
    run_command("apply fit bad.edf -o again")
    assert read_report("again")["verdict"] == "separated"
