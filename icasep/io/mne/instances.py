"""Conversion of MNE's Raw and Epochs objects to recordings, and back. Epochs are concatenated in time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.channel_subset import replace_channels
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.spool import spool_blocks
from icasep.errors import InputError, OptionError
from icasep.io.channel_labels import make_unique_names
from icasep.io.channel_roles import ChannelRole
from icasep.io.formats import FORMATS, MNE_FAMILY
from icasep.io.housekeeping import find_housekeeping_channels
from icasep.io.mne.annotations import extract_intervals
from icasep.io.mne.channel_info import extract_channels
from icasep.io.mne.dependency import use_quiet_mne
from icasep.io.recording import FileLayout, Recording
from icasep.io.selection import ChannelSelection

# The channel types that MNE's ICA fits. EOG, ECG and other types serve as references, and are not modified.
DATA_CHANNEL_KINDS = {
    *("eeg", "mag", "grad", "csd", "seeg", "ecog", "dbs", "hbo", "hbr"),
    *("fnirs_cw_amplitude", "fnirs_fd_ac_amplitude", "fnirs_fd_phase", "fnirs_od"),
}
# MNE converts a counter that is declared in millivolts or microvolts to volts.
SI_SCALE_FACTORS = 1, 1e3, 1e6


@dataclass
class MneLayout(FileLayout):
    """A Raw or Epochs `instance`, from the file at `path`, or passed in by the caller if that is None."""

    instance: Any
    selected_indices: list[int]
    path: Path | None

    @property
    def is_epoched(self) -> bool:
        return hasattr(self.instance, "drop_log")

    @property
    def channel_names(self) -> list[str]:
        return make_unique_names(self.instance.ch_names)

    @property
    def selected_names(self) -> list[str]:
        names = self.channel_names
        return [names[index] for index in self.selected_indices]

    @property
    def has_events(self) -> bool:
        return self.is_epoched or len(self.instance.annotations) > 0

    def reread(self, selection: ChannelSelection) -> Recording | None:
        return None if self.path else convert_mne_instance(self.instance, selection)

    def get_passthrough_names(self, format: str) -> list[str]:
        return self.channel_names if FORMATS[format].family is MNE_FAMILY else []

    def check_output_rate(self, sample_rate: float | None) -> None:
        original_rate = self.instance.info["sfreq"]
        if sample_rate != original_rate:
            raise OptionError(
                f"The recording's events and filter settings are defined at {original_rate:g} Hz. "
                "Leave out --rate, or write another format."
            )

    def make_signal(self, channel_indices: list[int]) -> Signal:
        """Return a view of these channels. It reads through MNE, so it is not thread-safe."""
        signal_class = _EpochsSignal if self.is_epoched else _RawSignal
        return signal_class(self.instance, channel_indices)

    def replace_selected_channels(self, signal: Signal) -> Signal:
        """Return a view of all channels, with `signal` in place of the selected ones."""
        full_signal = self.make_signal(list(range(len(self.instance.ch_names))))
        return replace_channels(full_signal, self.selected_indices, signal)


class _RawSignal(Signal):
    def __init__(self, raw: Any, channel_indices: list[int]) -> None:
        self._raw = raw
        self._channel_indices = channel_indices
        self.channel_count = len(channel_indices)
        self.sample_count = int(raw.n_times)

    def read(self, start: int, stop: int) -> Array:
        return np.asarray(self._raw.get_data(self._channel_indices, start, stop))


class _EpochsSignal(Signal):
    def __init__(self, epochs: Any, channel_indices: list[int]) -> None:
        self._epochs = epochs
        self._channel_indices = channel_indices
        self._epoch_length = len(epochs.times)
        self.channel_count = len(channel_indices)
        self.sample_count = len(epochs) * self._epoch_length

    def read(self, start: int, stop: int) -> Array:
        first_epoch, offset = divmod(start, self._epoch_length)
        epoch_slice = slice(first_epoch, math.ceil(stop / self._epoch_length))
        epochs = self._epochs.get_data(self._channel_indices, item=epoch_slice)
        return np.hstack(epochs)[:, offset : offset + stop - start]


def convert_mne_instance(
    instance: Any, selection: ChannelSelection, path: Path | None = None, format: str = "fif"
) -> Recording:
    """Convert a Raw or Epochs object, in SI units. By default, only good data channels are selected."""
    with use_quiet_mne() as mne:
        if not isinstance(instance, mne.io.BaseRaw | mne.BaseEpochs):
            raise InputError(f"An MNE input must be Raw or Epochs, not {type(instance).__name__}.")
        if isinstance(instance, mne.BaseEpochs) and not instance.preload:
            # The number of epochs is unknown until the rejection criteria have been applied.
            instance = instance.copy().drop_bad()
        channels = extract_channels(instance.info)
        names = [channel.name for channel in channels]
        skip_reasons = _find_skip_reasons(instance.info)
        candidates = [index for index in range(len(names)) if index not in skip_reasons]
        all_channels = MneLayout(instance, candidates, path)
        _check_samples(all_channels.make_signal([0]))
        skip_reasons |= find_housekeeping_channels(
            names, candidates, all_channels.make_signal, SI_SCALE_FACTORS
        )
        selection, warnings = selection.adapt_to_roles(names, skip_reasons)
        selected_indices, skipped = selection.resolve_indices(names, skip_reasons)
        layout = MneLayout(instance, selected_indices, path)
        signal = _load_signal(layout.make_signal(selected_indices), in_memory=instance.preload)
    marked_intervals, discontinuities = ({}, []) if layout.is_epoched else extract_intervals(instance)
    return Recording(
        signal,
        [channels[index] for index in selected_indices],
        float(instance.info["sfreq"]),
        marked_intervals,
        discontinuities,
        files=[path] if path else [],
        format=format,
        layout=layout,
        skipped=skipped,
        warnings=warnings,
    )


def _find_skip_reasons(info: Any) -> dict[int, str]:
    """Return why each channel that is not selected by default is skipped, by channel index."""
    kinds = info.get_channel_types()
    reasons = {}
    if DATA_CHANNEL_KINDS.intersection(kinds):
        reasons = {
            index: f"of type {kind}" for index, kind in enumerate(kinds) if kind not in DATA_CHANNEL_KINDS
        }
    reasons |= {index: ChannelRole.TRIGGER for index, kind in enumerate(kinds) if kind == "stim"}
    return reasons | {info["ch_names"].index(name): "marked bad" for name in info["bads"]}


def _check_samples(signal: Signal) -> None:
    if not signal.sample_count:
        raise InputError("It has no samples. If it is an Epochs object, all epochs were rejected.")
    if np.iscomplexobj(signal.read(0, 1)):
        raise InputError("Its values are complex. Pass the recording as it was before the Hilbert transform.")


def _load_signal(signal: Signal, in_memory: bool) -> Signal:
    """Copy a view of an MNE object to a thread-safe signal, in memory or spooled."""
    if in_memory:
        return InMemorySignal(signal.read(0, signal.sample_count))
    blocks = (signal.read(start, stop) for start, stop in iterate_block_ranges(signal))
    return spool_blocks(blocks, signal.channel_count)


def copy_mne_instance(layout: MneLayout, signal: Signal) -> Any:
    """Return a preloaded copy of the Raw or Epochs, with `signal` in place of the selected channels."""
    with use_quiet_mne():
        instance = layout.instance.copy().load_data()
        if layout.is_epoched:
            return _replace_epoch_data(instance, layout.selected_indices, signal)
        for start, stop in iterate_block_ranges(signal):
            instance[layout.selected_indices, start:stop] = signal.read(start, stop)
        return instance


def _replace_epoch_data(epochs: Any, channel_indices: list[int], signal: Signal) -> Any:
    data = signal.read(0, signal.sample_count).reshape(len(channel_indices), len(epochs), -1).swapaxes(0, 1)
    baseline_start, baseline_end = epochs.baseline or (np.inf, np.inf)
    is_baseline = (baseline_start <= epochs.times) & (epochs.times <= baseline_end)
    if is_baseline.any():
        # Each baseline keeps its mean, which is no longer zero if the epochs were filtered or decimated.
        baseline_change = data[..., is_baseline] - epochs.get_data(channel_indices)[..., is_baseline]
        data = data - baseline_change.mean(2, keepdims=True)
    return epochs.apply_function(lambda _: data, picks=channel_indices, channel_wise=False)
