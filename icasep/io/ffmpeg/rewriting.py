"""A copy of a container with new samples in its audio streams. Every other stream is copied."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.signal import Signal
from icasep.errors import OutputError, WarningRecord
from icasep.formatting import format_list
from icasep.io.audio.encoding import make_lossy_warning
from icasep.io.audio.quantization import quantize_frames
from icasep.io.ffmpeg import encoding, tags
from icasep.io.ffmpeg.layout import ContainerLayout
from icasep.io.ffmpeg.probe import Container, Stream
from icasep.io.ffmpeg.process import FfmpegError, format_url, run_program

# The muxer generates these MP4 tracks from the chapters and from the video's timecode tag.
GENERATED_TRACK_TAGS = ("text", "tmcd")


def write_retimed_container(layout: ContainerLayout, output: Signal, path: Path) -> list[WarningRecord]:
    """Write a copy of an audio-only input in which every stream spans `output`, which may have any length."""
    container = layout.container
    layout.check_retimable(path)
    segments = np.array([[0, output.sample_count, 0]])
    streams = [stream for stream in container.streams if stream.kind != "data"]
    retimed = replace(
        layout,
        container=container._replace(streams=streams, has_chapters=False),
        decoded_streams=[decoded._replace(segments=segments) for decoded in layout.decoded_streams],
        origin=0,
    )
    warnings = rewrite_container(retimed, output, path, is_retimed=True)
    if container.has_chapters or streams != container.streams:
        message = (
            "The audio has moved, so chapters and data streams were not copied. "
            "Give this track first to keep them."
        )
        warnings.append(WarningRecord("tags_lost", message))
    return warnings


def rewrite_container(
    layout: ContainerLayout, output: Signal, path: Path, *, is_retimed: bool = False
) -> list[WarningRecord]:
    """Write a copy of the input with `output` in place of `layout.full_signal`.

    Unless `is_retimed`, an audio stream whose samples are unchanged is copied and not encoded again.
    """
    container = layout.container
    layout.check_rewritable()
    itunes_tags = tags.read_itunes_tags(container) if container.format in ("mp4", "m4a") else {}
    needs_key_table = not itunes_tags and tags.has_custom_tags(container)
    with TemporaryDirectory(dir=path.parent) as directory:
        raw_paths = _write_changed_streams(layout, output, Path(directory), is_retimed)
        try:
            arguments = [
                *_build_stream_options(layout, raw_paths, Path(directory)),
                *["-map_chapters", 0 if container.has_chapters else -1, "-map_metadata", 0],
                *[*("-metadata", f"{name}=") for name in tags.list_obsolete_tags(container)],
                *encoding.build_muxer_options(
                    container, layout.sample_rate, "+use_metadata_tags" if needs_key_table else ""
                ),
                format_url(path),
            ]
            run_program("ffmpeg", arguments, container.source, ignored_loggers=container.ignored_loggers)
        except FfmpegError as error:
            raise OutputError(
                f"Cannot write {path.name} (ffmpeg: {error}). Update FFmpeg, or use a WAV copy of the audio."
            ) from None
    if itunes_tags:
        tags.write_itunes_tags(itunes_tags, path)

    encoded_streams = [stream for stream in container.streams if stream.stream_index in raw_paths]
    lossy_codecs = sorted({stream.codec.upper() for stream in encoded_streams if stream.is_lossy})
    warnings = [make_lossy_warning(codec) for codec in lossy_codecs]
    if lost_streams := [
        stream.describe()
        for stream in container.streams
        if not _is_writable(container, stream) and stream.codec_tag not in GENERATED_TRACK_TAGS
    ]:
        message = (
            f"ffmpeg cannot copy the data in {format_list(lost_streams)}. Keep the input if you need it."
        )
        warnings.append(WarningRecord("streams_lost", message))
    return warnings


def _write_changed_streams(
    layout: ContainerLayout, output: Signal, directory: Path, is_retimed: bool
) -> dict[int, Path]:
    """Write each audio stream's headerless samples, and return the paths of the changed ones by index."""
    paths = [directory / f"{decoded.stream.stream_index}.raw" for decoded in layout.decoded_streams]

    def encode_block(start: int, stop: int) -> list[tuple[Array, bool]]:
        block, original = output.read(start, stop), layout.full_signal.read_padded(start, stop)
        results = []
        for decoded, channels, delay in zip(
            layout.decoded_streams, layout.channel_ranges, layout.encoder_delays, strict=True
        ):
            # Priming that the container cannot hide replaces the first samples, so that the rest do not move.
            times = np.array([decoded.start + delay.priming_count, decoded.stop]) - layout.origin - start
            region = np.s_[channels.start : channels.stop, slice(*times.clip(0))]
            frames = _encode_frames(block[region], decoded.stream)
            results.append((frames, is_retimed or not np.array_equal(frames, original[region].T)))
        return results

    changed_paths = {}
    for results in map_block_ranges(output, encode_block):
        for decoded, path, (frames, is_changed) in zip(layout.decoded_streams, paths, results, strict=True):
            with path.open("ab") as file:
                file.write(frames.data)
            if is_changed:
                changed_paths[decoded.stream.stream_index] = path
    return changed_paths


