"""The RIFF `fmt ` chunk (WAVEFORMATEX and WAVEFORMATEXTENSIBLE), shared by WAV files and WAV pipes."""

import struct
from typing import NamedTuple

from icasep.io.pcm import SampleFormat

WAVE_FORMAT_PCM = 1
WAVE_FORMAT_IEEE_FLOAT = 3
WAVE_FORMAT_EXTENSIBLE = 0xFFFE
# The largest value of a 32-bit size field. It also marks a size as unknown, or as stored in a ds64 chunk.
MAX_RIFF_BYTES = 0xFFFF_FFFF
# The length of the `fmt ` chunk up to the end of the subformat's tag.
PARSED_FMT_BYTES = 26
EXTENSION_BYTES = 22
DS64_CHUNK_BYTES = 36
# A subformat GUID is a format tag followed by these bytes.
SUBFORMAT_GUID_SUFFIX = bytes.fromhex("000000001000800000aa00389b71")


class WavFormat(NamedTuple):
    """The fields of a `fmt ` chunk. The last three are meaningful only if `is_extensible`."""

    format_tag: int
    channel_count: int
    sample_rate: int
    frame_bytes: int
    container_bits: int
    valid_bits: int
    channel_mask: int
    subformat_tag: int

    @property
    def is_extensible(self) -> bool:
        return self.format_tag == WAVE_FORMAT_EXTENSIBLE

    @property
    def is_padded_24_bit(self) -> bool:
        """Whether it declares 24-bit samples in 4-byte words, as arecord does for S24_LE."""
        is_24_bit = (self.format_tag, self.container_bits) == (WAVE_FORMAT_PCM, 24)
        return is_24_bit and self.frame_bytes == 4 * self.channel_count > 0


def parse_fmt_chunk(body: bytes, byte_order: str = "<") -> WavFormat:
    """Parse the body of a `fmt ` chunk. Fields beyond its end are zero."""
    return WavFormat(*struct.unpack_from(f"{byte_order}HHI4xHH2xHIH", body.ljust(PARSED_FMT_BYTES, b"\0")))


def build_fmt_chunk(
    sample_format: SampleFormat, channel_count: int, sample_rate: int, channel_mask: int = 0
) -> bytes:
    """Build a complete `fmt ` chunk, in the extensible form if `channel_count` exceeds 2."""
    format_tag = WAVE_FORMAT_IEEE_FLOAT if sample_format.kind == "f" else WAVE_FORMAT_PCM
    bit_depth = 8 * sample_format.byte_width
    frame_bytes = channel_count * sample_format.byte_width
    byte_rate = min(sample_rate * frame_bytes, MAX_RIFF_BYTES)
    if channel_count > 2:
        extension = struct.pack("<HHIH", EXTENSION_BYTES, bit_depth, channel_mask, format_tag)
        extension += SUBFORMAT_GUID_SUFFIX
        format_tag = WAVE_FORMAT_EXTENSIBLE
    else:
        # Every format but PCM must state the length of its extension, even if that is zero.
        extension = b"" if format_tag == WAVE_FORMAT_PCM else struct.pack("<H", 0)
    fields = struct.pack("<HHIIHH", format_tag, channel_count, sample_rate, byte_rate, frame_bytes, bit_depth)
    return build_chunk(b"fmt ", fields + extension)


def build_wav_header(chunks: bytes, data_bytes: int, sample_count: int, *, is_rf64: bool = False) -> bytes:
    """Build all that precedes the samples: as RIFF, or as RF64 if `is_rf64` or the sizes exceed 32 bits."""
    # The form type, the data chunk's header and its padding byte also count.
    riff_bytes = 4 + len(chunks) + 8 + data_bytes + data_bytes % 2
    if riff_bytes < MAX_RIFF_BYTES and not is_rf64:
        riff_header = build_chunk_header(b"RIFF", riff_bytes) + b"WAVE"
        return riff_header + chunks + build_chunk_header(b"data", data_bytes)
    sizes = struct.pack("<QQQI", riff_bytes + DS64_CHUNK_BYTES, data_bytes, sample_count, 0)
    rf64_header = build_chunk_header(b"RF64", MAX_RIFF_BYTES) + b"WAVE" + build_chunk(b"ds64", sizes)
    return rf64_header + chunks + build_chunk_header(b"data", MAX_RIFF_BYTES)


def build_chunk(chunk_id: bytes, body: bytes) -> bytes:
    return build_chunk_header(chunk_id, len(body)) + body


def build_chunk_header(chunk_id: bytes, body_bytes: int) -> bytes:
    """Build a chunk's ID and size field. A size that does not fit becomes `MAX_RIFF_BYTES`."""
    return chunk_id + struct.pack("<I", min(body_bytes, MAX_RIFF_BYTES))
