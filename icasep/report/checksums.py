"""CRC-32 checksums, which show whether a file is still as icasep wrote it."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

READ_BLOCK_BYTES = 1 << 20


class ChecksumTrailer(NamedTuple):
    """The syntax of a checksum that ends a file, and covers everything before it."""

    prefix: bytes
    suffix: bytes

    def append_to(self, content: bytes, paths: Iterable[Path] = ()) -> bytes:
        """Append the CRC-32 of `content`, followed by the files at `paths`."""
        return b"%b%b%08x%b" % (content, self.prefix, _compute_crc(paths, content), self.suffix)

    def is_valid_in(self, content: bytes, paths: Iterable[Path] = ()) -> bool:
        """Whether `content` is a result of `append_to` with the same `paths`."""
        with suppress(OSError):
            return content == self.append_to(content.rpartition(self.prefix)[0], paths)
        return False


REPORT_TRAILER = ChecksumTrailer(b',\n  "checksum": "', b'"\n}\n')
HTML_TRAILER = ChecksumTrailer(b"\n<!-- icasep checksum ", b" -->\n")


def compute_file_checksum(path: Path) -> str:
    """Return `SIZE:CRC`, with the size in bytes and the CRC-32 in hexadecimal."""
    return f"{path.stat().st_size}:{_compute_crc([path]):08x}"


def has_checksum(path: Path, checksum: object) -> bool:
    """Whether `path` is a readable regular file for which `compute_file_checksum` returns `checksum`."""
    with suppress(OSError):
        return checksum is not None and path.is_file() and compute_file_checksum(path) == checksum
    return False


def _compute_crc(paths: Iterable[Path], initial_content: bytes = b"") -> int:
    crc = zlib.crc32(initial_content)
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(READ_BLOCK_BYTES):
                crc = zlib.crc32(block, crc)
    return crc
