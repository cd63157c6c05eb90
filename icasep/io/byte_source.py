"""Thread-safe random access to the bytes of an input file or pipe."""

import os
import stat
import sys
import threading
import weakref
from pathlib import Path
from typing import IO, Any
lazy from shutil import copyfileobj
lazy from tempfile import TemporaryFile

from icasep.errors import InputError

STANDARD_STREAM = Path("-")
COPY_BYTES = 1 << 20


def get_file_identity(file: Path | IO[Any] | None) -> tuple[int, int] | None:
    """Return the device and inode numbers of a regular file, by path or open stream; otherwise None."""
    if file is None:
        return None
    try:
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
    except OSError, ValueError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def get_input_identity(path: Path) -> tuple[int, int] | None:
    """Like `get_file_identity`, where `-` means standard input."""
    return get_file_identity(sys.stdin if path == STANDARD_STREAM else path)


class ByteSource:
    """A seekable file, which is closed when this object is collected.

    It is read and not memory-mapped, because mapped pages count towards the resident set size.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        file.flush()
        self.size = os.fstat(file.fileno()).st_size
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    @classmethod
    def open(cls, path: Path) -> ByteSource:
        """Open a regular file, or copy a named pipe or standard input (`-`) to a temporary file."""
        if path == STANDARD_STREAM:
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("nothing is piped in. Pipe a recording, or name a file.")
            return cls._from_pipe(sys.stdin.buffer)
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError("it is a directory. Name its files, or use `icasep batch`.")
        if stat.S_ISREG(mode):
            return cls(path.open("rb", buffering=0))
        if not stat.S_ISFIFO(mode):
            raise InputError("it is neither a file nor a pipe. Name a recording, or - for standard input.")
        with path.open("rb") as pipe:
            return cls._from_pipe(pipe)

    @classmethod
    def _from_pipe(cls, pipe: IO[bytes]) -> ByteSource:
        file = TemporaryFile()  # noqa: SIM115
        copyfileobj(pipe, file, COPY_BYTES)
        return cls(file)

    def read(self, offset: int, byte_count: int) -> bytes:
        """Read `byte_count` bytes from `offset`, or fewer at the end of the file."""
        if (byte_count := min(byte_count, self.size - offset)) <= 0:
            return b""
        with self._lock:
            os.lseek(self.file.fileno(), offset, os.SEEK_SET)
            data = os.read(self.file.fileno(), byte_count)
            while len(data) < byte_count and (chunk := os.read(self.file.fileno(), byte_count - len(data))):
                data += chunk
        if len(data) < byte_count:
            raise InputError("The input was truncated while it was read. Run again once it is complete.")
        return data

    def rewind_descriptor(self) -> int:
        """Seek to the start and return the file descriptor, for a library that reads the file itself."""
        os.lseek(self.file.fileno(), 0, os.SEEK_SET)
        return self.file.fileno()

    @property
    def position(self) -> int:
        """The descriptor's offset, which shows how far such a library has read."""
        return os.lseek(self.file.fileno(), 0, os.SEEK_CUR)

    def copy_range(self, start: int, stop: int, target: IO[bytes]) -> None:
        """Write the bytes from offset `start` up to `stop` to `target`."""
        for offset in range(start, stop, COPY_BYTES):
            target.write(self.read(offset, min(COPY_BYTES, stop - offset)))
