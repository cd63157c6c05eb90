"""Writes FIF, BrainVision and EEGLAB files, block by block."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import Signal, scale_channels
from icasep.errors import OutputError, WarningRecord
from icasep.formatting import format_list
from icasep.io.byte_source import get_file_identity
from icasep.io.formats import get_mne_format, get_sidecar_paths
from icasep.io.mne import brainvision, eeglab
from icasep.io.mne.channel_info import build_info, compute_si_factors, rename_channels_for_fif, require_units
from icasep.io.mne.dependency import import_optional, use_quiet_mne
from icasep.io.mne.instances import MneLayout, copy_mne_instance
from icasep.io.mne.reading import is_epochs_path, list_recording_files
from icasep.io.recording import FileLayout, Recording
from icasep.io.timeline import read_timeline

# FIF stores the date in seconds since 1970, as a signed 32-bit integer.
MAX_FIF_TIMESTAMP_SECONDS = 2**31 - 1


def check_mne_output(format: str, recording: Recording, path: Path | None = None) -> None:
    """Raise, before the fit, the errors that would prevent `write_mne_file` from writing to `path`.

    Without `path`, the sources are written, which have no unit.
    """
    input_layout = recording.layout
    import_optional()
    if format == "eeglab":
        import_optional("eeglabio")
    if path is None:
        return
    if not path.suffix.islower():
        raise OutputError(f"MNE accepts the suffix {path.suffix} only in lower case. Give -o such a name.")
    is_epoched = isinstance(input_layout, MneLayout) and input_layout.is_epoched
    if is_epochs_path(path) and not is_epoched:
        raise OutputError(f"{path.name} is a name for epochs. Give -o a name that ends in _raw.fif.")
    if not (isinstance(input_layout, MneLayout) and input_layout.path):
        if format == "eeglab":  # It stores every channel in microvolts.
            require_units(recording.channels)
        build_info(recording.channels, 1)
        return
    if is_epoched and not (
        is_epochs_path(path) or (format == "eeglab" and eeglab.is_copyable_header(input_layout.path))
    ):
        raise OutputError(f"Epochs cannot be written to {path.name}. Give -o a name that ends in -epo.fif.")
    input_identities = set(
        map(get_file_identity, list_recording_files(input_layout.instance, input_layout.path))
    )
    for output_path in (path, *get_sidecar_paths(path)):
        if get_file_identity(output_path) in input_identities:
            raise OutputError(
                f"{output_path} is part of the input, and is never overwritten. Give -o another name."
            )


def write_mne_file(
    mixture: Mixture, path: Path, format: str, input_layout: FileLayout
) -> list[WarningRecord]:
    """Write `mixture` as "fif", "brainvision" or "eeglab".

    If it has the selected channels of an MNE input, that input's other channels and metadata are kept.
    """
    with use_quiet_mne() as mne:
        if isinstance(input_layout, MneLayout) and mixture.channel_names == input_layout.selected_names:
            if input_layout.is_epoched and format == "fif":
                epochs = copy_mne_instance(input_layout, mixture.signal)
                warnings = rename_channels_for_fif(epochs)
                epochs.save(path)
                return warnings
            if not input_layout.is_epoched and format != "eeglab":
                eeglab.restore_start_time(input_layout.instance, input_layout.path)
            signal = input_layout.replace_selected_channels(mixture.signal)
            return _write_instance(input_layout.instance, signal, path, format, input_layout.path)

        signal = scale_channels(mixture.signal, compute_si_factors(mixture.channels))
        sample_rate = mixture.sample_rate or 1
        info = build_info(mixture.channels, sample_rate)
        events, start_time, first_sample = read_timeline(input_layout)
        info.set_meas_date(start_time)
        raw = _make_lazy_raw(info, signal, first_sample)
        if events:
            onsets, durations, descriptions = map(np.array, zip(*events, strict=True))
            raw.set_annotations(mne.Annotations(onsets / sample_rate, durations / sample_rate, descriptions))
        return _write_instance(raw, signal, path, format, None)


def _write_instance(
    instance: Any, signal: Signal, path: Path, format: str, input_path: Path | None
) -> list[WarningRecord]:
    """Write the metadata of `instance` with the samples of `signal`. `input_path` is the instance's file."""
    if format == "fif":
        raw = _make_lazy_raw(instance.info, signal, instance.first_samp)
        _copy_annotations(instance, raw)
        is_double = input_path and get_mne_format(input_path) == "fif" and instance.orig_format == "double"
        start_time, warnings = raw.info["meas_date"], rename_channels_for_fif(raw)
        if start_time and abs(start_time.timestamp()) > MAX_FIF_TIMESTAMP_SECONDS:
            raw.set_meas_date(None)
            message = f"{path.name} cannot store the date {start_time:%Y-%m-%d}. BrainVision and EEGLAB can."
            warnings.append(WarningRecord("converted", message))
        raw.save(path, fmt="double" if is_double else "single")
        return warnings
    write_header = brainvision.write_headers if format == "brainvision" else eeglab.write_header
    data_file = write_header(instance, path, input_path)
    data_file.write(signal)
    if data_file.has_copied_header:
        return []
    messages = _describe_lost_metadata(instance, path.name, format, input_path)
    return [WarningRecord("converted", message) for message in messages]


def _make_lazy_raw(info: Any, signal: Signal, first_sample: int) -> Any:
    """Wrap `signal` in a Raw that reads on demand, so that MNE can save it without loading it."""

    class SignalRaw(import_optional().io.BaseRaw):  # type: ignore[misc]
        def _read_segment_file(
            self, output: Array, channel_indices: Any, file_index: int, start: int, stop: int, *_: Any
        ) -> None:
            output[:] = signal.read(start - first_sample, stop - first_sample)[channel_indices]

    last_sample = first_sample + signal.sample_count - 1
    return SignalRaw(info.copy(), first_samps=[first_sample], last_samps=[last_sample])


def _copy_annotations(source_raw: Any, target_raw: Any) -> None:
    annotations = source_raw.annotations.copy()
    if annotations.orig_time is None:
        # Without a date, MNE returns onsets from the start of acquisition, but sets them from sample 0.
        annotations.onset -= source_raw.first_time
    target_raw.set_annotations(annotations)


def _describe_lost_metadata(raw: Any, file_name: str, format: str, input_path: Path | None) -> Iterator[str]:
    """Yield a message for each item that a newly built BrainVision or EEGLAB header cannot store."""
    if bad_names := raw.info["bads"]:
        yield f"{file_name} cannot mark {format_list(bad_names)} as bad. A FIF file can."
    if projector_names := [projector["desc"] for projector in raw.info["projs"] if not projector["active"]]:
        yield f"{file_name} cannot store inactive projectors: {format_list(projector_names)}. A FIF file can."
    if format == "brainvision" and (names := brainvision.list_unpositioned_electrodes(raw)):
        yield (
            f"{file_name} stores no positions, because there is none for {format_list(names)}. "
            "FIF and EEGLAB keep them."
        )
    if format == "brainvision" and (names := brainvision.list_channels_misread_as_eeg(raw)):
        yield (
            f"{file_name} stores no channel types, so {format_list(names)} will be read as EEG. "
            "FIF and EEGLAB keep them."
        )
    if input_path and get_mne_format(input_path) == format:
        yield f"Of the input's header, {file_name} holds only the channels, their positions and the events."
