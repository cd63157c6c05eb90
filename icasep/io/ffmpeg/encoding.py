"""The ffmpeg options that encode an audio stream as it was, and the measurement of the encoder's delay."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from icasep.dsp.blocks import read_all
from icasep.errors import OutputError
from icasep.io.byte_source import ByteSource
from icasep.io.ffmpeg.decoding import DecodedStream, decode_stream
from icasep.io.ffmpeg.probe import HEADER_BYTES, Container, Stream
from icasep.io.ffmpeg.process import FfmpegError, format_url, run_program

# ffmpeg's own encoders for these codecs are absent or experimental.
ENCODER_BY_CODEC = {"opus": "libopus", "vorbis": "libvorbis", "mp3": "libmp3lame"}
# The bit rates that these encoders accept, in bits per sample. A measured rate may be outside them.
BITS_PER_SAMPLE_RANGES = {"opus": (0.125, 5.3), "vorbis": (1, 4), "aac": (0.125, 6)}
OPUS_UNASSIGNED_FAMILY = 255
# Of the test signal, and of the silence on each side, in samples. It exceeds any encoder's delay.
CHIRP_LENGTH = 4096


class EncoderDelay(NamedTuple):
    """How encoding, muxing and decoding displace a stream's samples."""

    priming_count: int
    """The number of samples that are decoded before the first, since the container does not hide them."""
    timestamp_error: int
    """The number of samples by which a sample's timestamp increases."""


def get_start_time(container: Container, decoded: DecodedStream) -> int:
    """Return the time, in samples, at which the stream starts in a copy of the container."""
    # ffmpeg reports the encoder delay in iTunes's gapless tag as a start time, which no player shows.
    is_gapless_audio = (
        "iTunSMPB" in container.tags and sum(not s.is_cover_art for s in container.streams) == 1
    )
    return 0 if is_gapless_audio else decoded.start


def build_input_options(stream: Stream, sample_rate: int, raw_path: Path) -> list[object]:
    """Return the options that open headerless samples."""
    channels = ["-channel_layout", stream.channel_layout] if stream.channel_layout else []
    return [
        *["-f", stream.raw_format, "-ar", sample_rate, "-ac", stream.channel_count, *channels],
        *["-guess_layout_max", 0, "-i", format_url(raw_path)],
    ]


def build_encoder_options(decoded: DecodedStream, output_index: int, start: int) -> list[object]:
    """Return the options that give output stream `output_index` the codec and quality of `decoded`.

    `start` is the time of the first sample, in samples of the headerless input.
    """
    stream = decoded.stream
    options: dict[str, object] = {"c": ENCODER_BY_CODEC.get(stream.codec, stream.codec)}
    options |= {"ar": stream.sample_rate, "flags": "+bitexact", "filter": f"asetpts=N+{start}"}
    if stream.is_lossy:
        # ffmpeg encodes only AAC-LC, which needs about twice the bit rate of HE-AAC.
        bit_rate = decoded.bit_rate * (2 if stream.profile.startswith("HE-AAC") else 1)
        limits = np.multiply(BITS_PER_SAMPLE_RANGES.get(stream.codec, (0, np.inf)), stream.sample_rate)
        options["b"] = round(np.clip(bit_rate, *limits * stream.channel_count))
    else:
        options["sample_fmt"] = stream.sample_format
    if stream.codec == "opus" and not stream.channel_layout:
        options["mapping_family"] = OPUS_UNASSIGNED_FAMILY
    return [*(f"-{name}:{output_index}", value) for name, value in options.items()]


def build_muxer_options(container: Container, sample_rate: int, movie_flags: str = "") -> list[object]:
    """Return the options that write the input's container type reproducibly, with unshifted timestamps."""
    # Older versions of ffmpeg class FLAC and Opus in MP4 as experimental.
    options = ["-copyts", "-avoid_negative_ts", "disabled", "-fflags", "+bitexact", "-strict", "experimental"]
    if container.is_matroska:
        muxer = "webm" if container.format == "webm" else "matroska"
        return [*options, "-default_mode", "passthrough", "-f", muxer]
    # Cameras store PCM in MP4 as QuickTime does, which only that muxer writes.
    has_pcm = any(stream.codec.startswith("pcm_") for stream in container.streams)
    options += ["-f", "mov" if has_pcm or container.format == "mov" else "mp4"]
    options += ["-brand", container.tags.get("major_brand", "qt")[:4].ljust(4)]
    if b"moov" in container.source.read(0, HEADER_BYTES):
        movie_flags += "+faststart"
    # The default time scale would round the edit lists to milliseconds.
    return [*options, "-movie_timescale", sample_rate, "-movflags", movie_flags or "0"]


def measure_encoder_delay(container: Container, decoded: DecodedStream, sample_rate: int) -> EncoderDelay:
    """Encode a chirp as the stream will be encoded, and locate it. Raise `OutputError` if that fails.

    The delay depends on the codec, the container, the start time and the version of ffmpeg.
    """
    stream = decoded.stream
    # It rises to an eighth of the sample rate. A lossy codec can move the peak of an impulse.
    chirp = np.sin(np.pi / 8 * np.arange(CHIRP_LENGTH) ** 2 / CHIRP_LENGTH) / 2
    frames = np.pad(chirp, CHIRP_LENGTH).repeat(stream.channel_count)
    # An MP4 edit list hides the priming samples only if they precede time 0.
    start = sample_rate if get_start_time(container, decoded) > 0 else 0
    with TemporaryDirectory() as directory:
        raw_path, encoded_path = Path(directory, "raw"), Path(directory, "encoded")
        frames.astype(f"<f{stream.raw_byte_width}").tofile(raw_path)
        arguments = [
            *build_input_options(stream, sample_rate, raw_path),
            *build_encoder_options(decoded, 0, start),
            *build_muxer_options(container, sample_rate),
            format_url(encoded_path),
        ]
        try:
            run_program("ffmpeg", arguments)
            if not stream.is_lossy:
                return EncoderDelay(0, 0)
            with encoded_path.open("rb") as file:
                trial = container._replace(source=ByteSource(file))
                response = decode_stream(trial, stream._replace(stream_index=0), sample_rate)
        except FfmpegError as error:
            raise OutputError(
                f"ffmpeg cannot encode {stream.describe()} again ({error}). Install an FFmpeg that has this "
                "encoder, or work on a WAV copy of the audio."
            ) from None
    delay = int(np.correlate(read_all(response.samples)[0], chirp).argmax()) - CHIRP_LENGTH
    return EncoderDelay(max(delay, 0), response.start + delay - start)
