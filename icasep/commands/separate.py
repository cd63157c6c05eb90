"""`icasep separate`: read a recording, fit a model, and write the sources and the report."""

from pathlib import Path

from icasep.commands.output import Destination, compute_gains, write_result
from icasep.commands.settings import SeparationSettings
from icasep.dsp.threads import limit_blas_threads
from icasep.ica.optimize.iteration import ProgressCallback
from icasep.io.recording import Recording
from icasep.pipeline.fit import FitResult
from icasep.pipeline.guide import check_guided_options
from icasep.report.document import Report, build_report
lazy from icasep.commands.matching import match_to_reference


@limit_blas_threads()
def separate_recording(
    inputs: list[Path],
    settings: SeparationSettings,
    destination: Destination,
    progress: ProgressCallback | None = None,
    *,
    reference_path: Path | None = None,
) -> Report:
    """Separate one recording, and return the report that was written.

    Parameters
    ----------
    inputs : list of Path
        The files of the recording; `-` is standard input.
    settings : SeparationSettings
        The read options, the method and its options.
    destination : Destination
        Where, and in which format and scale, the sources are written.
    progress : callable, optional
        Receives each entry of the convergence history.
    reference_path : Path, optional
        A saved result whose source order and signs are to be followed.
    """
    if settings.diarization_path:
        check_guided_options(settings.method, settings.options)
        # The file may be the speakers.rttm of the result that would be replaced.
        destination.check_writable([settings.diarization_path])
    recording = read_input(inputs, settings, destination)
    fit, report = build_matched_report(settings.fit(recording, progress), recording, reference_path)
    return write_fit(fit, report, recording, inputs, settings, destination)


def read_input(inputs: list[Path], settings: SeparationSettings, destination: Destination) -> Recording:
    """Read the recording, and fail before the fit if its result could not be written."""
    destination.check_writable(inputs)
    recording = settings.read(inputs)
    n_components = settings.options.get("n_components")
    is_count = isinstance(n_components, int | float) and n_components >= 1
    has_speakers = settings.method == "room" or settings.diarization_path is not None
    destination.check_result(
        recording, int(n_components or 0) if is_count else None, has_speakers=has_speakers
    )
    return recording


def write_fit(
    fit: FitResult,
    report: Report,
    recording: Recording,
    inputs: list[Path],
    settings: SeparationSettings,
    destination: Destination,
) -> Report:
    """Write the sources of `fit` with `report`, and return the completed report."""
    report["input"]["read_with"] = settings.read_options.to_dict()
    gains = compute_gains(destination.scale, destination.select_format(recording), fit.sources, fit.model)
    return write_result(report, fit.model, fit.sources, gains, recording, destination, inputs)


def build_matched_report(
    fit: FitResult, recording: Recording, reference_path: Path | None
) -> tuple[FitResult, Report]:
    """Return the fit, reordered to match the result at `reference_path` if there is one, and its report."""
    if reference_path is None:
        return fit, build_report(fit, recording.warnings)
    fit, match_record, match_warnings = match_to_reference(fit, recording, reference_path)
    return fit, build_report(fit, [*recording.warnings, *match_warnings]) | {"matched": match_record}
