"""A copy of an audio file whose samples have moved in time, with no metadata that the move makes false.

A linear PCM WAV file keeps its chunks, with the time stamp and the cue points updated. Other files keep their
tags, except those that hold times.
"""

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from icasep.dsp.blocks import map_blocks
from icasep.dsp.signal import Signal
from icasep.errors import WarningRecord
from icasep.formatting import format_list
from icasep.io.audio.headers import MAX_CHUNK_COUNT
from icasep.io.audio.layout import AudioLayout
from icasep.io.audio.quantization import quantize_frames
from icasep.io.audio.rewriting import fit_to_subtype, reencode_file
from icasep.io.audio.wav_format import build_chunk, build_wav_header
from icasep.io.pcm import InterleavedPcmSignal
lazy from icasep.io.audio.tags import Tags, read_tags
lazy from icasep.io.ffmpeg.layout import ContainerLayout
lazy from icasep.io.ffmpeg.rewriting import write_retimed_container

type Chunk = tuple[bytes, bytes]

# These hold no sample position, except in a form that `_retime_chunk` updates.
COPIED_CHUNK_IDS = (b"fmt ", b"bext", b"iXML", b"cue ", b"LIST", b"id3 ", b"ID3 ", b"DISP")
# These are padding, or are derived from the samples.
DERIVED_CHUNK_IDS = (b"ds64", b"fact", b"PEAK", b"levl", b"JUNK", b"junk", b"PAD ", b"FLLR")
# The chunks that hold markers or a time stamp in WAV, Wave64, AIFF and CAF.
TIMED_CHUNK_IDS = (b"bext", b"cue ", b"MARK", b"mark", b"regn")
TIMED_TAG_NAME = re.compile(r"chapter\d|cuesheet|time_reference|loop")
# Of a `bext` chunk: the number of samples from midnight to the first sample.
TIME_REFERENCE = slice(338, 346)
# An ID, a position, three fields that locate the audio data, and a sample index.
CUE_POINT = struct.Struct("<II12sI")
SECONDS_PER_DAY = 86_400
MAX_SEARCHED_BYTES = 1 << 20


def read_start_seconds(layout: AudioLayout) -> float | None:
    """Return a WAV file's BWF time stamp, in seconds from midnight, or None if it has none."""
    bext = dict(_read_wav_chunks(layout)).get(b"bext", b"")
    if len(bext) < TIME_REFERENCE.stop:
        return None
    return int.from_bytes(bext[TIME_REFERENCE], "little") / layout.sample_rate


def write_retimed_copy(
    layout: AudioLayout,
    signal: Signal,
    path: Path,
    map_index: Callable[[int], int],
    start_seconds: float | None,
) -> list[WarningRecord]:
    """Write `signal`, which may have any length, in the format of `layout`.

    Parameters
    ----------
    map_index : callable
        Maps a sample index of the input file to one of `signal`.
    start_seconds : float, optional
        The new BWF time stamp. By default, the file's own is moved with its samples.
    """
    signal, valid_bits, warnings = fit_to_subtype(layout, signal)
    if layout.is_container:
        return warnings + write_retimed_container(cast("ContainerLayout", layout), signal, path)
    if isinstance(layout.full_signal, InterleavedPcmSignal) and (chunks := list(_read_wav_chunks(layout))):
        if start_seconds is None:
            # A time stamp of 0 means that the recorder set none.
            own_seconds = read_start_seconds(layout)
            start_seconds = own_seconds - map_index(0) / layout.sample_rate if own_seconds else 0
        time_reference = round(start_seconds % SECONDS_PER_DAY * layout.sample_rate)
        retimed = [
            (chunk_id, _retime_chunk(chunk_id, body, time_reference, map_index, signal.sample_count))
            for chunk_id, body in chunks
            if _is_copied(chunk_id, body)
        ]
        _write_wav(layout, retimed, signal, path, valid_bits)
        lost_names = [
            chunk_id.decode("latin-1").strip()
            for chunk_id, body in chunks
            if not _is_copied(chunk_id, body) and chunk_id not in DERIVED_CHUNK_IDS
        ]
    else:
        tags = read_tags(layout)
        lost_names = _remove_timed_tags(tags) + _find_timed_chunks(layout)
        warnings += reencode_file(layout, signal, path, valid_bits, tags)
    if lost_names:
        message = (
            "The audio has moved, so metadata that may hold times was not copied: "
            f"{format_list(lost_names)}. Give this track first to keep it."
        )
        warnings.append(WarningRecord("tags_lost", message))
    return warnings


