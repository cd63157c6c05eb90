"""The choice of the channels that are fitted jointly, which bounds the cost per channel."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.multitrack.channel_grouping import ChannelGrouping

MAX_INPUT_COUNT = 32
# A larger set is divided into clusters of up to this many outputs.
MAX_CLUSTER_SIZE = 16
# A source is left out of a cluster if its crosstalk is below this fraction of every output's.
MIN_CROSSTALK_SHARE = 3e-4


class ChannelSet(NamedTuple):
    """Channels that are fitted jointly."""

    inputs: list[int]
    outputs: list[int]
    """The inputs whose crosstalk estimate comes from this fit."""


def build_channel_sets(grouping: ChannelGrouping, is_recording: Array) -> list[ChannelSet]:
    """Build sets with one channel per source, so that every recording channel is the output of one set.

    Vacant channels get a set of their own, and so do not affect the other channels' filters.
    """
    groups = [[channel for channel in group if is_recording[channel]] for group in grouping.groups]
    groups = [group for group in groups if group]
    channel_sets = [
        ChannelSet(
            inputs=[group[index % len(group)] for group in groups],
            outputs=[
                group[index]
                for group in groups
                if index < len(group) and group[0] not in grouping.distant_channels
            ],
        )
        for index in range(max(map(len, groups), default=0))
    ]
    vacant_channels = [channel for channel in grouping.vacant_channels if is_recording[channel]]
    if channel_sets and vacant_channels:
        channel_sets.append(ChannelSet(channel_sets[0].inputs + vacant_channels, vacant_channels))
    return [
        channel_set for channel_set in channel_sets if channel_set.outputs and len(channel_set.inputs) > 1
    ]


def split_channel_set(channel_set: ChannelSet, coupling: Array, source_power: Array) -> list[ChannelSet]:
    """Divide a set into clusters of nearby outputs, each with the sources that it hears most.

    Parameters
    ----------
    coupling : ndarray of shape (channel_count, channel_count)
        Entry [i, j] is the power of source j in channel i, relative to its power in its own channel.
    source_power : ndarray of shape (channel_count,)
        The power of each source in its own channel, during the segment.
    """
    if len(channel_set.inputs) <= MAX_INPUT_COUNT:
        return [channel_set]
    crosstalk = coupling * source_power
    shares = crosstalk / (crosstalk.sum(1, keepdims=True) + 1e-30)
    proximity = np.sqrt(coupling * coupling.T)
    remaining, clusters = list(channel_set.outputs), []
    for cluster_count in range(-(-len(remaining) // MAX_CLUSTER_SIZE), 0, -1):
        # Starting from the most isolated channel leaves no scattered ones for the last cluster.
        outputs = [min(remaining, key=lambda channel: proximity[channel, remaining].sum())]
        size = len(remaining) // cluster_count
        remaining.remove(outputs[0])
        while len(outputs) < size:
            outputs.append(remaining.pop(int(proximity[np.ix_(remaining, outputs)].sum(1).argmax())))
        importance = shares[outputs].max(0)
        others = sorted({*channel_set.inputs} - {*outputs}, key=lambda channel: -importance[channel])
        sources = [
            channel
            for channel in others[: MAX_INPUT_COUNT - size]
            if importance[channel] > MIN_CROSSTALK_SHARE
        ]
        clusters.append(ChannelSet(outputs + sources, outputs))
    return [cluster for cluster in clusters if len(cluster.inputs) > 1]
