"""`icasep mix`: write a test mixture of known sources, with its ground truth."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from icasep.commands import staging
from icasep.commands.escaping import escape_unprintable
from icasep.commands.source_files import SourceSet, read_mixing_matrix, read_sources
from icasep.dsp.arrays import Array
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import InputError, OptionError, WarningRecord
from icasep.ica import simulation
from icasep.ica.scaling import compute_common_gain
from icasep.io import reading, writing
from icasep.io.formats import FORMATS


@dataclass(frozen=True)
class MixSettings:
    """The mixing system. Without a matrix or impulse responses, a random matrix is drawn."""

    matrix_path: Path | None = None
    channel_count: int | None = None
    snr_db: float | None = None
    max_delay_samples: int = 0
    response_paths: tuple[Path, ...] = ()
    """One multichannel impulse response per source."""
    seed: int = 0

    @property
    def input_files(self) -> list[Path]:
        return [*self.response_paths, *([self.matrix_path] if self.matrix_path else [])]

    def validate(self) -> None:
        if self.response_paths and (self.matrix_path or self.max_delay_samples):
            raise OptionError("--response defines the whole mixing system. Omit --matrix and --delay.")
        if self.matrix_path and self.channel_count:
            raise OptionError("--matrix already has one row per channel. Omit --sensors.")
        if self.snr_db is not None and np.isnan(self.snr_db):
            raise OptionError("--snr must be a number of decibels.")


class _OutputPaths(NamedTuple):
    mixture: Path
    images: Path
    record: Path


@limit_blas_threads()
def mix_files(
    source_paths: list[Path], output_path: Path, settings: MixSettings, overwrite: bool = False
) -> dict[str, Any]:
    """Write the mixture, NAME.mixing.json and, if it is convolutive, the source images in its first channel.

    Returns the record that `--json` prints.
    """
    settings.validate()
    is_audio = FORMATS[writing.get_output_format(output_path)].is_audio
    staging.check_output_file(output_path, overwrite, source_paths)
    sources = read_sources(source_paths)

    rng = np.random.default_rng(settings.seed)
    filters = _create_filters(sources, settings, rng)
    paths = _OutputPaths(
        mixture=output_path,
        images=output_path.with_suffix(f".images{output_path.suffix}"),
        record=output_path.with_suffix(".mixing.json"),
    )
    signals = {paths.mixture: simulation.simulate_mixture(sources.signal, filters, settings.snr_db, rng)}
    if not simulation.is_instantaneous(filters):
        signals[paths.images] = simulation.compute_source_images(sources.signal, filters)
    gain = compute_common_gain(signals.values()) if is_audio else 1.0

    record = {
        "sources": sources.names,
        "samples": sources.signal.sample_count,
        "seed": settings.seed,
        "snr_db": settings.snr_db,
        "mixing": None if settings.response_paths else (gain * filters.sum(2)).tolist(),
        "delays": np.abs(filters).argmax(2).tolist(),
        "responses": [str(path) for path in settings.response_paths],
    }
    names = {
        paths.mixture: [f"channel_{i + 1}" for i in range(len(filters))],
        paths.images: [escape_unprintable(name) for name in sources.names],
    }
    outputs = {
        path: Mixture(_apply_gain(signal, gain), make_channels(names[path]), sources.sample_rate)
        for path, signal in signals.items()
    }
    warnings = _write_outputs(outputs, record, paths, [*sources.files, *settings.input_files], overwrite)
    return record | {
        "outputs": [str(path) for path in (*outputs, paths.record)],
        "trimmed": sources.is_truncated,
        "warnings": [warning.to_dict() for warning in dict.fromkeys(warnings)],
    }


def _create_filters(sources: SourceSet, settings: MixSettings, rng: np.random.Generator) -> Array:
    """Return the mixing filters, of shape (channel_count, source_count, tap_count)."""
    source_count = sources.signal.channel_count
    source_stds = simulation.compute_standard_deviations(sources.signal)
    if source_count < 2:
        raise InputError("A mixture needs at least two sources. Pass more files.")
    if not (source_stds > 0).all():
        raise InputError(f"{sources.names[int(np.argmin(source_stds > 0))]} is silent or constant. Omit it.")

    if settings.response_paths:
        responses, channel_count = _read_impulse_responses(settings, sources)
        return simulation.stack_impulse_responses(responses, channel_count, source_stds)
    if settings.matrix_path:
        mixing = read_mixing_matrix(settings.matrix_path)
        if mixing.shape[1] != source_count:
            raise InputError(
                f"{settings.matrix_path} has {mixing.shape[1]} columns for {source_count} sources."
            )
    else:
        mixing = simulation.draw_mixing_matrix(settings.channel_count or source_count, source_stds, rng)
    return simulation.draw_delay_filters(mixing, settings.max_delay_samples, rng)


def _read_impulse_responses(settings: MixSettings, sources: SourceSet) -> tuple[list[Signal], int]:
    """Return one impulse response per source, and the number of its channels to use."""
    paths, source_count = settings.response_paths, sources.signal.channel_count
    if len(paths) != source_count:
        raise InputError(f"{source_count} sources need {source_count} responses, not {len(paths)}.")
    responses = [reading.read_recording([path]) for path in paths]
    channel_count = settings.channel_count or responses[0].signal.channel_count
    for path, response in zip(paths, responses, strict=True):
        if response.signal.channel_count < channel_count:
            raise InputError(
                f"{path} has {response.signal.channel_count} channels, and {channel_count} are needed."
            )
        if response.sample_rate not in (None, sources.sample_rate):
            raise InputError(f"The sample rate of {path} differs from that of the sources. Resample it.")
    return [response.signal for response in responses], channel_count


def _apply_gain(signal: Signal, gain: float) -> Signal:
    return LinearTransformSignal(signal, gain * np.eye(signal.channel_count))


def _write_outputs(
    outputs: dict[Path, Mixture],
    record: dict[str, Any],
    paths: _OutputPaths,
    inputs: list[Path],
    overwrite: bool,
) -> list[WarningRecord]:
    """Write the signals and the JSON record, which replace the unchanged sidecars of a previous mixture."""
    sidecars = [path for path in (*outputs, paths.record) if path != paths.mixture]
    staging.check_sidecars(paths.mixture, sidecars, overwrite, inputs)
    previous_files = _list_previous_sidecars(paths)
    staging.reject_unmanaged_files(
        [path for path in sidecars if path.exists() and path not in previous_files]
    )
    warnings: list[WarningRecord] = []
    with staging.stage_file(paths.mixture, overwrite=overwrite, inputs=inputs) as staged_path:
        for path, mixture in outputs.items():
            warnings += writing.write_mixture(mixture, staged_path.with_name(path.name))
        staged_path.with_name(paths.record.name).write_text(json.dumps(record, indent=2) + "\n", "utf-8")
    return warnings


def _list_previous_sidecars(paths: _OutputPaths) -> list[Path]:
    """List the record and the images file, if a previous run of `mix` wrote them."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        match json.loads(paths.record.read_bytes()):
            case {"mixing": _, "snr_db": _, "delays": delays, "responses": responses}:
                has_images = (responses or any(map(any, delays))) and paths.images.is_file()
                return [paths.record, paths.images] if has_images else [paths.record]
    return []
