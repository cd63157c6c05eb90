"""Running a whole array through `icasep.Stream`."""

import struct
from typing import NamedTuple

import numpy as np

from icasep import Stream


class StreamRun(NamedTuple):
    outputs: np.ndarray
    stream: Stream
    max_lag: int
    """The largest number of samples by which the output lagged the input."""


def run_stream(mixture, sample_rate=None, block_length=997, **options):
    """Process `mixture`, of shape (sample_count, channel_count), in blocks, then flush."""
    stream = Stream(mixture.shape[1], sample_rate, **options)
    blocks, output_length, max_lag = [], 0, 0
    for start in range(0, len(mixture), block_length):
        blocks.append(stream.process(mixture[start : start + block_length]))
        output_length += len(blocks[-1])
        max_lag = max(max_lag, min(start + block_length, len(mixture)) - output_length)
    return StreamRun(np.vstack([*blocks, stream.flush()]), stream, max_lag)


def encode_padded_24_bit_wav(words):
    """Encode 32-bit `words` of shape (sample_count, 2) with the header of `arecord -f S24_LE`."""
    data = words.astype("<i4").tobytes()
    fields = (b"RIFF", 36 + len(data), b"WAVEfmt ", 16, 1, 2, 8000, 64_000, 8, 24, b"data", len(data))
    return struct.pack("<4sI8sIHHIIHH4sI", *fields) + data
