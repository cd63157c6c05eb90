"""The role of each channel: a scalp sensor, an auxiliary electrode, or a sensor of another quantity."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from icasep.biosignal.positions import compute_scalp_positions, locate_bipolar_channels
from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel, compute_unit_factor

SCALP_KINDS = ("eeg", "meg", "mag", "grad")
AUXILIARY_KINDS = ("eog", "ecg", "emg")
# The lower forehead, from F7 round to F8, on the unit sphere.
MIN_PERIOCULAR_Y = 0.5
MAX_PERIOCULAR_Z = 0.58
_ELECTROMAGNETIC_CHANNELS = [Channel("", unit) for unit in ("V", "T", "T/m")]
_ABDOMINAL_PATTERN = re.compile(r"(?<![a-z])(abd|[af]e[ck]g|fo?etal)", re.IGNORECASE)
_MOTION_SENSOR_PATTERN = re.compile(r"(?<![a-z])(acc|gyr)", re.IGNORECASE)


class Montage(NamedTuple):
    """Every array has one entry, or one row, per channel."""

    names: list[str]
    kinds: Array
    """`Channel.kind`, or an empty string."""
    positions: Array
    """See `compute_scalp_positions` and `locate_bipolar_channels`."""
    is_scalp: Array
    is_other_quantity: Array
    """Whether the channel measures neither a voltage nor a magnetic field, as an accelerometer does."""

    @property
    def is_physiological(self) -> bool:
        """Whether any channel is known to be on a body."""
        return bool(self.is_scalp.any() or np.isin(self.kinds, AUXILIARY_KINDS).any())

    @property
    def is_abdominal(self) -> bool:
        """Whether the names are those of abdominal ECG. A single such name may be a breathing belt."""
        return (
            not self.is_scalp.any() and sum(bool(_ABDOMINAL_PATTERN.search(name)) for name in self.names) > 1
        )

    @property
    def is_auxiliary(self) -> Array:
        """EOG, ECG, EMG and other sensors, if they accompany scalp channels or are a minority."""
        is_non_neural: Array = np.isin(self.kinds, AUXILIARY_KINDS) | self.is_other_quantity
        return is_non_neural & (self.is_scalp.any() or is_non_neural.mean() < 0.5)

    @property
    def is_periocular(self) -> Array:
        """EOG channels, and scalp channels on the lower forehead."""
        _, y, z = self.positions.T
        is_on_forehead = self.is_scalp & (y > MIN_PERIOCULAR_Y) & (z < MAX_PERIOCULAR_Z)
        is_periocular: Array = (self.kinds == "eog") | is_on_forehead
        return is_periocular


def build_montage(channels: Sequence[Channel]) -> Montage:
    kinds = np.array([channel.kind or "" for channel in channels])
    positions = compute_scalp_positions(channels)
    positions = np.where(np.isnan(positions), locate_bipolar_channels(channels), positions)
    is_scalp = np.isin(kinds, SCALP_KINDS) | ((kinds == "") & np.isfinite(positions[:, 0]))
    is_other_quantity = ~is_scalp & np.array([_is_other_quantity(channel) for channel in channels])
    return Montage([channel.name for channel in channels], kinds, positions, is_scalp, is_other_quantity)


def _is_other_quantity(channel: Channel) -> bool:
    if channel.kind in AUXILIARY_KINDS:
        return False
    is_electromagnetic = any(compute_unit_factor(channel, other) for other in _ELECTROMAGNETIC_CHANNELS)
    return bool(_MOTION_SENSOR_PATTERN.search(channel.name)) or not is_electromagnetic
