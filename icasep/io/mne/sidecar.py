"""The binary data file that accompanies a BrainVision or EEGLAB header."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.signal import Signal

VOLTS_PER_MICROVOLT = 1e-6


class DataFile(NamedTuple):
    """What a header that has been written declares about its data file."""

    path: Path
    resolutions: Array
    """The SI value of one stored unit, with shape (channel_count,)."""
    has_copied_header: bool
    """Whether the header is a copy of the input's, with all of its metadata."""

    def write(self, signal: Signal) -> None:
        """Write `signal`, which is in SI units, as interleaved little-endian float32."""
        with self.path.open("wb") as file:
            for start, stop in iterate_block_ranges(signal):
                file.write(np.ascontiguousarray(signal.read(start, stop).T / self.resolutions, "<f4").data)
