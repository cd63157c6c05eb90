"""The read and fit settings that `separate`, `batch` and `clean` share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icasep.commands.read_options import ReadOptions
from icasep.errors import InputError
from icasep.formatting import format_list, format_option
from icasep.ica.optimize.iteration import ProgressCallback
from icasep.io.positions import ElectrodePositions, assign_positions
from icasep.io.recording import Recording
from icasep.pipeline.fit import FitResult, fit_mixture
lazy from icasep.io.rttm import read_rttm


@dataclass(frozen=True)
class SeparationSettings:
    """How to read a recording and fit a model to it."""

    method: str = "auto"
    options: dict[str, Any] = field(default_factory=dict)
    """The options that differ from the method's defaults."""
    channel_selection: str | None = None
    """Channel names, numbers or ranges, such as `Fp1,3,5-8`."""
    sample_rate: float | None = None
    encoding: str | None = None
    transpose: bool = False
    positions: ElectrodePositions | None = None
    unit: str | None = None
    """The unit of the channels that state none."""
    diarization_path: Path | None = None
    """An RTTM file that guides the separation."""

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.sample_rate, self.encoding, self.transpose, self.unit)

    def read(self, inputs: list[Path]) -> Recording:
        """Read the selected channels of one recording, which may be stored in several files."""
        recording = self.read_options.read_recording(inputs, channels=self.channel_selection)
        if self.positions:
            recording.channels = assign_positions(recording.channels, self.positions)
        return recording

    def fit(self, recording: Recording, progress: ProgressCallback | None = None) -> FitResult:
        """Centre, whiten and separate `recording`."""
        if len(recording.channel_names) < 2 and recording.skipped:
            raise InputError(_format_single_channel_error(recording))
        file_ids = [*(file.stem, file.name, file.name.partition(".")[0]) for file in recording.files]
        diarization = read_rttm(self.diarization_path, file_ids) if self.diarization_path else None
        return fit_mixture(recording, self.method, self.options, progress, diarization)


def _format_single_channel_error(recording: Recording) -> str:
    skipped = [name if name == reason else f"{name} ({reason})" for name, reason in recording.skipped]
    option = format_option("channels")
    if any(warning.code == "mixed_rates" for warning in recording.warnings):
        remedy = f"Resample the channels to one rate, or select two of the same rate with {option}."
    else:
        remedy = f"Select more with {option} or, if each channel is in its own file, pass all the files."
    return (
        f"Only {recording.channel_names[0]} remains, and separation needs at least two channels. "
        f"Skipped: {format_list(skipped)}. {remedy}"
    )
