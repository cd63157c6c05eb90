"""A low-latency byte reader for pipes, and the interface that each pipe format implements."""

import os
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase, UnsupportedOperation
from pathlib import Path
from typing import IO, cast

from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel
from icasep.errors import WarningRecord
from icasep.io.byte_source import ByteSource, get_file_identity

READ_BYTES = 1 << 16
# The kernel's pipe buffer may be full when it holds this much.
FULL_PIPE_BYTES = 1 << {"linux": 15, "darwin": 14}.get(sys.platform, 12)


class PipeReader:
    """Reads a pipe with lookahead, and never blocks for more bytes than were requested."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        self._buffer = b""
        self.has_backlog = False
        """Whether the last `read_available` returned so much that more input is probably queued."""
        self.is_interrupted = False
        """Whether `interrupt` ended the input, possibly within a row."""

    def interrupt(self) -> None:
        """End the input after the bytes that have been read. A signal handler may call this.

        The descriptor is redirected to the null device, so a blocked read resumes and returns end of file.
        An exception could instead arrive between a read and the use of its bytes.
        """
        self.is_interrupted = True
        with suppress(UnsupportedOperation), Path(os.devnull).open("rb") as null_file:
            os.dup2(null_file.fileno(), self._file.fileno())

    def open_seekable_file(self) -> ByteSource | None:
        """Return the whole input if it is redirected from a regular file, and otherwise None."""
        if get_file_identity(cast(IO[bytes], self._file)) is None:
            return None
        return ByteSource(os.fdopen(os.dup(self._file.fileno()), "rb"))

    def replace_input(self, file: IO[bytes]) -> None:
        """Continue with the content of `file`, from its start."""
        file.seek(0)
        self._file, self._buffer = os.fdopen(os.dup(file.fileno()), "rb"), b""
        weakref.finalize(self, self._file.close)

    def peek(self, byte_count: int) -> bytes:
        """Return the next `byte_count` bytes without consuming them, or fewer at the end of the input."""
        while len(self._buffer) < byte_count and (data := self._file.read1(READ_BYTES)):
            self._buffer += data
        return self._buffer[:byte_count]

    def read(self, byte_count: int) -> bytes:
        data = self.peek(byte_count)
        self._buffer = self._buffer[byte_count:]
        return data

    def read_available(self) -> bytes:
        """Block until any bytes are available, and return them. Return b"" at the end of the input."""
        data = self.read(len(self._buffer)) or self._file.read1(READ_BYTES)
        self.has_backlog = len(data) >= FULL_PIPE_BYTES
        return data


class PipeCodec(ABC):
    """Decodes an input that can be read only once, and encodes output in the same format."""

    channels: list[Channel]
    """The selected channels."""
    sample_rate: float | None
    warnings: list[WarningRecord]

    @abstractmethod
    def read_blocks(self) -> Iterator[Array]:
        """Yield blocks of shape (channel_count, sample_count) as they arrive.

        All samples that precede an error in the input are yielded before that error is raised.
        """

    @abstractmethod
    def start_output(self, source_count: int | None) -> bytes:
        """Return the header of an output of `source_count` sources, or of the input's channels if None."""

    @abstractmethod
    def encode_block(self, block: Array) -> bytes:
        """Encode the next output block, of shape (output_count, sample_count)."""

    def build_final_header(self) -> bytes | None:
        """Return a header that replaces the first in a seekable output, or None if there is no change."""
        return None
