"""`--joint`: fit one model to the concatenation of all recordings, such as the runs of one subject."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from icasep import registry
from icasep.commands import staging
from icasep.commands.batch.run_selection import measure_channel_stds, select_runs, strip_unit
from icasep.commands.output import Destination, compute_gains, record_gains
from icasep.commands.separate import build_matched_report, read_input, write_fit
from icasep.commands.settings import SeparationSettings
from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.channels import Channel, compute_unit_factor
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.spool import spool_blocks
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_list
from icasep.io import writing
from icasep.io.recording import FileLayout, Recording
from icasep.report import storage
from icasep.report.document import Report


@limit_blas_threads()
def fit_joint_model(
    files: Sequence[Path],
    settings: SeparationSettings,
    destination: Destination,
    reference_path: Path | None,
    notify: Callable[[str], None],
) -> None:
    """Fit the fault-free runs among `files`, and save the model without any sources."""
    all_runs, channel_stds = _read_run_metadata(files, settings)
    selection = select_runs(all_runs, channel_stds)
    if selection.dropped_names:
        notify(
            "The joint model excludes the channels that too many recordings lack or have no usable signal "
            f"on: {format_list(selection.dropped_names)}."
        )
    runs = [run for run, faulty in zip(all_runs, selection.faulty_names, strict=True) if not faulty]
    excluded_runs: list[dict[str, Any]] = [
        {"index": files.index(run.files[0]), "file": str(run.files[0]), "channels": names}
        for run, names in zip(all_runs, selection.faulty_names, strict=True)
        if names
    ]
    for record in excluded_runs:
        names = format_list(record["channels"])
        notify(f"The joint model excludes {record['file']}, which has no usable signal on {names}.")
    channels = [replace(channel, bad=False) for channel in selection.channels]
    recording, run_boundaries = _concatenate_runs(runs, channels, settings)
    format = writing.select_source_format(runs[0], destination.format)
    fit = _repeat_exclusions_per_run(settings, run_boundaries, recording.sample_rate).fit(recording)
    fit, report = build_matched_report(fit, recording, reference_path)
    record_gains(report, compute_gains(destination.scale, format, fit.sources, fit.model))
    report["input"]["files"] = [str(file) for file in recording.files]
    report["input"]["excluded_runs"] = excluded_runs
    report["fingerprint"] = destination.fingerprint
    with staging.stage_directory(
        destination.directory, overwrite=destination.overwrite, inputs=files
    ) as staged_directory:
        storage.save_result(staged_directory, report, fit.model)


@limit_blas_threads()
def separate_excluded_run(
    file: Path,
    faulty_names: Sequence[str],
    settings: SeparationSettings,
    destination: Destination,
    model_path: Path,
) -> Report:
    """Separate a run by itself, because the model at `model_path` needs its channels `faulty_names`."""
    recording = read_input([file], settings, destination)
    bare_names = set(map(strip_unit, faulty_names))
    recording.channels = [
        replace(channel, bad=channel.bad or strip_unit(channel.name) in bare_names)
        for channel in recording.channels
    ]
    fit = settings.fit(recording)
    try:
        fit, report = build_matched_report(fit, recording, model_path)
    except InputError:  # A model with filters cannot be compared without all of its channels.
        fit, report = build_matched_report(fit, recording, None)
    message = (
        f"There is no usable signal on {format_list(faulty_names)}, which the joint model needs, so this "
        "recording was fitted by itself, and its sources may differ from the joint ones. To use one model "
        "for every recording, select the other channels with --channels."
    )
    report["warnings"].insert(0, WarningRecord("excluded_run", message).to_dict())
    if report["verdict"] == "separated":
        report["verdict"] = "partial"
    return write_fit(fit, report, recording, [file], settings, destination)


def _read_run_metadata(
    files: Sequence[Path], settings: SeparationSettings
) -> tuple[list[Recording], list[Array]]:
    """Read each run, and keep only its metadata, its first sample and its channels' standard deviations.

    An unreadable run fails in its own job.
    """
    runs, channel_stds = [], []
    n_components = settings.options.get("n_components")
    for file in files:
        with suppress(InputError):
            run = settings.read([file])
            first_sample = InMemorySignal(run.signal.read(0, 1).copy())
            channel_stds.append(measure_channel_stds(run, None if n_components == "auto" else n_components))
            runs.append(
                replace(run, signal=first_sample, layout=FileLayout(), byte_source=None, files=[file])
            )
    if not runs:
        settings.read([files[0]])  # Raises the first file's error.
    for run in runs:
        if run.sample_rate != runs[0].sample_rate:
            raise InputError(
                f"{runs[0].files[0]} and {run.files[0]} have different sample rates, so they cannot be "
                "fitted together. Resample them, or select one rate's files with --include."
            )
    return runs, channel_stds


def _concatenate_runs(
    runs: list[Recording], channels: list[Channel], settings: SeparationSettings
) -> tuple[Recording, list[int]]:
    """Concatenate `channels` of all runs in the units of `channels`, loading one run at a time.

    Also returns the index of each run's first sample, followed by the total sample count.
    """
    names = [channel.name for channel in channels]
    run_boundaries = [0]
    discontinuities: list[int] = []
    marked_ranges: dict[str, list[Array]] = {}

    def read_blocks() -> Iterator[Array]:
        for metadata in runs:
            run = settings.read_options.read_recording(metadata.files, model_names=names)
            channel_pairs = zip(run.channels, channels, strict=True)
            unit_factors = np.array([[compute_unit_factor(*pair)] for pair in channel_pairs])
            for start, stop in iterate_block_ranges(run.signal):
                yield run.signal.read(start, stop) * unit_factors
            offset = run_boundaries[-1]
            discontinuities.extend(offset + index for index in (0, *run.discontinuities))
            for reason, intervals in run.marked_intervals.items():
                marked_ranges.setdefault(reason, []).append(offset + intervals.ranges)
            run_boundaries.append(offset + run.signal.sample_count)

    dtype = np.result_type(*{run.signal.read(0, 1).dtype for run in runs})
    signal = spool_blocks(read_blocks(), len(channels), dtype)
    recording = replace(
        runs[0],
        signal=signal,
        channels=channels,
        marked_intervals={
            reason: IntervalSet(signal.sample_count, np.vstack(ranges))
            for reason, ranges in marked_ranges.items()
        },
        discontinuities=discontinuities[1:],
        files=[run.files[0] for run in runs],
    )
    return recording, run_boundaries


def _repeat_exclusions_per_run(
    settings: SeparationSettings, run_boundaries: list[int], sample_rate: float | None
) -> SeparationSettings:
    """Convert the intervals of `--exclude`, which count from the start of each run, to concatenated time."""
    intervals = registry.resolve_options(settings.method, settings.options)["exclude"]
    if not (intervals and sample_rate):
        return settings
    boundary_seconds = [boundary / sample_rate for boundary in run_boundaries]
    shifted_intervals = [
        (run_start + start, run_stop if stop is None else min(run_start + stop, run_stop))
        for run_start, run_stop in pairwise(boundary_seconds)
        for start, stop in intervals
        if run_start + start < run_stop
    ]
    return replace(settings, options=settings.options | {"exclude": shifted_intervals or intervals})
