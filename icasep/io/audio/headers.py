"""Header fields of uncompressed audio containers that libsndfile misreads or does not expose."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

from icasep.errors import InputError
from icasep.io.audio.wav_format import (
    MAX_RIFF_BYTES,
    PARSED_FMT_BYTES,
    WAVE_FORMAT_IEEE_FLOAT,
    WavFormat,
    parse_fmt_chunk,
)
from icasep.io.byte_source import ByteSource

type ByteOrder = Literal["big", "little"]

MAX_CHUNK_COUNT = 10_000
NIST_HEADER_BYTES = 1024
WAVE64_MAGIC = b"riff"


@dataclass
class AudioHeader:
    """What a header declares, whether or not the file agrees. A field that it does not declare is 0."""

    data_offset: int
    """The byte offset of the audio data."""
    data_bytes: int
    file_bytes: int
    channel_count: int = 0
    sample_rate: int = 0
    valid_bits: int = 0
    """The number of significant bits in a sample, counted from the most significant."""
    channel_mask: int = 0
    """One bit for each loudspeaker position."""
    float_bits: int = 0
    """The sample width, if an extensible header declares floating-point samples."""
    is_padded_24_bit: bool = False

    @property
    def data_end(self) -> int:
        return self.data_offset + self.data_bytes


def read_header(source: ByteSource) -> AudioHeader | None:
    """Parse an AU, NIST SPHERE, CAF, WAV, RF64, Wave64 or AIFF header. Return None for anything else."""
    magic = source.read(0, 4)
    byte_order: ByteOrder = "big" if magic in (b"RIFX", b"FORM", b".snd") else "little"
    if magic in (b".snd", b"dns."):
        data_offset, data_bytes = (int.from_bytes(source.read(offset, 4), byte_order) for offset in (4, 8))
        return AudioHeader(data_offset, data_bytes, source.size)
    if magic == b"NIST":
        return _read_nist_header(source)
    if magic == b"caff":
        return _read_caf_header(source)
    if magic in (b"RIFF", b"RIFX", b"RF64", b"FORM", WAVE64_MAGIC):
        return _read_chunked_header(source, magic, byte_order)
    return None


def _read_nist_header(source: ByteSource) -> AudioHeader | None:
    text = source.read(0, NIST_HEADER_BYTES)
    fields = dict(re.findall(rb"(sample_count|channel_count|sample_n_bytes) -\w+ (\d{1,15})", text))
    if len(fields) != 3:
        return None
    return AudioHeader(NIST_HEADER_BYTES, math.prod(map(int, fields.values())), source.size)


def _read_caf_header(source: ByteSource) -> AudioHeader | None:
    """Find the data chunk. Each CAF chunk starts with a 4-byte ID and a signed 8-byte size."""
    offset = 8
    for _ in range(MAX_CHUNK_COUNT):
        body_bytes = int.from_bytes(source.read(offset + 4, 8), signed=True)
        if body_bytes <= 0 or source.read(offset, 4) == b"data":
            break
        offset += 12 + body_bytes
    return AudioHeader(offset + 12, body_bytes, source.size) if body_bytes > 0 else None


def _read_chunked_header(source: ByteSource, magic: bytes, byte_order: ByteOrder) -> AudioHeader | None:
    """Walk the chunks of a RIFF, Wave64 or AIFF file as far as its audio data."""

    def read_integer(offset: int, byte_count: int) -> int:
        return int.from_bytes(source.read(offset, byte_count), byte_order)

    # Wave64 has 16-byte IDs and 8-byte sizes, and a size includes the chunk's header.
    is_wave64 = magic == WAVE64_MAGIC
    id_bytes, size_bytes, alignment = (16, 8, 8) if is_wave64 else (4, 4, 2)
    included_header_bytes = id_bytes + size_bytes if is_wave64 else 0
    form_bytes = read_integer(id_bytes, size_bytes)
    offset = 2 * id_bytes + size_bytes
    format_fields: dict[str, Any] = {}
    for _ in range(MAX_CHUNK_COUNT):
        body_offset = offset + id_bytes + size_bytes
        body_bytes = max(read_integer(offset + id_bytes, size_bytes) - included_header_bytes, 0)
        if body_offset > source.size:
            break
        chunk_id = source.read(offset, 4)
        if chunk_id == b"fmt ":
            body = source.read(body_offset, min(body_bytes, PARSED_FMT_BYTES))
            format_fields = _get_format_fields(parse_fmt_chunk(body, ">" if byte_order == "big" else "<"))
        elif chunk_id == b"COMM":
            format_fields = {"valid_bits": read_integer(body_offset + 6, 2)}
        elif chunk_id in (b"data", b"SSND"):
            if magic == b"RF64" and body_bytes == MAX_RIFF_BYTES:
                # The 64-bit sizes are in the ds64 chunk, which comes first.
                form_bytes, body_bytes = read_integer(20, 8), read_integer(28, 8)
            file_bytes = form_bytes if is_wave64 else form_bytes + 8
            return AudioHeader(body_offset, body_bytes, file_bytes, **format_fields)
        offset = body_offset + body_bytes + -body_bytes % alignment
    if form_bytes > source.size:
        raise InputError("it is truncated before its audio data begins. Copy or record it again.")
    return None


def _get_format_fields(wav_format: WavFormat) -> dict[str, Any]:
    """Return the `AudioHeader` fields that a `fmt ` chunk determines."""
    bit_depth = wav_format.container_bits
    if not wav_format.is_extensible:
        # If each sample has a padding byte, nothing declares at which end it is.
        is_packed = wav_format.frame_bytes == wav_format.channel_count * math.ceil(bit_depth / 8)
        return {"valid_bits": bit_depth if is_packed else 0, "is_padded_24_bit": wav_format.is_padded_24_bit}
    return {
        "channel_count": wav_format.channel_count,
        "sample_rate": wav_format.sample_rate,
        "valid_bits": wav_format.valid_bits,
        "channel_mask": wav_format.channel_mask,
        "float_bits": bit_depth if wav_format.subformat_tag == WAVE_FORMAT_IEEE_FLOAT else 0,
    }
