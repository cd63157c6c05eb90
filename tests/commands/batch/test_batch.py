"""`icasep batch`: outputs, resumption, interruption and worker failures."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from helpers.batch import BATCH_COMMAND, SLOW_BATCH_COMMAND, write_recordings
from helpers.commands import (
    MIXING,
    REPOSITORY_ROOT,
    generate_sources,
    parse_json_lines,
    read_report,
    read_sources,
    requires_posix,
    run_command,
    run_failing_command,
    run_in_terminal,
    snapshot_directory,
    start_command,
    wait_until,
    write_wav,
)

from icasep.commands.batch import executors, job, scheduling
from icasep.commands.batch.settings import BatchSettings
from icasep.commands.output import Destination
from icasep.commands.settings import SeparationSettings


def get_report_mtimes():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("day?/take*/report.json")}


def raise_error(error):
    raise error


@pytest.mark.slow
@requires_posix
def test_batch_mirrors_tree_and_continues_after_invalid_file():
    write_recordings(3)
    Path("in/=[red]broken.wav").write_bytes(b"RIFF")
    Path("in/notes.md").write_text("not a recording")
    Path("in/._take.wav").write_text("AppleDouble metadata")
    os.chdir("in")
    records = parse_json_lines(run_command("batch . -o ../out -m fastica -j 2 --json", exit_codes=(1,)))
    os.chdir("..")
    assert sorted("error" in record for record in records) == [False, False, False, True]
    with Path("out/summary.csv").open() as file:
        verdicts = {row["file"]: row["verdict"] for row in csv.DictReader(file)}
    assert verdicts.pop("'=[red]broken.wav") == "error"
    assert verdicts == dict.fromkeys(["day0/take0.wav", "day0/take1.wav", "day1/take0.wav"], "separated")
    run_command("separate in/day1/take0.wav -m fastica -o single")
    np.testing.assert_array_equal(read_sources("out/day1/take0"), read_sources("single"))
    assert "--skip-existing" in run_failing_command(BATCH_COMMAND)


@pytest.mark.slow
@requires_posix
def test_batch_shows_progress_bar_and_table_on_terminal():
    write_recordings(2)
    output = run_in_terminal(f"{BATCH_COMMAND} -j 1", NO_COLOR="1")
    for expected_text in ("0/2", "in/day1/take0.wav", "3 of 3", "2 files: 2 separated"):
        assert expected_text in output


def test_batch_rejects_invalid_inputs_and_options():
    write_recordings(1)
    Path("out").mkdir()
    assert "no recordings" in run_failing_command("batch out -o other")
    assert "no such file" in run_failing_command("batch none -o out")
    assert "Omit --jobs" in run_failing_command(f"{BATCH_COMMAND} -j 2 --scheduler unused", exit_code=2)
    assert "not a report" in run_failing_command(f"{BATCH_COMMAND} --match in/day0/take0.wav")
    Path("out/summary.csv").write_text("user data")
    assert "not written by icasep" in run_failing_command(f"{BATCH_COMMAND} --overwrite")


@pytest.mark.slow
def test_skip_existing_recomputes_only_changed_results():
    def list_recomputed_outputs(options=""):
        records = parse_json_lines(run_command(f"{BATCH_COMMAND} -j 1 --skip-existing --json {options}"))
        return sorted(Path(record["output"]).as_posix() for record in records if not record["skipped"])

    write_recordings(3)
    assert len(list_recomputed_outputs()) == 3
    write_wav("in/day0/take0.wav", generate_sources(9, 4000) @ MIXING.T)
    Path("in/day0/take1.wav").touch()
    Path("out/day1/take0/source_02.wav").unlink()
    assert list_recomputed_outputs("--seed 0") == ["out/day0/take0", "out/day1/take0"]
    assert len(list_recomputed_outputs("--contrast exp")) == 3


@pytest.mark.parametrize(("name", "size"), [("source_02.wav", 0), ("report.json", 0), ("report.json", 999)])
def test_skip_existing_recomputes_damaged_result(thread_executor, name, size):
    write_recordings(1)
    run_command(BATCH_COMMAND)
    snapshot, path = snapshot_directory("out"), Path("out/day0/take0", name)
    path.write_bytes(path.read_bytes()[:size])
    Path("out/summary.csv").write_bytes(b"")
    records = parse_json_lines(run_command(f"{BATCH_COMMAND} --skip-existing --json"))
    assert [record["skipped"] for record in records] == [False]
    assert snapshot_directory("out") == snapshot


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize("interruption", ["Ctrl-C", "SIGTERM", "kill"])
def test_interrupted_batch_resumes(interruption):
    write_recordings(8)
    process = start_command(f"{SLOW_BATCH_COMMAND} -j 2")
    process.stdout.readline()
    signal_number = signal.SIGINT if interruption == "Ctrl-C" else signal.SIGTERM
    if interruption == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal_number)
    # The pipes close only when the workers have exited too.
    stderr = process.communicate(timeout=30)[1]
    assert b"Traceback" not in stderr
    assert interruption == "kill" or (process.returncode, stderr) == (130, b"Interrupted.\n")
    assert len(list(Path("out").rglob(".icasep*"))) == (interruption == "kill")
    mtimes = get_report_mtimes()
    assert 0 < len(mtimes) < 8
    records = parse_json_lines(run_command(f"{SLOW_BATCH_COMMAND} -j 2 --skip-existing"))
    assert sum(record["skipped"] for record in records) == len(mtimes)
    assert len(get_report_mtimes()) == 8
    assert not list(Path("out").rglob(".icasep*"))
    assert get_report_mtimes().items() >= mtimes.items()


@pytest.mark.slow
@requires_posix
def test_sigint_during_worker_startup_is_ignored():
    write_recordings(1)
    # Python runs this at start-up, before the worker's initializer.
    Path("sitecustomize.py").write_text(
        "import os, signal, sys\nif '--multiprocessing-fork' in sys.argv: os.kill(os.getpid(), signal.SIGINT)"
    )
    process = start_command(
        f"{BATCH_COMMAND} -j 1", env=os.environ | {"PYTHONPATH": f"{Path.cwd()}:{REPOSITORY_ROOT}"}
    )
    assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 0)


@requires_posix
def test_summary_escapes_control_codes_in_filenames(thread_executor):
    write_wav("in/\x1b[2J\u3000.wav", generate_sources() @ MIXING.T)
    Path("in/\x1b]0;.wav").write_text("RIFF")
    run_command(BATCH_COMMAND, exit_codes=(1,))
    text = Path("out/summary.csv").read_text("utf-8")
    assert "\x1b" not in text
    assert "in/\\x1b[2J\u3000.wav" in text


@pytest.mark.slow
def test_summary_counts_stable_dependent_sources_as_reliable():
    Path("in").mkdir()
    shutil.copy(REPOSITORY_ROOT / "sample_data/foetal.csv", "in")
    assert "6 of 6" in run_command("batch in -o out -j 1").stdout
    with Path("out/summary.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (row["reliable"], row["lowest_sir_db"]) == ("6", "")


def test_lock_excludes_second_batch_from_directory(thread_executor):
    write_recordings(2)
    batch_settings = BatchSettings(SeparationSettings("fastica"), Destination(Path("out")))
    first_batch = scheduling.run_batch(
        scheduling.plan_batch([Path("in")], [], batch_settings), batch_settings, 1, None, print
    )
    next(first_batch)
    assert "Another run" in run_command(f"{BATCH_COMMAND} --overwrite --seed 1", exit_codes=(1,)).stderr
    assert ["error" in record for record in first_batch] == [False]


def test_batch_preserves_result_created_after_planning(thread_executor):
    write_recordings(1)
    batch_settings = BatchSettings(SeparationSettings("fastica"), Destination(Path("out")))
    plan = scheduling.plan_batch([Path("in")], [], batch_settings)
    run_command("separate in/day0/take0.wav -m jade -o out/day0/take0")
    (record,) = scheduling.run_batch(plan, batch_settings, 1, None, print)
    assert "is not empty" in record["error"]
    assert read_report("out/day0/take0")["method"] == "jade"


def test_local_executor_survives_worker_crash():
    with executors.open_local_executor(1) as pool:
        first_pid, crashing, raising, last_pid = (
            pool.submit(*call) for call in ([os.getpid], [os._exit, 1], [int, "x"], [os.getpid])
        )
        assert first_pid.result() != last_pid.result()
        assert executors.is_worker_crash(crashing.exception())
        assert isinstance(raising.exception(), ValueError)


@pytest.mark.slow
@requires_posix
def test_worker_crash_fails_only_its_file():
    write_recordings(3)
    Path("sitecustomize.py").write_text(
        "import os, sys\n"
        "def crash_on_open(event, args):\n"
        "    if event == 'open' and str(args[0]).endswith('day1/take0.wav'):\n"
        "        os.write(1, b'crashed\\n'); os._exit(1)\n"
        "sys.addaudithook(crash_on_open)"
    )
    process = start_command(
        f"{BATCH_COMMAND} -j 1 -q",
        env=os.environ | {"PYTHONPATH": f"{Path.cwd()}:{REPOSITORY_ROOT}"},
        text=True,
    )
    stdout, stderr = process.communicate(timeout=30)
    assert stderr == f"Error: in/day1/take0.wav: {executors.WORKER_CRASH_MESSAGE}\n"
    assert (stdout.count("crashed"), len(get_report_mtimes())) == (2, 2)


def test_job_queued_on_crashed_worker_is_resubmitted(thread_executor, monkeypatch):
    class KilledWorker(Exception):
        pass

    class CrashingExecutor(ThreadPoolExecutor):
        def submit(self, *call):
            return super().submit(*call if next(attempt_indices) > 2 else [raise_error, KilledWorker()])

    write_recordings(1)
    attempt_indices = iter(range(9))
    monkeypatch.setattr(executors, "open_local_executor", lambda _: nullcontext(CrashingExecutor(1)))
    assert parse_json_lines(run_command(f"{BATCH_COMMAND} --json"))[0]["verdict"] == "separated"
    attempt_indices = iter([0] * 99)
    assert "worker crashed" in run_command(f"{BATCH_COMMAND} --overwrite", exit_codes=(1,)).stderr


def test_run_job_returns_unpicklable_exception_as_text(monkeypatch):
    monkeypatch.setattr(
        job, "process_recording", lambda _: raise_error(ValueError("cause", threading.Lock()))
    )
    batch_settings = BatchSettings(SeparationSettings(), Destination(Path("out")))
    record = job.run_job(job.Job(Path("a.wav"), Path("out/a"), batch_settings, "", 1, Path("start_counter")))
    assert "ValueError: ('cause'" in record["error"]


@pytest.mark.slow
@requires_posix
def test_cluster_matches_local_results_after_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    write_recordings(12)
    loopback_options = {"host": "127.0.0.1", "dashboard_address": None}
    scheduler_options = {
        "scheduler_port": 0,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=0, **loopback_options, **scheduler_options) as cluster:
        worker_command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        worker_command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        worker_command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={Path.cwd()}/dask"]
        workers = [
            subprocess.Popen([*worker_command, f"--name={i}"], cwd="in", stderr=subprocess.DEVNULL)
            for i in range(2)
        ]
        try:
            wait_until(lambda: len(cluster.scheduler.workers) == 2)
            process = start_command(f"{SLOW_BATCH_COMMAND} --scheduler {cluster.scheduler_address}")
            first_line = process.stdout.readline()
            busy_workers = wait_until(
                lambda: [state for state in list(cluster.scheduler.workers.values()) if state.processing]
            )
            workers[int(busy_workers[0].name)].kill()
            lines = [first_line, *process.stdout]
            assert (process.wait(), len(lines)) == (0, 12), process.stderr.read()
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    shutil.move("out", "cluster")
    run_command(SLOW_BATCH_COMMAND)
    assert snapshot_directory("cluster").items() >= snapshot_directory("out").items()


@pytest.mark.slow
@requires_posix
def test_lost_cluster_is_reported_without_traceback():
    pytest.importorskip("distributed")
    write_recordings(2)
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host=127.0.0.1", "--port=0"]
    command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as scheduler:
        try:
            address = next(line for line in scheduler.stderr if "Scheduler at" in line).split()[-1]
            process = start_command(f"{BATCH_COMMAND} --scheduler {address}", text=True)
            assert "no workers yet" in process.stderr.readline()
        finally:
            scheduler.kill()
    stderr = process.communicate(timeout=30)[1]
    assert (process.returncode, "cluster was lost" in stderr, "Traceback" in stderr) == (1, True, False)
