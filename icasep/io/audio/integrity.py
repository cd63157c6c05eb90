"""Detection of truncated, concatenated and unfinalised audio files, none of which libsndfile reports."""

import re

from icasep.errors import InputError
from icasep.io.audio.headers import WAVE64_MAGIC, AudioHeader
from icasep.io.byte_source import COPY_BYTES, ByteSource

# Sizes that programs declare when they write to a pipe and cannot know the length. They may round them down.
PLACEHOLDER_SIZES_BYTES = (0xFFFF_FFFF, 0x8000_0000, 0x7FFF_F000, 0x7F00_0008)
PLACEHOLDER_TOLERANCE_BYTES = 4096
# A 64-bit byte or frame count of at least this value means that the length is unknown.
UNKNOWN_LENGTH = 1 << 62
# Tags that follow the audio data are assumed to be smaller than this.
MAX_TRAILER_BYTES = 1 << 16

OGG_PAGE_HEADER_BYTES = 27
MAX_OGG_PAGE_BYTES = 65_307
OGG_END_OF_STREAM_FLAG = 4

# File signatures by magic number, long enough that sample data does not match them by chance.
SIGNATURES = {
    b"RIFF": rb"RIFF....WAVE",
    b"RIFX": rb"RIFX....WAVE",
    b"RF64": rb"RF64....WAVE",
    b"riff": rb"riff\x2e\x91\xcf\x11",
    b"FORM": rb"FORM....AIF[FC]",
    b"caff": rb"caff\0\x01\0\0",
    b".snd": rb"\.snd\0\0\0",
    b"dns.": rb"dns\..\0\0\0",
    b"NIST": rb"NIST_1A\n",
    b"fLaC": rb"fLaC[\0\x80]\0\0\x22",
    b"OggS": rb"OggS\0\x02\0{8}",
}
MAX_SIGNATURE_BYTES = 16


def make_truncation_error(detail: str) -> InputError:
    return InputError(
        f"it is truncated: {detail}. Copy it again, or recover the remaining audio with "
        "`ffmpeg -i INPUT OUTPUT.wav`."
    )


def make_concatenation_error(*, is_recoverable_by_ffmpeg: bool = False) -> InputError:
    remedy = (
        "Convert it to one recording with `ffmpeg -i INPUT OUTPUT.wav`."
        if is_recoverable_by_ffmpeg
        else "Join the original files with `sox FIRST SECOND OUTPUT.wav` instead."
    )
    return InputError(
        f"it is several files joined end to end, and its header covers only the first. {remedy}"
    )


def has_file_signature(source: ByteSource, start: int, stop: int, magic: bytes | None = None) -> bool:
    """Return whether an audio file begins in the byte range from `start` to `stop`.

    `magic` restricts the search to one container, which is many times faster.
    """
    pattern = re.compile(SIGNATURES[magic] if magic else b"|".join(SIGNATURES.values()), re.DOTALL)
    stop = min(stop, source.size)
    return any(
        pattern.search(source.read(offset, min(COPY_BYTES, stop - offset) + MAX_SIGNATURE_BYTES))
        for offset in range(start, stop, COPY_BYTES)
    )


def validate_data_size(source: ByteSource, header: AudioHeader) -> bool:
    """Compare the header's sizes with the file, and return whether the header is unfinalised.

    The audio data of an unfinalised file extends to the end of the file, whatever size is declared.

    Raises
    ------
    InputError
        If the file is truncated, or if a second file or header follows the first.
    """
    prefix = source.read(0, 8)
    magic = prefix[:4]
    # When sox cannot seek, it repeats the header where the audio should start, and again after the audio.
    if magic in (b"caff", WAVE64_MAGIC) and prefix in source.read(header.data_offset, 12):
        raise InputError(
            "it is CAF or Wave64 that was written to a pipe, which leaves copies of the header in the audio "
            "data. Pipe WAV instead, as with `sox INPUT -t wav -`."
        )
    _check_truncation(source, header)
    is_unfinalized = _is_unfinalized(source, header)
    end_offsets = {header.data_end, max(header.file_bytes, header.data_end)}
    if any(has_file_signature(source, offset, offset + MAX_TRAILER_BYTES) for offset in end_offsets):
        raise make_concatenation_error()
    if is_unfinalized and has_file_signature(source, header.data_offset, source.size, magic):
        raise make_concatenation_error()
    return is_unfinalized


def _check_truncation(source: ByteSource, header: AudioHeader) -> None:
    declared_bytes = header.data_bytes
    available_bytes = max(source.size - header.data_offset, 0)
    is_placeholder = declared_bytes >= UNKNOWN_LENGTH or any(
        0 <= size - declared_bytes < PLACEHOLDER_TOLERANCE_BYTES for size in PLACEHOLDER_SIZES_BYTES
    )
    if declared_bytes > available_bytes and not is_placeholder:
        raise make_truncation_error(
            f"its header declares {declared_bytes:,} bytes of audio, but the file has {available_bytes:,}"
        )


def _is_unfinalized(source: ByteSource, header: AudioHeader) -> bool:
    """Return whether the declared data size is a placeholder or too small. The file is not truncated."""
    if header.data_bytes == 0:
        return header.file_bytes != source.size or header.data_offset == header.file_bytes
    if header.data_end > source.size:
        return True
    # A recorder that stopped without closing the file, or wrote past 4 GiB, leaves a size that is too small.
    is_data_last = header.file_bytes <= header.data_end + 1
    return (
        is_data_last
        and source.size - header.data_end > MAX_TRAILER_BYTES
        and not source.read(header.file_bytes, 4).startswith((b"ID3", b"id3", b"LIST"))
    )


def check_ogg(source: ByteSource) -> None:
    """Raise InputError if an Ogg file has chained streams, or lacks a complete end-of-stream page."""
    if has_file_signature(source, 1, source.size, b"OggS"):
        raise make_concatenation_error(is_recoverable_by_ffmpeg=True)
    tail = source.read(max(source.size - 2 * MAX_OGG_PAGE_BYTES, 0), 2 * MAX_OGG_PAGE_BYTES)
    last_page = tail[tail.rfind(b"OggS\0") :].ljust(OGG_PAGE_HEADER_BYTES, b"\0")
    flags, segment_count = last_page[5], last_page[OGG_PAGE_HEADER_BYTES - 1]
    body_offset = OGG_PAGE_HEADER_BYTES + segment_count
    body_bytes = sum(last_page[OGG_PAGE_HEADER_BYTES:body_offset])
    if not flags & OGG_END_OF_STREAM_FLAG or len(last_page) < body_offset + body_bytes:
        raise make_truncation_error("its last Ogg page is missing")
