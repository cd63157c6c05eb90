"""The training data of a stream: its latest update blocks, without silence, long gaps or noise bursts."""

from collections import deque
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.streaming.schedule import HISTORY_BLOCK_COUNT

MAX_GAP_FRACTION = 0.25
# A block is a burst if a channel's range exceeds this multiple of the upper quartile over the blocks.
BURST_RANGE_RATIO = 30


class UpdateBlock(NamedTuple):
    samples: Array
    """Of shape (channel_count, block_length)."""
    peak_to_peak: Array
    """Each channel's range."""

    @property
    def is_channel_active(self) -> Array:
        return self.peak_to_peak > 0


class BlockHistory:
    """The last `HISTORY_BLOCK_COUNT` update blocks that contain a signal."""

    def __init__(self, is_audio: bool) -> None:
        # Other signals may have DC offsets that would exhaust the precision of float32.
        self._dtype = np.float32 if is_audio else np.float64
        self.blocks: deque[UpdateBlock] = deque(maxlen=HISTORY_BLOCK_COUNT)

    def append(self, samples: Array) -> UpdateBlock | None:
        """Store a block and return it. Return None if it is silent or has too many gaps."""
        peak_to_peak = np.fmax.reduce(samples, 1) - np.fmin.reduce(samples, 1)
        is_active = peak_to_peak > 0
        if not is_active.any() or np.isnan(samples[is_active]).any(0).mean() > MAX_GAP_FRACTION:
            return None
        stored = np.where(is_active[:, None], samples, 0).astype(self._dtype, order="C")
        self.blocks.append(UpdateBlock(stored, peak_to_peak))
        return self.blocks[-1]

    def truncate(self, block_count: int) -> None:
        """Discard all but the latest `block_count` blocks."""
        self.blocks = deque(list(self.blocks)[-block_count:], HISTORY_BLOCK_COUNT)

    def select_training_blocks(self, is_channel_required: Array | None = None) -> list[Array]:
        """Select the blocks that are not bursts and have the same active channels as a reference block.

        The reference is the latest block in which every required channel is active, or else the latest.
        """
        if not self.blocks:
            return []
        complete_blocks = [
            block
            for block in self.blocks
            if is_channel_required is None or block.is_channel_active[is_channel_required].all()
        ]
        reference = (complete_blocks or self.blocks)[-1]
        blocks = [
            block for block in self.blocks if (block.is_channel_active == reference.is_channel_active).all()
        ]
        upper_quartile = np.quantile([block.peak_to_peak for block in blocks], 0.75, axis=0, method="lower")
        max_range = BURST_RANGE_RATIO * upper_quartile
        return [block.samples for block in blocks if not (block.peak_to_peak > max_range).any()]
