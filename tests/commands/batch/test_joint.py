"""`batch --joint`: one model for several runs."""

from pathlib import Path

import numpy as np
import pytest
from helpers.commands import (
    MIXING,
    compute_correlations,
    generate_sources,
    parse_json_lines,
    read_report,
    read_sources,
    run_command,
    run_failing_command,
    write_csv,
    write_wav,
)

JOINT_COMMAND = "batch runs --joint -m fastica -j 1 -o out"


@pytest.fixture(autouse=True)
def run_files(working_directory):
    """Two runs that differ in offset, unit and channel order. Only the second has channel d."""
    Path("runs").mkdir()
    write_csv("runs/one.csv", generate_sources(1) @ MIXING.T, ["a (mV)", "b (mV)", "c (mV)"])
    mixture = 1000 * (generate_sources(2) @ MIXING.T + [30, -50, 9])
    write_csv(
        "runs/two.csv",
        np.c_[mixture[:, ::-1], generate_sources(3)[:, 0]],
        ["c (uV)", "b (uV)", "a (uV)", "d"],
    )


@pytest.mark.slow
def test_joint_model_separates_every_run():
    stderr = run_command(f"{JOINT_COMMAND} --rate 100 --exclude 1-2,79-").stderr
    joint_report = read_report("out/joint-model")
    assert "contains a model and no sources" in run_failing_command("view out/joint-model")

    assert "no usable signal on: d." in " ".join(stderr.split())
    assert (
        read_report("out/one")["unmixing"] == read_report("out/two")["unmixing"] == joint_report["unmixing"]
    )
    assert joint_report["input"]["left_out"]["excluded"]["ranges"] == [
        [101, 200],
        [7901, 8000],
        [8101, 8200],
        [15901, 16000],
    ]
    for seed, name in enumerate(["one", "two"], 1):
        assert (
            np.abs(compute_correlations(generate_sources(seed), read_sources(f"out/{name}"))).max(1).min()
            > 0.99
        )


@pytest.mark.slow
def test_skip_existing_reuses_results_until_any_run_changes(thread_executor):
    def list_skipped_flags():
        return [
            record["skipped"]
            for record in parse_json_lines(run_command(f"{JOINT_COMMAND} --skip-existing --json"))
        ]

    assert (list_skipped_flags(), list_skipped_flags()) == ([False, False], [True, True])
    write_csv("runs/one.csv", generate_sources(4) @ MIXING.T, ["a (mV)", "b (mV)", "c (mV)"])
    assert list_skipped_flags() == [False, False]


def test_joint_continues_after_invalid_file(thread_executor):
    Path("runs/empty.csv").touch()
    records = parse_json_lines(run_command(f"{JOINT_COMMAND} --json", exit_codes=(1,)))

    assert sorted("error" in record for record in records) == [False, False, True]


def test_joint_rejects_incompatible_runs():
    Path("out").mkdir()
    write_csv("runs/x.csv", generate_sources(), "xyz")
    assert "x.csv shares fewer than two channels" in run_failing_command(JOINT_COMMAND)
    write_wav("runs/y.wav", generate_sources())
    assert "different sample rates" in run_failing_command(JOINT_COMMAND)
    write_csv("runs/joint-model.csv", generate_sources(), "abc")
    assert "the joint model and" in run_failing_command(JOINT_COMMAND)


def write_runs(*modifiers):
    """Replace the runs by one for each of `modifiers`, which map channel c to its new values or to None."""
    for path in Path("runs").iterdir():
        path.unlink()
    for seed, modify in enumerate(modifiers):
        mixture = generate_sources(seed, 4000) @ MIXING.T
        if (channel := modify(mixture[:, 2])) is None:
            write_csv(f"runs/{seed}.csv", mixture[:, :2], "ab")
        else:
            write_csv(f"runs/{seed}.csv", np.c_[mixture[:, :2], channel], "abc")


@pytest.mark.slow
@pytest.mark.parametrize(
    "add_fault",
    [
        np.zeros_like,
        lambda channel: np.random.default_rng(0).normal(5, 1e-3, len(channel)),
        lambda channel: np.full_like(channel, np.nan),
        lambda channel: np.clip(channel, -0.2, 0.2),
        lambda _: None,
    ],
    ids=["flat", "noise", "empty", "railed", "missing"],
)
def test_joint_excludes_run_with_faulty_channel(thread_executor, add_fault):
    write_runs(add_fault, np.copy, np.copy)
    run_command(JOINT_COMMAND, exit_codes=(0, 3))
    Path("out/0/sources.csv").unlink()
    run_command(f"{JOINT_COMMAND} --skip-existing", exit_codes=(0, 3))

    for seed in (1, 2):
        correlations = compute_correlations(generate_sources(seed, 4000), read_sources(f"out/{seed}"))
        assert np.abs(correlations).max(1).min() > 0.99
    assert read_report("out/0")["verdict"] != "separated"
    assert read_report("out/0")["warnings"][0]["code"] == "excluded_run"


def test_joint_limits_verdict_of_excluded_run_that_separates(thread_executor):
    for path in Path("runs").iterdir():
        path.unlink()
    for seed in (0, 1):
        write_csv(f"runs/{seed}.csv", generate_sources(seed)[:, :2] @ MIXING.T[:2] * [1, 1, seed], "abc")
    run_command(JOINT_COMMAND)

    assert [read_report(f"out/{seed}")["verdict"] for seed in (0, 1)] == ["partial", "separated"]


def test_joint_excludes_channel_that_is_faulty_in_most_runs(thread_executor):
    write_runs(np.zeros_like, np.zeros_like, np.copy)
    run_command(JOINT_COMMAND, exit_codes=(0, 3))

    model_input = read_report("out/joint-model")["input"]
    assert (model_input["channels"], model_input["excluded_runs"]) == (["a", "b"], [])


def test_joint_keeps_run_that_is_quiet_on_every_channel(thread_executor):
    write_runs(np.copy, np.copy)
    write_csv("runs/quiet.csv", 1e-3 * generate_sources(5) @ MIXING.T, "abc")
    run_command(JOINT_COMMAND, exit_codes=(0, 3))

    assert read_report("out/joint-model")["input"]["excluded_runs"] == []
