"""The headers of WAV and AU on a pipe, where the length of the audio is often unknown."""

import struct
from functools import partial
from typing import NamedTuple

from icasep.errors import InputError
from icasep.io.audio.wav_format import (
    MAX_RIFF_BYTES,
    WAVE_FORMAT_IEEE_FLOAT,
    WAVE_FORMAT_PCM,
    WavFormat,
    build_chunk_header,
    build_fmt_chunk,
    parse_fmt_chunk,
)
from icasep.io.pcm import S24_LE, SampleFormat
from icasep.io.pipes.base import PipeReader
from icasep.registry import MAX_CHANNEL_COUNT

# For an unknown length, arecord, sox and ffmpeg all declare nearly 2 GiB or more.
MIN_PLACEHOLDER_BYTES = 0x7FFF_0000
MAX_METADATA_CHUNK_BYTES = 1 << 26
AU_MAGIC_BY_BYTE_ORDER = {">": b".snd", "<": b"dns."}
# The magic number, data offset, data size, encoding, sample rate and channel count.
AU_FIELDS = "4s5I"
AU_FIELD_BYTES = 24
# The fields, and an empty annotation of the length that sox requires.
AU_HEADER_BYTES = 32
AU_UNKNOWN_BYTES = 0xFFFF_FFFF
# The `kind` and `byte_width` of each linear encoding.
AU_ENCODINGS = {2: ("i", 1), 3: ("i", 2), 4: ("i", 3), 5: ("i", 4), 6: ("f", 4), 7: ("f", 8)}
NOT_LINEAR_MESSAGE = "its samples are not plain integers or floats. Pipe it through `ffmpeg -i - -f wav -`."


class PcmStreamFormat(NamedTuple):
    """The format of interleaved PCM on a pipe, from a header or from --raw."""

    sample_format: SampleFormat
    channel_count: int
    sample_rate: float
    data_bytes: int | None = None
    """The declared size of the audio data; None if it is unknown."""
    is_data_last: bool = True
    """Whether no chunk is declared after the audio data. If so, input beyond `data_bytes` is audio too."""
    channel_mask: int = 0

    @property
    def frame_bytes(self) -> int:
        return self.channel_count * self.sample_format.byte_width


