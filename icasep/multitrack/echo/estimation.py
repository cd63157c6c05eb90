"""The echo of every channel, estimated one block at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.resampling import SlicedSignal
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.spool import spool_blocks
from icasep.multitrack.echo.path_search import find_echo_paths
lazy from icasep.multitrack.echo.block_canceller import BlockCanceller

MAX_BLOCK_SECONDS = 60
# This bounds the memory above 48 kHz.
MAX_BLOCK_SAMPLES = 2_880_000
# On each side of a block. It covers the longest delay and its reverberation.
CONTEXT_SECONDS = 2


class Echo(Signal):
    """What to subtract from each channel. It is zero in the channels that have no echo.

    The estimates are stored one block of one channel after another, so memory does not grow with their count.
    """

    def __init__(self, mixture: Signal, channels: list[int], block_length: int, blocks: Signal) -> None:
        self.channel_count, self.sample_count = mixture.channel_count, mixture.sample_count
        self._channels, self._block_length, self._blocks = channels, block_length, blocks

    def read(self, start: int, stop: int) -> Array:
        values, length = np.zeros((self.channel_count, stop - start), np.float32), self._block_length
        for block in range(start // length, math.ceil(stop / length)):
            first, last = max(start, block * length), min(stop, (block + 1) * length)
            for row, channel in enumerate(self._channels):
                offset = (block * (len(self._channels) - 1) + row) * length
                values[channel, first - start : last - start] = self._blocks.read(
                    first + offset, last + offset
                )
        return values


def estimate_echo(mixture: Signal, sample_rate: float, reference_channels: Sequence[int]) -> Echo | None:
    """Estimate the sound of `reference_channels`, and the delayed copies of other channels, in each channel.

    Returns
    -------
    Echo of shape (channel_count, sample_count), or None if there is no reference and no delayed path.
    """
    microphones = [channel for channel in range(mixture.channel_count) if channel not in reference_channels]
    paths = find_echo_paths(mixture, sample_rate, microphones)
    sources = {
        channel: channel_sources
        for channel in microphones
        if (
            channel_sources := [
                *reference_channels,
                *(path.source for path in paths if path.channel == channel),
            ]
        )
    }
    if not sources:
        return None
    block_count = math.ceil(mixture.sample_count / min(MAX_BLOCK_SECONDS * sample_rate, MAX_BLOCK_SAMPLES))
    block_length, context = (
        math.ceil(mixture.sample_count / block_count),
        round(CONTEXT_SECONDS * sample_rate),
    )

    def iterate_blocks() -> Iterator[Array]:
        for start in range(0, mixture.sample_count, block_length):
            first, last = max(start - context, 0), min(start + block_length + context, mixture.sample_count)
            block = SlicedSignal(mixture, first, last - first)
            for echo in BlockCanceller(block, sample_rate, sources, reference_channels).iterate_echoes():
                yield InMemorySignal(echo[None]).read_padded(start - first, start - first + block_length)

    return Echo(mixture, list(sources), block_length, spool_blocks(iterate_blocks(), 1, np.float32))
