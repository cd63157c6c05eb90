"""Reads audio files: linear PCM in place, and the rest by decoding once, with libsndfile or ffmpeg."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
lazy from tempfile import TemporaryFile

import soundfile

from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.channels import make_channels
from icasep.dsp.signal import Signal
from icasep.errors import InputError
from icasep.io.audio import stream_info
from icasep.io.audio.decoding import decode_and_verify, decode_frames, open_decoder
from icasep.io.audio.headers import WAVE64_MAGIC, AudioHeader, read_header
from icasep.io.audio.integrity import (
    MAX_TRAILER_BYTES,
    check_ogg,
    has_file_signature,
    make_concatenation_error,
    make_truncation_error,
    validate_data_size,
)
from icasep.io.audio.layout import AudioLayout
from icasep.io.byte_source import ByteSource
from icasep.io.channel_labels import make_unique_names
from icasep.io.formats import FORMATS, SIGNATURE_BYTES, is_container
from icasep.io.pcm import S24_LE, InterleavedPcmSignal, SampleFormat, is_s24_le
from icasep.io.recording import Recording
from icasep.io.selection import ChannelSelection
lazy from icasep.io.ffmpeg.reading import read_container_layout

# The containers whose linear PCM is read in place.
DEFAULT_BYTE_ORDERS = {"WAV": "<", "WAVEX": "<", "RF64": "<", "W64": "<", "AIFF": ">", "AU": ">", "CAF": ">"}
# The subtypes that are read in place, with the `kind` and `byte_width` of their SampleFormat.
PCM_SUBTYPES = {
    "PCM_16": ("i", 2),
    "PCM_24": ("i", 3),
    "PCM_32": ("i", 4),
    "FLOAT": ("f", 4),
    "DOUBLE": ("f", 8),
}
FLOAT_SUBTYPE_BY_BITS = {32: "FLOAT", 64: "DOUBLE"}
PIPE_READ_BYTES = 1 << 16


def read_audio(path: Path, source: ByteSource, selection: ChannelSelection) -> Recording:
    """Read the selected channels of an audio file. Integer samples are scaled to [-1, 1)."""
    needs_ffmpeg = is_container(source.read(0, SIGNATURE_BYTES), path.suffix)
    layout = read_container_layout(source) if needs_ffmpeg else _read_layout(source)
    names = make_unique_names([""] * layout.full_signal.channel_count)
    selection, warnings = selection.match_audio_channels(names)
    layout.selected_indices, skipped = selection.resolve_indices(names)
    return Recording(
        select_channels(layout.full_signal, layout.selected_indices),
        make_channels([names[index] for index in layout.selected_indices], "audio"),
        layout.sample_rate,
        layout.find_marked_intervals(),
        files=[path],
        format=layout.format.lower() if layout.format.lower() in FORMATS else "wav",
        layout=layout,
        byte_source=source,
        skipped=skipped + layout.list_skipped_items(),
        warnings=warnings,
    )


def _read_layout(source: ByteSource) -> AudioLayout:
    # These reads move the file position, so they must precede opening the file with libsndfile.
    magic, header = source.read(0, 4), read_header(source)
    is_unfinalized = header is not None and validate_data_size(source, header)
    if magic == b"OggS":
        check_ogg(source)
    if header is None and source.read(stream_info.find_id3_end(source), 1) in (b"\xff", b"\0"):
        return _read_mp3(source)
    if header and magic == WAVE64_MAGIC:
        return _read_wave64(source, header, source.size if is_unfinalized else header.data_end)

    with open_decoder(source.rewind_descriptor(), source) as decoder:
        if header and (s24_signal := _locate_s24_le(source, header, decoder.channels, is_unfinalized)):
            return replace(_make_layout(source, s24_signal, decoder, header), subtype="PCM_24")
        if decoder.format in DEFAULT_BYTE_ORDERS and decoder.subtype in PCM_SUBTYPES:
            signal = _locate_pcm(source, decoder, is_unfinalized)
        else:
            signal = decode_and_verify(decoder, source)
            has_undecoded_data = source.size - source.position > MAX_TRAILER_BYTES
            if is_unfinalized and decoder.format.startswith("WAV") and has_undecoded_data:
                raise InputError(
                    "its header was never finalised, and covers only part of the audio. "
                    "Recover all of it with `ffmpeg -ignore_length 1 -i INPUT OUTPUT.wav`."
                )
        return _make_layout(source, signal, decoder, header)


def _make_layout(
    source: ByteSource, signal: Signal, decoder: soundfile.SoundFile, header: AudioHeader | None = None
) -> AudioLayout:
    return AudioLayout(
        source,
        signal,
        decoder.format,
        decoder.subtype,
        decoder.endian,
        decoder.samplerate,
        decoder.copy_metadata(),
        header,
    )


def _locate_pcm(source: ByteSource, decoder: soundfile.SoundFile, is_unfinalized: bool) -> Signal:
    """Return a signal that reads the file directly, from the offset at which libsndfile finds frame 0."""
    byte_order = {"LITTLE": "<", "BIG": ">"}.get(decoder.endian, DEFAULT_BYTE_ORDERS[decoder.format])
    sample_format = SampleFormat(byte_order, *PCM_SUBTYPES[decoder.subtype])
    decoder.seek(0)
    data_offset, frame_count = source.position, decoder.frames
    if is_unfinalized:
        frame_bytes = decoder.channels * sample_format.byte_width
        frame_count, remainder_bytes = divmod(source.size - data_offset, frame_bytes)
        # A remainder of one byte is chunk padding.
        if remainder_bytes > 1:
            raise make_truncation_error("it ends within a frame")
    return _make_pcm_signal(source, data_offset, sample_format, decoder.channels, frame_count)


def _locate_s24_le(
    source: ByteSource, header: AudioHeader, channel_count: int, is_unfinalized: bool
) -> Signal | None:
    """Return the samples if they are in the low bytes of their words, which libsndfile would misread."""
    if not header.is_padded_24_bit:
        return None
    data_bytes = source.size - header.data_offset if is_unfinalized else header.data_bytes
    frame_count = data_bytes // (channel_count * S24_LE.byte_width)
    signal = _make_pcm_signal(source, header.data_offset, S24_LE, channel_count, frame_count)
    blocks = (signal.read_bytes(start, stop) for start, stop in iterate_block_ranges(signal))
    return signal if all(map(is_s24_le, blocks)) else None


def _make_pcm_signal(
    source: ByteSource, data_offset: int, sample_format: SampleFormat, channel_count: int, frame_count: int
) -> InterleavedPcmSignal:
    gain = 1 / sample_format.full_scale
    return InterleavedPcmSignal(source, data_offset, sample_format, channel_count, frame_count, gain)


def _read_wave64(source: ByteSource, header: AudioHeader, data_end: int) -> AudioLayout:
    """Work around libsndfile, which reads trailing chunks as samples, and extensible floats as integers."""
    subtype = FLOAT_SUBTYPE_BY_BITS.get(header.float_bits, "")
    channel_count, sample_rate = header.channel_count, header.sample_rate
    if not (subtype and channel_count and sample_rate):
        with open_decoder(source.rewind_descriptor(), source) as decoder:
            subtype, channel_count, sample_rate = decoder.subtype, decoder.channels, decoder.samplerate
    signal: Signal
    if subtype in PCM_SUBTYPES:
        sample_format = SampleFormat("<", *PCM_SUBTYPES[subtype])
        frame_count = (data_end - header.data_offset) // (channel_count * sample_format.byte_width)
        signal = _make_pcm_signal(source, header.data_offset, sample_format, channel_count, frame_count)
    else:
        with TemporaryFile() as file:
            source.copy_range(0, data_end, file)
            trimmed_source = ByteSource(file)
            with open_decoder(trimmed_source.rewind_descriptor(), trimmed_source) as decoder:
                signal = decode_frames(decoder)
    return AudioLayout(source, signal, "W64", subtype, "FILE", sample_rate, {}, header)


def _read_mp3(source: ByteSource) -> AudioLayout:
    """Decode through a pipe.

    With a seekable file, libsndfile stops at an estimated length, and prints warnings about a declared one.
    """
    first_frame_offset = stream_info.probe_mpeg_stream(source).first_frame_offset
    with _open_pipe(source, first_frame_offset) as pipe, open_decoder(pipe, source) as decoder:
        layout = _make_layout(source, decode_and_verify(decoder, source), decoder)
        unread_bytes = sum(map(len, iter(lambda: os.read(pipe, PIPE_READ_BYTES), b"")))
    stream_end = source.size - unread_bytes
    if stream_info.has_mpeg_frames(source, stream_end):
        raise make_concatenation_error(is_recoverable_by_ffmpeg=True)
    if has_file_signature(source, stream_end, source.size):
        raise make_concatenation_error()
    return layout


@contextmanager
def _open_pipe(source: ByteSource, start: int) -> Iterator[int]:
    """Yield the read descriptor of a pipe, to which a thread copies `source` from byte `start`."""
    read_descriptor, write_descriptor = os.pipe()

    def copy_to_pipe() -> None:
        with suppress(OSError), os.fdopen(write_descriptor, "wb") as pipe:
            source.copy_range(start, source.size, pipe)

    threading.Thread(target=copy_to_pipe, daemon=True).start()
    try:
        yield read_descriptor
    finally:
        os.close(read_descriptor)
