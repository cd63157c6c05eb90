"""Read the tracks, cancel their crosstalk, and write each one under its original file name."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from icasep.commands import manifest, staging
from icasep.commands.debleed.options import DebleedOptions, check_total_channel_count
from icasep.commands.debleed.session import Session, TrackOutput
from icasep.commands.html_report import translate_html_errors
from icasep.commands.speaker_files import write_speaker_files
from icasep.dsp.signal import Signal
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import InputError, OptionError, WarningRecord
from icasep.ica.optimize.iteration import ProgressCallback
from icasep.ica.scan.audio_detection import MIN_AUDIO_RATE_HZ
from icasep.io import reading, writing
from icasep.io.audio.layout import BITS_BY_SUBTYPE, FLOAT_SUBTYPES, AudioLayout
from icasep.io.byte_source import STANDARD_STREAM, get_file_identity
from icasep.io.multifile import is_audio_recording
from icasep.io.recording import Recording
from icasep.report import storage
from icasep.report.document import Report
lazy from icasep.io.audio.retimed_copy import read_start_seconds, write_retimed_copy
lazy from icasep.report.html.debleed_page import render_debleed_page

# The peak limit of an integer format is one step below full scale, at no more than this resolution.
PEAK_LIMIT_BITS = 16


@limit_blas_threads()
def debleed_files(
    inputs: list[Path],
    output_directory: Path,
    options: DebleedOptions,
    *,
    references: Sequence[Path] = (),
    overwrite: bool = False,
    html: bool = False,
    progress: ProgressCallback | None = None,
) -> Report:
    """Write the cleaned tracks and their report to `output_directory` atomically, and return the report."""
    report_progress = progress or (lambda entry: None)
    all_inputs = [*inputs, *references]
    options.validate(len(inputs), len(references))
    _check_file_names(inputs)
    _check_references(inputs, references)
    _check_output_directory(inputs, all_inputs, output_directory, overwrite, html)
    all_recordings = _read_all_audio(all_inputs)
    recordings = all_recordings[: len(inputs)]
    _check_writable(recordings, sync=options.sync)

    session = Session(
        recordings,
        all_recordings[len(inputs) :],
        options,
        lambda fraction: report_progress({"cleaning": f"{fraction:.0%}"}),
    )
    report = session.report
    report["input"]["from_result"] = manifest.make_relative_paths(all_inputs, output_directory)

    with staging.stage_directory(
        output_directory, overwrite=overwrite, inputs=all_inputs
    ) as staging_directory:
        staged_paths = [staging_directory / path.name for path in inputs]
        originals = []
        for index, (recording, path) in enumerate(zip(recordings, staged_paths, strict=True)):
            report_progress({"writing": path.name})
            output = session.render_output(index, _get_peak_limit(recording))
            for code, message in _write_track(recording, output, path, recordings[0]):
                session.add_warning(index, code, message)
            if html:
                originals.append(
                    output.retiming.map_signal(recording.signal) if output.retiming else recording.signal
                )
        report["outputs"] += write_speaker_files(
            session.merge_speaker_segments(), inputs[0].stem, staging_directory
        )
        if html:
            page = _render_page(report, originals, staged_paths)
            (staging_directory / manifest.HTML_REPORT_FILENAME).write_bytes(page)
            report["outputs"].append(manifest.HTML_REPORT_FILENAME)
        storage.save_result(staging_directory, report)
    return report


def _check_file_names(inputs: Sequence[Path]) -> None:
    if STANDARD_STREAM in inputs:
        raise OptionError("debleed writes each track under its input's file name, so it needs files, not -.")
    # Many file systems are case-insensitive.
    reserved_names = (storage.REPORT_FILENAME, manifest.HTML_REPORT_FILENAME, *manifest.SPEAKER_FILENAMES)
    owner_by_name: dict[str, Path | str] = dict.fromkeys(reserved_names, "the report")
    for path in inputs:
        if (name := path.name.casefold()) in owner_by_name:
            raise InputError(
                f"{path} and {owner_by_name[name]} would both be written as {path.name}. "
                "Give each track once, with a unique file name."
            )
        owner_by_name[name] = path


def _check_references(inputs: Sequence[Path], references: Sequence[Path]) -> None:
    identities = [get_file_identity(path) for path in inputs]
    for path in references:
        if path == STANDARD_STREAM:
            raise OptionError("--reference needs a file, not -.")
        identity = get_file_identity(path)
        if identity and identity in identities:
            raise OptionError(
                f"--reference {path} is given twice. Give each file once, as a track or as a reference."
            )
        identities.append(identity)


def _check_output_directory(
    inputs: Sequence[Path], all_inputs: Sequence[Path], output_directory: Path, overwrite: bool, html: bool
) -> None:
    """Raise the errors that staging would raise, before any processing time is spent."""
    output_names = [path.name for path in inputs] + ([manifest.HTML_REPORT_FILENAME] if html else [])
    output_names += manifest.SPEAKER_FILENAMES
    staging.check_not_inputs([output_directory / name for name in output_names], all_inputs)
    staging.check_output_directory(output_directory, overwrite, all_inputs, output_names)


def _render_page(report: Report, originals: Sequence[Signal], paths: Sequence[Path]) -> bytes:
    """Render the page from the files at `paths`, and close them, because Windows renames no open file."""
    with translate_html_errors(), ExitStack() as open_files:
        recordings = [reading.read_recording([path]) for path in paths]
        for recording in recordings:
            assert recording.byte_source
            open_files.enter_context(recording.byte_source.file)
        cleaned_signals = [recording.signal for recording in recordings]
        return render_debleed_page(report, originals, cleaned_signals)


def _read_all_audio(paths: Sequence[Path]) -> list[Recording]:
    """Read the files, but decode no more of them once the channel limit is exceeded."""
    recordings = []
    for path in paths:
        recordings.append(_read_audio(path))
        check_total_channel_count(sum(recording.signal.channel_count for recording in recordings))
    return recordings


def _read_audio(path: Path) -> Recording:
    recording = reading.read_recording([path])
    if not is_audio_recording(recording):
        raise InputError(
            f"{path} is not audio of {MIN_AUDIO_RATE_HZ} Hz or more. For other signals, use `icasep clean`."
        )
    return recording


def _check_writable(recordings: Sequence[Recording], *, sync: bool) -> None:
    """Raise the errors that writing would raise, before any processing time is spent."""
    for index, recording in enumerate(recordings):
        assert isinstance(recording.layout, AudioLayout)
        if sync and index > 0:
            recording.layout.check_retimable(recording.files[0])
        writing.check_recording_output(recording, recording.files[0])


def _write_track(
    recording: Recording, output: TrackOutput, path: Path, first: Recording
) -> list[WarningRecord]:
    if output.retiming is None:
        return writing.rewrite_recording(recording, output.signal, path)
    assert isinstance(recording.layout, AudioLayout)
    assert isinstance(first.layout, AudioLayout)
    start_seconds = read_start_seconds(first.layout)
    return write_retimed_copy(recording.layout, output.signal, path, output.retiming.map_index, start_seconds)


def _get_peak_limit(recording: Recording) -> float:
    """Return the largest sample that the format holds. One larger peak would attenuate the whole file."""
    layout = recording.layout
    assert isinstance(layout, AudioLayout)
    if layout.subtype in FLOAT_SUBTYPES:
        return np.inf
    bit_depth = min(BITS_BY_SUBTYPE.get(layout.subtype, PEAK_LIMIT_BITS), PEAK_LIMIT_BITS)
    return 1 - 2.0 ** (1 - bit_depth)
