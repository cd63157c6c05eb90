"""The steps of crosstalk estimation for synchronised channels: echo, crosstalk in the room, and the audit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal, scale_channels
from icasep.dsp.spool import spool_blocks
from icasep.ica.audit.segments import UnreliableSegment, collect_unreliable_segments
from icasep.multitrack.canceller import SegmentedCanceller
from icasep.multitrack.channel_grouping import ChannelGrouping, group_channels
from icasep.multitrack.crosstalk_audit import CrosstalkAudit, audit_crosstalk
from icasep.multitrack.echo.estimation import estimate_echo
from icasep.multitrack.gap_suppression import estimate_gap_residual
from icasep.multitrack.levels import ChannelLevels, measure_levels
from icasep.multitrack.proximity import is_close_microphone
from icasep.multitrack.segmentation import iterate_segments
from icasep.multitrack.states import RESIDUAL_CODE, ChannelResult, ChannelState

# The crosstalk over the remaining sound, in a channel that the others predict. Below this range it has a
# source, and above it nothing of its own. In between it is an overhead or room microphone.
AMBIENT_RANGE_DB = (6, 15)


class ChannelLayout(NamedTuple):
    """What is known of the channels before they are analysed."""

    recorded: Sequence[IntervalSet]
    """For each channel, the samples that its recorder covers. It is zero elsewhere."""
    stereo_pairs: Sequence[Sequence[int]] = ()
    """The two channel indices of each stereo file."""
    reference_channels: Sequence[int] = ()
    """The channels that are only subtracted from the others."""


def estimate_crosstalk(
    mixture: Signal,
    sample_rate: float,
    layout: ChannelLayout,
    progress: Callable[[float], None],
    max_reduction_db: float | None = None,
) -> tuple[Signal | None, list[ChannelResult], list[UnreliableSegment]]:
    """Return what to subtract from the channels, or None if they have one source, and the audit's results."""
    channel_count = mixture.channel_count
    levels = measure_levels(mixture, sample_rate)
    direct_inputs = _find_direct_inputs(mixture, levels, layout.reference_channels)
    microphones = mixture
    if echo := estimate_echo(mixture, sample_rate, direct_inputs):
        is_microphone = np.isin(range(channel_count), direct_inputs, invert=True)
        microphones = scale_channels(_combine_signals(np.subtract, mixture, echo), is_microphone)
        levels = measure_levels(microphones, sample_rate)
    grouping = group_channels(microphones, sample_rate, levels, layout.stereo_pairs)
    states = _get_initial_states(grouping, channel_count)

    crosstalk: Signal | None = echo
    if len(grouping.groups) > 1:
        segments = iterate_segments(microphones, sample_rate, levels, grouping, layout.recorded)
        canceller = SegmentedCanceller(microphones, sample_rate, levels, layout.recorded)
        room = spool_blocks(canceller.iterate_crosstalk(segments, progress), channel_count, np.float32)
        crosstalk = room if echo is None else _combine_signals(np.add, room, echo)
    # The other states have no target, or are meant to hold several sources.
    has_target = np.array([state is ChannelState.NO_CROSSTALK for state in states])
    has_target[list(layout.reference_channels)] = False
    for channel in direct_inputs:
        states[channel] = ChannelState.NO_CROSSTALK
    if crosstalk is None:
        return None, _assign_source_indices([ChannelResult(state) for state in states], grouping), []

    audit = audit_crosstalk(
        mixture, crosstalk, sample_rate, grouping.groups + [[each] for each in direct_inputs]
    )
    for channel in grouping.vacant_channels:
        if AMBIENT_RANGE_DB[0] <= audit.before_db[channel] < AMBIENT_RANGE_DB[1]:
            states[channel] = ChannelState.AMBIENT
            audit = audit.restore_channel(channel)
    audit = audit.add_residual(estimate_gap_residual(layout.recorded))
    if max_reduction_db is not None:
        audit = audit.limit_reduction(max_reduction_db)
    audit = audit._replace(has_failed=audit.has_failed & has_target, is_audible=audit.is_audible & has_target)
    results = [_summarize_channel(audit, channel, state) for channel, state in enumerate(states)]
    results = _assign_source_indices(results, grouping)
    return audit.crosstalk, results, collect_unreliable_segments(audit.edges, audit.has_failed, RESIDUAL_CODE)


def _assign_source_indices(
    results: Sequence[ChannelResult], grouping: ChannelGrouping
) -> list[ChannelResult]:
    indices = {channel: index for index, group in enumerate(grouping.groups) for channel in group}
    return [result._replace(source_index=indices.get(channel)) for channel, result in enumerate(results)]


def _find_direct_inputs(mixture: Signal, levels: ChannelLevels, references: Sequence[int]) -> list[int]:
    """Find the channels that hear no other: steady ones, and references that are not close microphones."""
    others = [channel for channel in range(mixture.channel_count) if channel not in references]
    playback = [
        channel for channel in references if not is_close_microphone(mixture, levels, channel, others)
    ]
    steady = [channel for channel in levels.find_steady_channels() if channel in others]
    return playback + (steady if len(steady) < len(others) else [])


def _combine_signals(operation: np.ufunc, first: Signal, second: Signal) -> Signal:
    stacked = StackedSignal([first, second])
    return MappedSignal(stacked, lambda block: operation(*np.split(block, 2)), first.channel_count)


def _get_initial_states(grouping: ChannelGrouping, channel_count: int) -> list[ChannelState]:
    """Return the state that each channel has if no crosstalk is found in it."""
    states = dict.fromkeys(grouping.mixdown_channels, ChannelState.MIXDOWN)
    states |= dict.fromkeys(grouping.vacant_channels, ChannelState.VACANT)
    for group in grouping.groups:
        shares_only_source = len(grouping.groups) == 1 and len(group) > 1
        state = ChannelState.SAME_SOURCE if shares_only_source else ChannelState.NO_CROSSTALK
        states |= dict.fromkeys(group, state)
    states |= dict.fromkeys(grouping.distant_channels, ChannelState.NOT_CLOSE)
    return [states.get(channel, ChannelState.SILENT) for channel in range(channel_count)]


def _summarize_channel(audit: CrosstalkAudit, channel: int, state: ChannelState) -> ChannelResult:
    is_changed, is_audible = bool(audit.is_changed[channel]), bool(audit.is_audible[channel])
    if not (is_changed or is_audible or audit.has_failed[:, channel].any()):
        return ChannelResult(state)
    before_db, after_db = (round(float(row[channel]), 1) for row in (audit.before_db, audit.after_db))
    if not is_changed:
        state = ChannelState.NOT_CLEANED
    elif state is not ChannelState.VACANT or before_db < AMBIENT_RANGE_DB[0]:
        state = ChannelState.CLEANED
    return ChannelResult(state, before_db, after_db, is_audible)
