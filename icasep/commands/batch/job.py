"""The worker's side of a batch: one job reads, separates and writes one recording."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from icasep.commands import manifest
from icasep.commands.apply import apply_saved_model
from icasep.commands.batch import executors, resume
from icasep.commands.batch.settings import BatchSettings
from icasep.commands.error_handling import build_error_record, translate_system_errors
from icasep.commands.output import summarize_report
from icasep.commands.separate import separate_recording
from icasep.errors import IcasepError, InputError, OutputError, translate_output_errors
lazy from icasep.commands.batch.joint import separate_excluded_run

# The record that `--json` prints for a recording: the summary of its report, or an error.
type JobRecord = dict[str, Any]

# A worker may have been killed because of another job, so each job may start a second time.
MAX_START_COUNT = 2


@dataclass(frozen=True)
class Job:
    """One recording's task. Its paths are absolute, because it may run on another machine."""

    input_file: Path
    output_directory: Path
    settings: BatchSettings
    settings_hash: str
    thread_count: int
    start_counter_path: Path
    """A file that grows by one byte at each start, and so survives the crash of a worker."""
    faulty_channel_names: Sequence[str] = ()
    """The channels of the joint model that this recording cannot supply."""


def run_job(job: Job) -> JobRecord:
    """Run `job` in a worker. A failure is returned as an error record, and never raised."""
    try:
        _record_start(job)
        try:
            return process_recording(job)
        finally:
            job.start_counter_path.unlink(missing_ok=True)
    except Exception as error:
        # Some exceptions cannot be pickled, and Dask then never completes the future.
        return build_error_record([job.input_file], executors.describe_failure(error))


def _record_start(job: Job) -> None:
    output_root = job.settings.destination.directory
    if not job.start_counter_path.parent.is_dir():
        raise OutputError(f"The worker cannot access {output_root}. Use storage that all workers share.")
    with translate_output_errors(output_root), job.start_counter_path.open("ab") as counter_file:
        if counter_file.tell() >= MAX_START_COUNT:
            raise IcasepError(executors.WORKER_CRASH_MESSAGE)
        counter_file.write(b".")


def process_recording(job: Job) -> JobRecord:
    """Separate the recording or reuse its result. A retry after a crash may replace its own result."""
    os.environ.setdefault("ICASEP_THREADS", str(job.thread_count))
    settings, input_file, directory = job.settings, job.input_file, job.output_directory
    with translate_system_errors():
        if not input_file.is_file():
            raise InputError(
                f"Cannot read {input_file}: the worker finds no regular file there. Check the path."
            )
        fingerprint = resume.compute_fingerprint([input_file], job.settings_hash)
        if settings.skip_existing and (
            report := resume.find_reusable_report(directory, fingerprint, settings.destination.overwrite)
        ):
            return summarize_report(report, directory) | {"skipped": True}

        is_retry = (manifest.read_existing_report(directory) or {}).get("fingerprint") == fingerprint
        destination = replace(
            settings.destination,
            directory=directory,
            overwrite=settings.allows_replacement or is_retry,
            fingerprint=fingerprint,
        )
        if job.faulty_channel_names:
            report = separate_excluded_run(
                input_file,
                job.faulty_channel_names,
                settings.separation,
                destination,
                settings.joint_model_directory,
            )
        elif settings.joint:
            report = apply_saved_model(
                settings.joint_model_directory, [input_file], destination, settings.separation.read_options
            )
        else:
            report = separate_recording(
                [input_file], settings.separation, destination, reference_path=settings.reference_path
            )
    return summarize_report(report, directory) | {"skipped": False}
