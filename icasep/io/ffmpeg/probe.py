"""The streams and tags of a container, as ffprobe reports them."""

import json
from fractions import Fraction
from typing import Any, NamedTuple

from icasep.io.byte_source import ByteSource
from icasep.io.ffmpeg.process import run_program

LOSSLESS_CODECS = ("alac", "flac", "mlp", "truehd", "tta", "wavpack", "pcm_s", "pcm_u")
# The EBML header, which holds the document type, or the MP4 `ftyp` box and the type of the next box.
HEADER_BYTES = 64
FORMAT_BY_BRAND = {"qt": "mov", "M4A": "m4a", "M4B": "m4a"}


class Stream(NamedTuple):
    """One stream. The fields from `sample_rate` on apply only to audio."""

    stream_index: int
    kind: str
    """`audio`, `video`, `subtitle`, `data` or `attachment`."""
    codec: str
    """Empty if ffmpeg does not know the codec."""
    codec_tag: str
    tags: dict[str, str]
    dispositions: list[str]
    end_seconds: Fraction | None
    sample_rate: int
    channel_count: int
    channel_layout: str
    """Empty if the channels have no loudspeaker positions."""
    sample_format: str
    profile: str
    bit_rate: int
    """In bits per second; 0 if the container does not declare it."""
    bit_depth: int | None
    """None unless the codec is lossless and has integer samples."""

    @property
    def is_cover_art(self) -> bool:
        return "attached_pic" in self.dispositions

    @property
    def is_float(self) -> bool:
        return self.codec.startswith("pcm_f")

    @property
    def is_lossy(self) -> bool:
        return not (self.bit_depth or self.is_float)

    @property
    def raw_byte_width(self) -> int:
        """The size of the smallest float that represents every sample exactly."""
        return 8 if (self.bit_depth or 0) > 24 or self.codec.startswith("pcm_f64") else 4

    @property
    def raw_format(self) -> str:
        """ffmpeg's name for headerless floats of `raw_byte_width`."""
        return f"f{8 * self.raw_byte_width}le"

    def describe(self) -> str:
        return f"stream {self.stream_index} ({self.codec or self.codec_tag})"


class Container(NamedTuple):
    source: ByteSource
    format: str
    """A key of `FORMATS`, by the file's content."""
    streams: list[Stream]
    tags: dict[str, str]
    has_chapters: bool

    @property
    def is_matroska(self) -> bool:
        return self.format in ("mkv", "webm")

    @property
    def audio_streams(self) -> list[Stream]:
        return [stream for stream in self.streams if stream.kind == "audio"]

    @property
    def ignored_loggers(self) -> set[str]:
        """The components whose errors concern streams that are only copied, such as a cut video frame."""
        return {"NULL", "libdav1d", *(stream.codec for stream in self.streams if stream.kind != "audio")}


def probe_container(source: ByteSource) -> Container:
    """Describe the file, or raise `FfmpegError` if it is not in a supported container."""
    arguments = ["-show_streams", "-show_format", "-show_chapters", "-of", "json"]
    output = run_program("ffprobe", arguments, source, ignored_loggers=None)
    document = json.loads(output.decode(errors="replace"))
    tags = document["format"].get("tags", {})
    if document["format"]["format_name"].startswith("matroska"):
        format = "webm" if b"webm" in source.read(0, HEADER_BYTES) else "mkv"
    else:
        # Only QuickTime files may lack a brand.
        format = FORMAT_BY_BRAND.get(tags.get("major_brand", "qt")[:4].strip(), "mp4")
    streams = [_parse_stream(record) for record in document["streams"]]
    return Container(source, format, streams, tags, has_chapters=bool(document["chapters"]))


def _parse_stream(record: dict[str, Any]) -> Stream:
    codec = record.get("codec_name", "")
    bit_depth = int(record.get("bits_per_raw_sample") or record.get("bits_per_sample") or 16)
    end_seconds = None
    if "duration_ts" in record:
        end_seconds = (record.get("start_pts", 0) + record["duration_ts"]) * Fraction(record["time_base"])
    return Stream(
        stream_index=record["index"],
        kind=record.get("codec_type", "data"),
        codec=codec,
        codec_tag=record["codec_tag_string"],
        tags=record.get("tags", {}),
        dispositions=[name for name, is_set in record["disposition"].items() if is_set],
        end_seconds=end_seconds,
        sample_rate=int(record.get("sample_rate", 0)),
        channel_count=record.get("channels", 0),
        channel_layout=record.get("channel_layout", "").removeprefix("unknown"),
        sample_format=record.get("sample_fmt", ""),
        profile=record.get("profile", ""),
        bit_rate=int(record.get("bit_rate", 0)),
        bit_depth=bit_depth if codec.startswith(LOSSLESS_CODECS) else None,
    )
