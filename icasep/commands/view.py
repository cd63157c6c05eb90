"""`icasep view`: write report.html for a saved result."""

from pathlib import Path

import numpy as np

from icasep.commands import manifest, staging
from icasep.commands.html_report import render_html_report
from icasep.commands.read_options import ReadOptions
from icasep.commands.saved_model import SavedModel
from icasep.commands.source_files import list_source_files, read_source_file
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import IcasepError, InputError, OutputError
from icasep.report.clean_command import find_input_files
from icasep.report.html import separation_page


@limit_blas_threads()
def write_html_report(result_path: Path, overwrite: bool = False) -> Path:
    """Write the page beside the result's report.json, and return its path."""
    saved = SavedModel.load(result_path)
    directory = saved.path.parent
    html_path = directory / manifest.HTML_REPORT_FILENAME
    _check_page(html_path, overwrite)

    sources = _read_unscaled_sources(saved, directory)
    original_mixture = _read_original_audio(saved, directory)
    mixture = original_mixture or saved.model.remix(sources)
    html = render_html_report(saved.report, sources, mixture, directory, original_mixture is None)
    with staging.stage_file(html_path, overwrite=overwrite, inputs=[]) as staged_path:
        staged_path.write_bytes(html)
        if _check_page(html_path, overwrite) is manifest.FileState.UNVERIFIED:
            staging.back_up_file(html_path)
    return html_path


def _check_page(html_path: Path, overwrite: bool) -> manifest.FileState | None:
    """Return the state of the existing page, if any. Raise `OutputError` if it may not be replaced."""
    if not html_path.is_file():
        return None
    state = manifest.classify_result_files(html_path.parent, [html_path.name])[html_path.name]
    staging.reject_protected_files({html_path: state})
    if not overwrite:
        raise OutputError(f"{html_path} exists. Open it, or pass --overwrite to regenerate it.")
    return state


def _read_unscaled_sources(saved: SavedModel, directory: Path) -> Signal:
    """Read the result's source files, and divide out their gains to restore unit variance."""
    gains = saved.gains
    signals = [read_source_file(file).signal for file in list_source_files(saved.report, directory)]
    if not saved.report["outputs"]:
        raise InputError(
            f"{directory} contains a model and no sources. View a result that it was applied to."
        )
    if sum(signal.channel_count for signal in signals) != len(gains):
        raise InputError(f"{directory} does not contain the sources that its report lists. Separate again.")
    return MappedSignal(StackedSignal(signals), lambda block: (block / gains[:, None]).astype(np.float32))


def _read_original_audio(saved: SavedModel, directory: Path) -> Signal | None:
    """Return the input, or None if it is not playable audio, is unreadable, or has changed in length."""
    input_record = saved.report["input"]
    files = find_input_files(saved.report, directory)
    if not (separation_page.is_playable_audio(saved.report) and files):
        return None
    options = input_record.get("read_with", {})
    read_options = ReadOptions(input_record["sample_rate"], options.get("encoding"), "transpose" in options)
    try:
        signal = read_options.read_recording(files, model_names=saved.channel_names).signal
    except IcasepError:
        return None
    return signal if signal.sample_count == input_record["samples"] else None