def _encode_frames(block: Array, stream: Stream) -> Array:
    """Return interleaved floats, rounded to the stream's bit depth because ffmpeg would truncate them."""
    frames = quantize_frames(block, stream.bit_depth, stream.bit_depth)
    full_scale = 2.0 ** ((stream.bit_depth or 1) - 1)
    return np.ascontiguousarray(frames / full_scale, f"<f{stream.raw_byte_width}")


def _build_stream_options(
    layout: ContainerLayout, raw_paths: dict[int, Path], directory: Path
) -> list[object]:
    """Return the inputs after the original, and the source, codec and metadata of each output stream."""
    container = layout.container
    audio_by_index = {
        decoded.stream.stream_index: (decoded, delay)
        for decoded, delay in zip(layout.decoded_streams, layout.encoder_delays, strict=True)
    }
    inputs: list[object] = []
    options: list[object] = []

    def is_attached(stream: Stream) -> bool:
        # The Matroska muxer would turn copied cover art into a video track. Attached files come last.
        return container.is_matroska and stream.is_cover_art

    streams = [stream for stream in container.streams if _is_writable(container, stream)]
    for output_index, stream in enumerate(sorted(streams, key=is_attached)):
        index = stream.stream_index
        if is_attached(stream):
            picture_path = directory / f"{index}.picture"
            picture_path.write_bytes(tags.extract_picture(container, stream))
            options += ["-attach", format_url(picture_path)]
            options += [*(f"-metadata:s:{output_index}", "=".join(tag)) for tag in stream.tags.items()]
            continue
        if index in raw_paths:
            decoded, delay = audio_by_index[index]
            start = encoding.get_start_time(container, decoded) + delay.priming_count - delay.timestamp_error
            inputs += encoding.build_input_options(stream, layout.sample_rate, raw_paths[index])
            options += [
                "-map",
                f"{inputs.count('-i')}:0",
                *encoding.build_encoder_options(decoded, output_index, start),
            ]
        else:
            options += ["-map", f"0:{index}", f"-c:{output_index}", "copy", f"-copyinkf:{output_index}"]
        options += [f"-map_metadata:s:{output_index}", f"0:s:{index}"]
        options += [f"-disposition:{output_index}", "+".join(stream.dispositions) or "0"]
    return inputs + options


def _is_writable(container: Container, stream: Stream) -> bool:
    """Return whether the muxer can copy `stream`. Of data, it supports GoPro's and QuickTime's timecode."""
    is_quicktime_timecode = stream.codec_tag == "tmcd" and container.format == "mov"
    return stream.kind != "data" or stream.codec_tag == "gpmd" or is_quicktime_timecode
