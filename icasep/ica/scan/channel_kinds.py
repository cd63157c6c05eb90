"""Signal levels by channel kind.

Channels of one kind have comparable levels. Magnetometers and gradiometers, for example, do not.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel


def get_channel_kinds(channels: Sequence[Channel]) -> list[Hashable]:
    return [channel.kind for channel in channels]


def compute_rms_by_kind(variances: Array, channel_kinds: Sequence[Hashable]) -> Array:
    """Compute, for each channel, the root mean variance of the non-constant channels of its kind.

    `variances` and the result have shape (channel_count,). A constant channel gets 1.
    """
    rms = np.ones(len(variances))
    for kind in set(channel_kinds):
        is_member = np.array([channel_kind == kind for channel_kind in channel_kinds]) & (variances > 0)
        if is_member.any():
            rms[is_member] = np.sqrt(variances[is_member].mean())
    return rms