def _read_wav_chunks(layout: AudioLayout) -> Iterator[Chunk]:
    """Yield every chunk but `data`. Yield none unless the file is RIFF or RF64."""
    source, header = layout.byte_source, layout.header
    if not header or source.read(0, 4) not in (b"RIFF", b"RF64"):
        return
    offset = 12
    for _ in range(MAX_CHUNK_COUNT):
        chunk_id, body_bytes = source.read(offset, 4), int.from_bytes(source.read(offset + 4, 4), "little")
        if chunk_id == b"data":
            signal = layout.full_signal
            # In an unfinalised file, the audio extends past its declared end.
            pcm_bytes = (
                signal.sample_count * signal.frame_bytes if isinstance(signal, InterleavedPcmSignal) else 0
            )
            body_bytes = max(header.data_bytes, pcm_bytes)
        elif offset + 8 + body_bytes > source.size or not chunk_id.decode("latin-1").isprintable():
            return
        else:
            yield chunk_id, source.read(offset + 8, body_bytes)
        offset += 8 + body_bytes + body_bytes % 2


def _is_copied(chunk_id: bytes, body: bytes) -> bool:
    has_chapters = chunk_id.lower() == b"id3 " and b"CHAP" in body
    return chunk_id in COPIED_CHUNK_IDS and not has_chapters


def _retime_chunk(
    chunk_id: bytes, body: bytes, time_reference: int, map_index: Callable[[int], int], sample_count: int
) -> bytes:
    """Update the times in a chunk. A cue point whose audio was trimmed is removed."""
    if chunk_id == b"bext" and len(body) >= TIME_REFERENCE.stop:
        return body[: TIME_REFERENCE.start] + struct.pack("<Q", time_reference) + body[TIME_REFERENCE.stop :]
    if chunk_id == b"iXML":
        # It repeats the time stamp in several elements, as two 32-bit halves.
        for suffix, half in zip((b"HI", b"LO"), divmod(time_reference, 1 << 32), strict=True):
            pattern = rb"(<\w*(?:SINCE_MIDNIGHT_|TIME_REFERENCE_)%b(?:GH|W)?>)[^<]*" % suffix
            body = re.sub(pattern, rb"\g<1>%d" % half, body)
        return re.sub(rb"(?s)<SYNC_POINT_LIST>.*</SYNC_POINT_LIST>", b"", body)
    if chunk_id == b"cue ":
        records = body[4 : len(body) - (len(body) - 4) % CUE_POINT.size]
        points = [
            CUE_POINT.pack(cue_id, new_index, location, new_index)
            for cue_id, _, location, index in CUE_POINT.iter_unpack(records)
            if 0 <= (new_index := map_index(index)) <= sample_count
        ]
        return struct.pack("<I", len(points)) + b"".join(points)
    return body


def _write_wav(
    layout: AudioLayout, chunks: list[Chunk], signal: Signal, path: Path, valid_bits: int | None
) -> None:
    """Write `chunks` and then the samples, as RF64 if the input is or if the sizes exceed 32 bits."""
    original = layout.full_signal
    assert isinstance(original, InterleavedPcmSignal)
    container_bits = 8 * original.sample_format.byte_width - original.sample_format.padding_bits
    data_bytes = signal.sample_count * original.frame_bytes
    metadata = b"".join(build_chunk(chunk_id, body) + bytes(len(body) % 2) for chunk_id, body in chunks)
    with path.open("wb") as file:
        file.write(
            build_wav_header(metadata, data_bytes, signal.sample_count, is_rf64=layout.format == "RF64")
        )
        for frames in map_blocks(signal, lambda block: quantize_frames(block, valid_bits, container_bits)):
            file.write(original.sample_format.encode(frames).data)
        file.write(bytes(data_bytes % 2))


def _remove_timed_tags(tags: Tags) -> list[str]:
    """Remove the chapters, cue sheets and time stamps from `tags`, and return their names."""
    names = [name for name in tags.text if TIMED_TAG_NAME.match(name)]
    for name in names:
        del tags.text[name]
    if tags.flac_blocks:
        tags.flac_blocks = []
        names.append("cue sheet or application blocks")
    frames = tags.id3_frames or {}
    for key in [key for key in frames if key.startswith(("CHAP", "CTOC", "TLEN", "SYLT", "ETCO"))]:
        del frames[key]
        names.append(key)
    return names


def _find_timed_chunks(layout: AudioLayout) -> list[str]:
    """Return the IDs of the chunks with times, which libsndfile does not copy."""
    if not (header := layout.header):
        return []
    metadata = layout.byte_source.read(0, min(header.data_offset, MAX_SEARCHED_BYTES))
    metadata += layout.byte_source.read(header.data_end, MAX_SEARCHED_BYTES)
    return [chunk_id.decode().strip() for chunk_id in TIMED_CHUNK_IDS if chunk_id in metadata]
