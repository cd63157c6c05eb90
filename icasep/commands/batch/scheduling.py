"""The client's side of a batch: plan the outputs, submit one job per recording, and collect the results."""

import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from icasep.commands import manifest, staging
from icasep.commands.batch import discovery, executors, resume, summary
from icasep.commands.batch.job import Job, JobRecord, run_job
from icasep.commands.batch.settings import BatchSettings
from icasep.commands.error_handling import build_error_record
from icasep.dsp.threads import get_cpu_count, get_thread_count
from icasep.errors import OutputError, translate_output_errors
from icasep.report import storage
lazy from icasep.commands.batch.joint import fit_joint_model

# The output directory of each input file.
type BatchPlan = dict[Path, Path]

# Enough submitted jobs to keep any cluster busy, and few enough to bound its scheduler's memory.
MAX_IN_FLIGHT_COUNT = 4096
# Results are collected between groups of submissions, so that progress is shown from the start.
SUBMISSION_GROUP_SIZE = 64
# Limits the retries of a job whose workers crash before they start it.
MAX_SUBMISSION_COUNT = 8


def plan_batch(paths: list[Path], include_patterns: Sequence[str], settings: BatchSettings) -> BatchPlan:
    """Find the recordings, and check that every output can be written without losing data."""
    output_root = settings.destination.directory
    plan = discovery.map_output_directories(paths, include_patterns, output_root, settings.joint)
    for input_file, directory in plan.items():
        _check_result_directory(input_file, directory, settings)
    if settings.joint:
        _check_result_directory(paths[0], settings.joint_model_directory, settings)
    summary.check_summary_path(output_root, settings.allows_replacement)
    return plan


def _check_result_directory(input_file: Path, directory: Path, settings: BatchSettings) -> None:
    if settings.reference_path:
        reference_report = Path(os.path.realpath(storage.resolve_report_path(settings.reference_path)))
        if reference_report.parent == staging.resolve_path(directory):
            raise OutputError(
                f"The result of {input_file} would replace {settings.reference_path}, which the others are "
                "matched to. Copy that directory elsewhere, and pass the copy to --match."
            )
    try:
        staging.check_directory_access(directory, settings.allows_replacement, [input_file])
    except OutputError as error:
        if settings.allows_replacement:
            raise
        raise OutputError(f"{error} To resume, pass --skip-existing.") from None


def run_batch(
    plan: BatchPlan,
    settings: BatchSettings,
    worker_count: int | None,
    scheduler_address: str | None,
    notify: Callable[[str], None],
) -> Generator[JobRecord]:
    """Yield one record per recording, in order of completion, and then write summary.csv.

    Parameters
    ----------
    worker_count : int or None
        The number of local processes; None is one per core.
    scheduler_address : str or None
        The Dask scheduler to use instead of local processes.
    notify : callable
        Receives messages for the user.
    """
    output_root = settings.destination.directory
    settings_hash = settings.compute_hash()
    if scheduler_address:
        thread_count = 1
        executor_context = executors.open_cluster_executor(scheduler_address, notify)
    else:
        worker_count = min(worker_count or get_cpu_count(), len(plan))
        thread_count = max(min(get_cpu_count() // worker_count, get_thread_count()), 1)
        executor_context = executors.open_local_executor(worker_count)

    with executor_context as executor:
        with translate_output_errors(output_root):
            output_root.mkdir(parents=True, exist_ok=True)
        # The summary is staged first, so that its lock excludes a second batch from the directory.
        with staging.stage_file(
            output_root / summary.SUMMARY_FILENAME,
            overwrite=settings.allows_replacement,
            inputs=list(plan),
            is_named=False,
        ) as staged_summary:
            faulty_names: dict[int, list[str]] = {}
            if settings.joint:
                settings_hash = _ensure_joint_model(list(plan), settings, settings_hash, notify)
                faulty_names = _read_faulty_channel_names(settings.joint_model_directory)
            worker_settings = settings.make_paths_absolute()
            jobs = {
                input_file: Job(
                    input_file.absolute(),
                    directory.absolute(),
                    worker_settings,
                    settings_hash,
                    thread_count,
                    start_counter_path=staged_summary.parent.with_name(str(index)),
                    faulty_channel_names=faulty_names.get(index, ()),
                )
                for index, (input_file, directory) in enumerate(plan.items())
            }
            rows: dict[Path, str] = {}
            for input_file, future in _execute_jobs(executor, jobs):
                record = _collect_record(future, input_file, plan[input_file])
                rows[input_file] = summary.format_row(record)
                yield record
            summary.write_summary(staged_summary, (rows[input_file] for input_file in plan))


def _ensure_joint_model(
    input_files: list[Path], settings: BatchSettings, settings_hash: str, notify: Callable[[str], None]
) -> str:
    """Fit the joint model unless it can be reused. Return its fingerprint, on which each result depends."""
    fingerprint = resume.compute_fingerprint(input_files, f"joint {settings_hash}")
    directory = settings.joint_model_directory
    is_reusable = settings.skip_existing and resume.find_reusable_report(
        directory, fingerprint, settings.destination.overwrite
    )
    if not is_reusable:
        destination = replace(
            settings.destination,
            directory=directory,
            overwrite=settings.allows_replacement,
            fingerprint=fingerprint,
        )
        destination.check_writable(input_files)
        fit_joint_model(input_files, settings.separation, destination, settings.reference_path, notify)
    return fingerprint


def _read_faulty_channel_names(model_directory: Path) -> dict[int, list[str]]:
    """Map the index of each recording that the joint model excludes to the channels that it lacks."""
    report = manifest.read_existing_report(model_directory) or {}
    return {run["index"]: run["channels"] for run in report.get("input", {}).get("excluded_runs", ())}


def _execute_jobs(executor: Executor, jobs: dict[Path, Job]) -> Iterator[tuple[Path, Future[JobRecord]]]:
    """Yield each job's key and future as it completes.

    Dask attributes a crash to every job that the worker had queued, so such jobs are resubmitted.
    """
    pending = deque(jobs)
    submission_counts = Counter[Path]()
    in_flight: dict[Future[JobRecord], Path] = {}
    completed: SimpleQueue[Future[JobRecord]] = SimpleQueue()
    while pending or in_flight:
        for _ in range(min(MAX_IN_FLIGHT_COUNT - len(in_flight), len(pending), SUBMISSION_GROUP_SIZE)):
            input_file = pending.popleft()
            submission_counts[input_file] += 1
            future = executor.submit(run_job, jobs[input_file])
            in_flight[future] = input_file
            future.add_done_callback(completed.put)
        if completed.empty() and pending and len(in_flight) < MAX_IN_FLIGHT_COUNT:
            continue
        future = completed.get()
        input_file = in_flight.pop(future)
        has_crashed = not future.cancelled() and executors.is_worker_crash(future.exception())
        if has_crashed and submission_counts[input_file] < MAX_SUBMISSION_COUNT:
            pending.append(input_file)
        else:
            yield input_file, future


def _collect_record(future: Future[JobRecord], input_file: Path, directory: Path) -> JobRecord:
    """Return a job's record, with the user's spelling of each path instead of the absolute one."""
    try:
        record = future.result()
    except Exception as error:  # The failure of one job must not stop the others.
        record = build_error_record([input_file], executors.describe_failure(error))
    if "error" in record:
        message = record["error"].replace(str(input_file.absolute()), str(input_file))
        return build_error_record([input_file], message)
    return record | {"files": [str(input_file)], "output": str(directory)}
