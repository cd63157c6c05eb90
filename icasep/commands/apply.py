"""`icasep apply`: separate a recording with a saved model."""

from pathlib import Path

from icasep.commands.output import Destination, write_result
from icasep.commands.read_options import ReadOptions
from icasep.commands.saved_model import SavedModel
from icasep.dsp.threads import limit_blas_threads
from icasep.report import storage
from icasep.report.document import Report


@limit_blas_threads()
def apply_saved_model(
    model_path: Path, inputs: list[Path], destination: Destination, read_options: ReadOptions
) -> Report:
    """Write the sources of a new recording, and return its report.

    The report has the saved model and its convergence history, and the verdict on the new recording.
    """
    protected_paths = [*inputs, storage.resolve_report_path(model_path)]
    destination.check_writable(protected_paths)
    saved = SavedModel.load(model_path)
    recording = read_options.read_recording(inputs, model_names=saved.channel_names)
    saved.check_sample_rate(recording)
    destination.check_result(recording, len(saved.gains), has_speakers=saved.model.has_speakers)
    report, _, sources = saved.apply(recording)
    report["input"]["read_with"] = read_options.to_dict()
    return write_result(report, saved.model, sources, saved.gains, recording, destination, protected_paths)
