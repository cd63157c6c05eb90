"""Linear PCM: conversion between bytes and arrays, and a signal that reads samples in place from a file.

A method makes many passes over the data, and each pass would take two to three times as long with soundfile.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.io.byte_source import ByteSource


class SampleFormat(NamedTuple):
    """The encoding of one sample. This is a NumPy dtype, extended to packed 24-bit integers."""

    byte_order: str
    """`<` for little-endian, or `>` for big-endian."""
    kind: str
    """`i` for signed integer, `u` for unsigned integer, or `f` for floating point."""
    byte_width: int
    padding_bits: int = 0
    """The number of most significant bits that are not part of an integer's value."""

    @property
    def float_dtype(self) -> type[np.floating]:
        """float32 if it represents every value exactly, and otherwise float64."""
        return np.float32 if self.byte_width < 4 or (self.kind, self.byte_width) == ("f", 4) else np.float64

    @property
    def full_scale(self) -> int:
        """The amplitude of 0 dBFS, for audio."""
        return 1 if self.kind == "f" else 1 << (8 * self.byte_width - self.padding_bits - 1)

    def decode(self, data: bytes) -> Array:
        """Return the stored values, unscaled, as a flat array."""
        if self.byte_width != 3:
            values: Array = np.frombuffer(data, f"{self.byte_order}{self.kind}{self.byte_width}")
            return values << self.padding_bits >> self.padding_bits if self.padding_bits else values
        # View overlapping 32-bit words, each with one sample in its top 24 bits. The shift extends the sign.
        padded = b"\0" + data if self.byte_order == "<" else data + b"\0"
        words: Array = np.ndarray(len(data) // 3, f"{self.byte_order}i4", padded, strides=3)
        return words >> 8

    def encode(self, values: Array) -> Array:
        """Return a C-contiguous array whose buffer is the encoding of `values`, which must be in range."""
        if self.byte_width != 3:
            return np.ascontiguousarray(values, f"{self.byte_order}{self.kind}{self.byte_width}")
        words = np.ascontiguousarray(values, "<i4")
        fields = [("low", f"{self.byte_order}u2"), ("high", "u1")]
        packed = np.empty(words.shape, fields if self.byte_order == "<" else fields[::-1])
        packed["low"], packed["high"] = words.view("<u2")[..., ::2], words.view("u1")[..., 2::4]
        return packed.view("u1")


# ALSA's format of 24 bits in the low bytes of a 32-bit word.
S24_LE = SampleFormat("<", "i", 4, padding_bits=8)


def is_s24_le(data: bytes) -> bool:
    """Return whether the top byte of every 32-bit word is zero, or extends the sign of the other three."""
    words = np.frombuffer(data, "<i4")
    return bool(((words >= -(1 << 23)) & (words < 1 << 24)).all())


class InterleavedPcmSignal(Signal):
    """Frames of one sample per channel, stored from byte `data_offset`. Values are multiplied by `gain`."""

    def __init__(
        self,
        byte_source: ByteSource,
        data_offset: int,
        sample_format: SampleFormat,
        channel_count: int,
        sample_count: int,
        gain: float = 1,
    ) -> None:
        self.byte_source = byte_source
        self.data_offset = data_offset
        self.sample_format = sample_format
        self.channel_count = channel_count
        self.sample_count = sample_count
        self.gain = gain
        self.frame_bytes = channel_count * sample_format.byte_width

    def read_bytes(self, start: int, stop: int) -> bytes:
        """Return the frames from `start` to `stop`, as stored."""
        offset = self.data_offset + start * self.frame_bytes
        return self.byte_source.read(offset, (stop - start) * self.frame_bytes)

    def read(self, start: int, stop: int) -> Array:
        return self._decode_frames(self.read_bytes(start, stop))

    def read_segments(self, starts: Array, length: int) -> Array:
        data = b"".join([self.read_bytes(start, start + length) for start in starts.tolist()])
        return self._decode_frames(data)

    def _decode_frames(self, data: bytes) -> Array:
        frames = self.sample_format.decode(data).reshape(-1, self.channel_count)
        block = frames.T.astype(self.sample_format.float_dtype, order="C")
        if self.gain != 1:
            block *= self.gain
        return block
