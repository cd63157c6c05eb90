"""Properties of MP3, FLAC and Ogg streams, from mutagen. The import is lazy, since WAV does not need it."""

# mypy: allow-untyped-calls

import os
import re
from contextlib import suppress
from typing import IO, Any, NamedTuple

lazy from mutagen import File, MutagenError
lazy from mutagen.mp3 import BitrateMode, MPEGInfo, skip_id3

from icasep.io.byte_source import ByteSource

# Half the range in which mutagen searches for a frame.
MPEG_SEARCH_STEP_BYTES = 1 << 19


class MpegStream(NamedTuple):
    first_frame_offset: int
    """In bytes, after any tags."""
    has_xing_header: bool
    """Whether the first frame is a Xing or Info header, which declares the length."""
    bit_rate: int
    is_constant_bit_rate: bool


def open_duplicate(source: ByteSource) -> IO[bytes]:
    """Open a duplicate of the source's descriptor at offset 0. The two share one file position."""
    return os.fdopen(os.dup(source.rewind_descriptor()), "rb")


def find_id3_end(source: ByteSource) -> int:
    """Return the byte offset that follows any leading ID3v2 tags."""
    if source.read(0, 3) != b"ID3":
        return 0
    with open_duplicate(source) as file:
        skip_id3(file)
        return file.tell()


def probe_mpeg_stream(source: ByteSource) -> MpegStream:
    if (info := _read_mpeg_info(source, None)) is None:
        return MpegStream(find_id3_end(source), has_xing_header=False, bit_rate=0, is_constant_bit_rate=False)
    has_xing_header = re.search(b"Xing|Info", source.read(info.frame_offset, 64)) is not None
    return MpegStream(info.frame_offset, has_xing_header, info.bitrate, info.bitrate_mode == BitrateMode.CBR)


def has_mpeg_frames(source: ByteSource, start: int) -> bool:
    """Return whether MPEG audio follows byte `start`. Tags and a final padding frame do not count."""
    infos = (_read_mpeg_info(source, offset) for offset in range(start, source.size, MPEG_SEARCH_STEP_BYTES))
    return any(info and not info.sketchy for info in infos)


def _read_mpeg_info(source: ByteSource, offset: int | None) -> Any:
    with open_duplicate(source) as file, suppress(MutagenError):
        return MPEGInfo(file, offset)
    return None


def read_stream_info(file: IO[bytes]) -> Any:
    """Return mutagen's `StreamInfo` for a FLAC or Ogg file, or None if mutagen cannot parse the file."""
    file.seek(0)
    with suppress(MutagenError):
        return getattr(File(file), "info", None)
    return None
