"""Reads the audio streams of a container as the channels of one recording."""

from icasep.dsp.signal import StackedSignal
from icasep.errors import InputError
from icasep.io.byte_source import ByteSource
from icasep.io.ffmpeg.decoding import TimelineSignal, decode_stream
from icasep.io.ffmpeg.layout import ContainerLayout
from icasep.io.ffmpeg.probe import Container, Stream, probe_container
from icasep.io.ffmpeg.process import FfmpegError

# One corrupt timestamp could otherwise expand a small file to days of silence.
MAX_TIMELINE_EXPANSION = 100


def read_container_layout(source: ByteSource) -> ContainerLayout:
    """Decode every audio stream at the highest of their sample rates, and align them by their timestamps."""
    try:
        container = probe_container(source)
    except FfmpegError as error:
        raise InputError(
            f"it is truncated, corrupt, or not MP4, M4A, MOV, MKV or WebM (ffprobe: {error}). "
            "Copy or export it again."
        ) from None
    _check_audio_streams(container)
    streams = container.audio_streams
    sample_rate = max(stream.sample_rate for stream in streams)
    try:
        decoded_streams = [decode_stream(container, stream, sample_rate) for stream in streams]
    except FfmpegError as error:
        raise InputError(
            f"it is truncated or corrupt, or its codec has no decoder (ffmpeg: {error}). Copy it again, or "
            "recover the remaining audio with `ffmpeg -i INPUT OUTPUT.wav`."
        ) from None

    origin = min(decoded.start for decoded in decoded_streams)
    sample_count = max(decoded.stop for decoded in decoded_streams) - origin
    decoded_count = max(decoded.samples.sample_count for decoded in decoded_streams)
    if sample_count > MAX_TIMELINE_EXPANSION * decoded_count:
        raise InputError(
            f"its timestamps span {sample_count / sample_rate:,.0f} s, but it has only "
            f"{decoded_count / sample_rate:,.1f} s of audio. Ignore them with `ffmpeg -i INPUT OUTPUT.wav`."
        )
    signal = StackedSignal([TimelineSignal(decoded, origin, sample_count) for decoded in decoded_streams])
    return ContainerLayout(
        source,
        signal,
        container.format.upper(),
        _select_subtype(streams),
        "FILE",
        sample_rate,
        {},
        container=container,
        decoded_streams=decoded_streams,
        origin=origin,
    )


def _check_audio_streams(container: Container) -> None:
    if not container.audio_streams:
        raise InputError("it has no audio stream. Name a file that has sound.")
    for stream in container.audio_streams:
        if not (stream.codec and stream.sample_rate and stream.channel_count):
            raise InputError(
                f"ffmpeg cannot decode {stream.describe()}. Update FFmpeg, or remove that stream with "
                f"`ffmpeg -i INPUT -map 0 -map -0:{stream.stream_index} -c copy OUTPUT`."
            )


def _select_subtype(streams: list[Stream]) -> str:
    """Return the soundfile subtype with the range of the most limited stream, or a lossy codec's name."""
    stream = min(streams, key=lambda stream: (stream.is_float, stream.bit_depth or 16))
    if stream.is_float:
        return "FLOAT"
    subtypes = {8: "PCM_S8", 16: "PCM_16", 20: "ALAC_20", 24: "PCM_24", 32: "PCM_32"}
    return subtypes.get(stream.bit_depth or 0, stream.codec.upper())
