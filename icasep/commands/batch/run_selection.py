"""The runs and channels of a joint model, selected so that a fault in one run does not affect the others."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel, compute_unit_factor
from icasep.errors import InputError
from icasep.io.channel_labels import split_unit
from icasep.io.recording import Recording
from icasep.pipeline.preprocessing import scan_mixture

# A channel is flat if its standard deviation is below this fraction of what the other runs predict.
MIN_RELATIVE_STD = 0.01


class RunSelection(NamedTuple):
    channels: list[Channel]
    """The channels of the joint model."""
    dropped_names: list[str]
    """The other channels of any run."""
    faulty_names: list[list[str]]
    """For each run, those of `channels` that it cannot supply. Only runs with none are fitted."""


def measure_channel_stds(run: Recording, n_components: float | None) -> Array:
    """Return the standard deviations, of shape (channel_count,). A bad, empty or railed channel has 0."""
    with suppress(InputError):
        stds: Array = np.sqrt(np.diag(scan_mixture(run, [], n_components).covariance))
        return stds
    # A run can be too short to scan, and still contribute samples to the joint fit.
    return np.where([channel.bad for channel in run.channels], 0, np.nan)


def select_runs(runs: Sequence[Recording], channel_stds: Sequence[Array]) -> RunSelection:
    """Select the channels that most runs have, and the runs in which all of them are usable.

    If that is less than half of the runs, select every run, and the channels that are usable in all.
    """
    channel_by_name: dict[str, Channel] = {}
    for run in runs:
        for channel in run.channels:
            channel_by_name.setdefault(strip_unit(channel.name), channel)
    run_counts = Counter[str]()
    for run in runs:
        # A reader may skip a flat channel, which the run nevertheless has.
        run_counts.update({*map(strip_unit, [*run.channel_names, *(item.name for item in run.skipped)])})
    channels = [channel for name, channel in channel_by_name.items() if 2 * run_counts[name] > len(runs)]
    for run in runs:
        if sum(2 * run_counts[strip_unit(name)] > len(runs) for name in run.channel_names) < 2:
            raise InputError(
                f"{run.files[0]} shares fewer than two channels with most of the recordings. "
                "--joint is for recordings from the same sensors; select those with --include."
            )

    aligned_stds = [_align_stds(run, stds, channels) for run, stds in zip(runs, channel_stds, strict=True)]
    is_faulty = _find_faulty_channels(np.array(aligned_stds))
    is_selected = ~is_faulty.all(0)
    if 2 * is_faulty[:, is_selected].any(1).sum() > len(runs):
        is_selected = ~is_faulty.any(0)
    if is_selected.sum() < 2:
        raise InputError(
            "Fewer than two channels are usable in all the recordings. Select fault-free ones with --include."
        )
    selected = [channels[index] for index in np.flatnonzero(is_selected)]
    return RunSelection(
        selected,
        [channel.name for channel in channel_by_name.values() if channel not in selected],
        [[selected[index].name for index in np.flatnonzero(row)] for row in is_faulty[:, is_selected]],
    )


@cache
def strip_unit(name: str) -> str:
    """Remove the unit from a column name such as `Fp1 (uV)`."""
    return split_unit(name)[0]


def _align_stds(run: Recording, stds: Array, channels: Sequence[Channel]) -> list[float]:
    """Put `stds` in the order and units of `channels`. A missing channel, or another quantity, has 0."""
    index_by_name = {strip_unit(name): index for index, name in enumerate(run.channel_names)}
    aligned = []
    for channel in channels:
        index = index_by_name.get(strip_unit(channel.name))
        factor = None if index is None else compute_unit_factor(run.channels[index], channel)
        aligned.append(float(factor * stds[index]) if factor else 0.0)
    return aligned


def _find_faulty_channels(stds: Array) -> Array:
    """Flag the zero or negligible entries of `stds`, of shape (run_count, channel_count). NaN is unknown."""
    levels = np.nan_to_num(stds)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Channels differ in gain and runs in level, so both are divided out.
        ratios = levels / np.quantile(levels, 0.5, axis=0, method="higher")
        ratios = np.nan_to_num(ratios, nan=1, posinf=1)
        ratios /= np.quantile(ratios, 0.5, axis=1, method="lower", keepdims=True)
    is_faulty: Array = (stds == 0) | ((stds > 0) & (ratios < MIN_RELATIVE_STD))
    return is_faulty