def parse_sample_format(name: str) -> SampleFormat:
    """Parse one of ffmpeg's PCM format names, such as s16le."""
    bit_depth = int(name[1:].removesuffix("le").removesuffix("be"))
    return SampleFormat(">" if name.endswith("be") else "<", name[0].replace("s", "i"), bit_depth // 8)


def read_wav_header(pipe: PipeReader) -> PcmStreamFormat:
    """Consume a RIFF or RF64 header, up to the first sample."""
    read_exactly = partial(_read_exactly, pipe, format_name="WAV")
    (riff_bytes,) = struct.unpack("<4xI4x", read_exactly(12))
    offset, fmt_body, rf64_data_bytes = 12, b"", 0
    while True:
        chunk_id, chunk_bytes = struct.unpack("<4sI", read_exactly(8))
        if chunk_id == b"data":
            break
        body = read_exactly(chunk_bytes + chunk_bytes % 2)
        offset += 8 + len(body)
        if chunk_id == b"fmt ":
            fmt_body = body
        elif chunk_id == b"ds64":
            riff_bytes, rf64_data_bytes = struct.unpack_from("<qq", body.ljust(16, b"\0"))

    wav_format = parse_fmt_chunk(fmt_body)
    if not (wav_format.channel_count and wav_format.sample_rate and wav_format.frame_bytes):
        raise InputError(
            "its WAV header declares no channels or no sample rate. Check the program that writes it."
        )
    data_bytes = None
    if rf64_data_bytes > 0:
        data_bytes = rf64_data_bytes
    elif 0 < chunk_bytes < MIN_PLACEHOLDER_BYTES:
        data_bytes = chunk_bytes
    return PcmStreamFormat(
        _get_sample_format(wav_format),
        wav_format.channel_count,
        wav_format.sample_rate,
        data_bytes,
        is_data_last=data_bytes is None or riff_bytes <= offset + data_bytes + 1,
        channel_mask=wav_format.channel_mask if wav_format.is_extensible else 0,
    )


def _get_sample_format(wav_format: WavFormat) -> SampleFormat:
    if wav_format.is_padded_24_bit:
        return S24_LE
    format_tag = wav_format.subformat_tag if wav_format.is_extensible else wav_format.format_tag
    byte_width, remainder = divmod(wav_format.frame_bytes, wav_format.channel_count)
    if not remainder and format_tag == WAVE_FORMAT_PCM and byte_width in (1, 2, 3, 4):
        return SampleFormat("<", "u" if byte_width == 1 else "i", byte_width)
    if not remainder and format_tag == WAVE_FORMAT_IEEE_FLOAT and byte_width in (4, 8):
        return SampleFormat("<", "f", byte_width)
    raise InputError(NOT_LINEAR_MESSAGE)


def build_wav_header(stream_format: PcmStreamFormat, data_bytes: int | None) -> bytes:
    """Build a RIFF header. `data_bytes` is None if the length is unknown."""
    fmt_chunk = build_fmt_chunk(
        stream_format.sample_format,
        stream_format.channel_count,
        round(stream_format.sample_rate),
        stream_format.channel_mask,
    )
    data_bytes = MAX_RIFF_BYTES if data_bytes is None else data_bytes
    chunks = b"WAVE" + fmt_chunk + build_chunk_header(b"data", data_bytes)
    return build_chunk_header(b"RIFF", len(chunks) + data_bytes) + chunks


def read_au_header(pipe: PipeReader) -> PcmStreamFormat:
    """Consume an AU header of either byte order, up to the first sample."""
    fields = _read_exactly(pipe, AU_FIELD_BYTES, "AU")
    byte_order = ">" if fields.startswith(AU_MAGIC_BY_BYTE_ORDER[">"]) else "<"
    _, data_offset, data_bytes, encoding, sample_rate, channel_count = struct.unpack(
        byte_order + AU_FIELDS, fields
    )
    _read_exactly(pipe, data_offset - AU_FIELD_BYTES, "AU")
    if encoding not in AU_ENCODINGS:
        raise InputError(NOT_LINEAR_MESSAGE)
    if not (0 < channel_count <= MAX_CHANNEL_COUNT and sample_rate):
        raise InputError(
            f"its AU header declares {channel_count:,} channels at {sample_rate:,} Hz. "
            "Check the program that writes it."
        )
    sample_format = SampleFormat(byte_order, *AU_ENCODINGS[encoding])
    known_bytes = data_bytes if 0 < data_bytes < MIN_PLACEHOLDER_BYTES else None
    return PcmStreamFormat(sample_format, channel_count, sample_rate, known_bytes)


def build_au_header(stream_format: PcmStreamFormat, data_bytes: int | None) -> bytes:
    """Build an AU header in the byte order of the samples. `data_bytes` is None if the length is unknown."""
    byte_order, kind, byte_width, _ = stream_format.sample_format
    fields = struct.pack(
        byte_order + AU_FIELDS,
        AU_MAGIC_BY_BYTE_ORDER[byte_order],
        AU_HEADER_BYTES,
        AU_UNKNOWN_BYTES if data_bytes is None else min(data_bytes, AU_UNKNOWN_BYTES),
        next(code for code, encoding in AU_ENCODINGS.items() if encoding == (kind, byte_width)),
        round(stream_format.sample_rate),
        stream_format.channel_count,
    )
    return fields.ljust(AU_HEADER_BYTES, b"\0")


def _read_exactly(pipe: PipeReader, byte_count: int, format_name: str) -> bytes:
    if not 0 <= byte_count <= MAX_METADATA_CHUNK_BYTES or len(data := pipe.read(byte_count)) < byte_count:
        raise InputError(
            f"its {format_name} header is damaged or truncated. Check the program that writes it."
        )
    return data
