"""The options that control how an input file is parsed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from icasep.io import reading
from icasep.io.recording import Recording
from icasep.io.units import assign_unit


class ReadOptions(NamedTuple):
    """`--rate`, `--encoding`, `--transpose` and `--unit`."""

    sample_rate: float | None = None
    encoding: str | None = None
    transpose: bool = False
    unit: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the report's `read_with`: the options that are needed to read the input identically."""
        options = {
            "rate": self.sample_rate,
            "encoding": self.encoding,
            "transpose": self.transpose,
            "unit": self.unit,
        }
        return {name: value for name, value in options.items() if value}

    def read_recording(
        self, paths: Sequence[Path], *, channels: str | None = None, model_names: Sequence[str] | None = None
    ) -> Recording:
        """Call `reading.read_recording` with these options."""
        recording = reading.read_recording(
            paths,
            channels=channels,
            model_names=model_names,
            sample_rate=self.sample_rate,
            encoding=self.encoding,
            transpose=self.transpose,
        )
        recording.channels, unit_warnings = assign_unit(recording.channels, self.unit)
        recording.warnings += unit_warnings
        return recording
