"""Decoding of one audio stream, with each sample at the position that its timestamp gives."""

from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.io.byte_source import ByteSource
from icasep.io.ffmpeg.probe import Container, Stream
from icasep.io.ffmpeg.process import FfmpegError, format_url, run_program
from icasep.io.pcm import InterleavedPcmSignal, SampleFormat

# Timestamps are rounded, and those of live recordings jitter. A smaller deviation is not a gap or an overlap.
MAX_TIMESTAMP_JITTER_SECONDS = 0.03


class DecodedStream(NamedTuple):
    """An audio stream. Times are in samples from the container's time 0."""

    stream: Stream
    samples: Signal
    """The decoder's output, without gaps."""
    segments: Array
    """Of shape (segment_count, 3). Each contiguous run's start time, stop time and index in `samples`."""
    bit_rate: float
    """Declared or else measured, in bits per second."""

    @property
    def start(self) -> int:
        return int(self.segments[:, 0].min())

    @property
    def stop(self) -> int:
        return int(self.segments[:, 1].max())


class TimelineSignal(Signal):
    """A stream from time `origin`. A gap is zero, and in an overlap the later segment takes precedence."""

    def __init__(self, decoded: DecodedStream, origin: int, sample_count: int) -> None:
        self.channel_count, self.sample_count = decoded.samples.channel_count, sample_count
        self._samples = decoded.samples
        self._segments = decoded.segments - [origin, origin, 0]
        self._dtype = f"f{decoded.stream.raw_byte_width}"

    def read(self, start: int, stop: int) -> Array:
        block = np.zeros((self.channel_count, stop - start), self._dtype)
        is_overlapping = (self._segments[:, 0] < stop) & (self._segments[:, 1] > start)
        for segment_start, segment_stop, index in self._segments[is_overlapping].tolist():
            first, last, shift = max(segment_start, start), min(segment_stop, stop), index - segment_start
            block[:, first - start : last - start] = self._samples.read(first + shift, last + shift)
        return block


def decode_stream(container: Container, stream: Stream, sample_rate: int) -> DecodedStream:
    """Decode `stream` at `sample_rate` to an unnamed temporary file, or raise `FfmpegError`."""
    file = TemporaryFile()  # noqa: SIM115
    try:
        frames, encoded_bytes = _run_decoder(container, stream, sample_rate, file.fileno())
    finally:
        source = ByteSource(file)
    timestamps, lengths = frames.T
    sample_count = int(lengths.sum())
    if source.size != sample_count * stream.channel_count * stream.raw_byte_width:
        raise FfmpegError(f"{stream.describe()} does not have the declared {stream.channel_count} channels")
    segments = _find_segments(timestamps, lengths, MAX_TIMESTAMP_JITTER_SECONDS * sample_rate)
    if stream.is_lossy and stream.end_seconds and not container.is_matroska:
        # ffmpeg outputs the padding of the last frame, which an MP4 track's duration excludes.
        padding = timestamps[-1] + lengths[-1] - round(stream.end_seconds * sample_rate)
        segments[-1, 1] -= padding if 0 < padding < lengths.max() else 0
    sample_format = SampleFormat("<", "f", stream.raw_byte_width)
    samples = InterleavedPcmSignal(source, 0, sample_format, stream.channel_count, sample_count)
    bit_rate = stream.bit_rate or 8 * encoded_bytes / Fraction(sample_count, sample_rate)
    return DecodedStream(stream, samples, segments, float(bit_rate))


def _run_decoder(
    container: Container, stream: Stream, sample_rate: int, descriptor: int
) -> tuple[Array, int]:
    """Write raw samples to `descriptor`. Return each frame's timestamp and length, and the encoded size."""
    selection = ["-map", f"0:{stream.stream_index}"]
    resampling = f"aresample={sample_rate}"
    # The raw muxer logs overlapping timestamps, but writes every sample.
    ignored_loggers = {*container.ignored_loggers, stream.raw_format}
    with TemporaryDirectory() as directory:
        log_path = Path(directory, "frames.csv")
        arguments = [
            "-copyts",
            *[*selection, "-af", resampling, "-f", stream.raw_format, "pipe:1"],
            # A second output lists the decoded frames as stream 0, and the encoded packets as stream 1.
            *[*selection, *selection, "-filter:0", resampling, "-c:1", "copy"],
            *["-f", "framecrc", format_url(log_path)],
        ]
        run_program(
            "ffmpeg",
            arguments,
            container.source,
            stdout=descriptor,
            ignored_loggers=ignored_loggers,
        )
        with log_path.open() as log:
            rows = (line.split(",")[:5] for line in log if not line.startswith("#"))
            # The columns are the stream, the decoding and presentation times, the duration and the size.
            table = np.fromiter((tuple(map(int, row)) for row in rows), np.dtype((np.int64, 5)))
    is_frame = table[:, 0] == 0
    if not is_frame.any():
        raise FfmpegError(f"{stream.describe()} has no samples")
    return table[is_frame, 2:4], int(table[~is_frame, 4].sum())


def _find_segments(timestamps: Array, lengths: Array, tolerance: float) -> Array:
    """Start a segment at each frame whose timestamp is over `tolerance` from the current segment's end."""
    indices = np.cumsum(lengths) - lengths
    offsets = (timestamps - indices).tolist()
    first_frames = [0]
    for frame, offset in enumerate(offsets):
        if abs(offset - offsets[first_frames[-1]]) > tolerance:
            first_frames.append(frame)
    starts = timestamps[first_frames]
    return np.column_stack([starts, starts + np.add.reduceat(lengths, first_frames), indices[first_frames]])
