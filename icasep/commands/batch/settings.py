"""The settings that a batch applies to every recording."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from icasep import registry
from icasep.commands.batch.discovery import JOINT_MODEL_DIRECTORY
from icasep.commands.output import Destination
from icasep.commands.settings import SeparationSettings
from icasep.report import storage


@dataclass(frozen=True)
class BatchSettings:
    separation: SeparationSettings
    destination: Destination
    """Its directory is the root of the output tree."""
    reference_path: Path | None = None
    """The result given to `--match`."""
    skip_existing: bool = False
    joint: bool = False

    @property
    def joint_model_directory(self) -> Path:
        return self.destination.directory / JOINT_MODEL_DIRECTORY

    @property
    def allows_replacement(self) -> bool:
        return self.destination.overwrite or self.skip_existing

    def make_paths_absolute(self) -> BatchSettings:
        """Return settings for a worker, which may have another working directory."""
        return replace(
            self,
            destination=replace(self.destination, directory=self.destination.directory.absolute()),
            reference_path=self.reference_path and self.reference_path.absolute(),
        )

    def compute_hash(self) -> str:
        """Hash everything but the input that affects a result. Stored fingerprints depend on this layout."""
        separation, destination = self.separation, self.destination
        reference_mixing = None
        if self.reference_path:
            reference_report, _ = storage.load_result(self.reference_path)
            reference_mixing = reference_report["mixing"]
        fit_options = registry.resolve_options(separation.method, separation.options)
        *parse_options, unit = separation.read_options
        read_options = [separation.channel_selection, *parse_options, separation.positions]
        read_options += [unit] if unit else []
        write_options = [destination.scale, destination.format, destination.html]
        values = [separation.method, fit_options, read_options, write_options, reference_mixing]
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
