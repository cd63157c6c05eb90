"""`icasep export`: write a saved model in the format of MNE or EEGLAB."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from icasep.commands import staging
from icasep.errors import InputError, OptionError, WarningRecord
from icasep.io.formats import get_mne_format
from icasep.io.mne.decomposition import Decomposition
from icasep.io.mne.reading import open_mne_file
from icasep.io.units import assign_unit
from icasep.report import storage
from icasep.report.document import parse_channels

MNE_ICA_SUFFIXES = ("-ica.fif", "_ica.fif", "-ica.fif.gz", "_ica.fif.gz")


def export_model(
    model_path: Path, output_path: Path, overwrite: bool = False, unit: str | None = None
) -> list[WarningRecord]:
    """Convert a saved model. The suffix of `output_path` selects the format.

    `unit` is that of the channels that state none. Returns any warnings.
    """
    is_mne_output = output_path.name.endswith(MNE_ICA_SUFFIXES)
    if not is_mne_output and output_path.suffix != ".mat":
        raise OptionError(
            f"-o needs a name that ends in -ica.fif for MNE, or .mat for EEGLAB, not {output_path.name}."
        )
    report, model = storage.load_result(model_path)
    input_record = report["input"]
    input_files = [Path(name) for name in input_record["files"]]
    channels, warnings = assign_unit(parse_channels(report), unit)
    decomposition = Decomposition(
        model,
        channels,
        input_record["rank"],
        input_record["sample_rate"],
        input_record["samples"],
        report["iterations"],
        _read_mne_info(input_files) if is_mne_output else None,
    )
    protected_paths = [storage.resolve_report_path(model_path), *input_files]
    with staging.stage_file(output_path, overwrite=overwrite, inputs=protected_paths) as staged_path:
        if is_mne_output:
            warnings += decomposition.save_for_mne(staged_path)
        else:
            decomposition.save_for_eeglab(staged_path)
    return warnings


def _read_mne_info(input_files: list[Path]) -> Any:
    """Return the `mne.Info` of the fitted recording, or None if MNE cannot read it at its stored path."""
    if input_files and get_mne_format(input_files[0]):
        with suppress(InputError, OSError), open_mne_file(input_files[0]) as instance:
            return instance.info
    return None
