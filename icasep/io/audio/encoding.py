"""Encoding through libsndfile, with the input's tags and bit rate."""

# mypy: allow-untyped-calls

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
lazy from mutagen.ogg import OggPage

from icasep.dsp.arrays import replace_nonfinite
from icasep.dsp.blocks import map_blocks
from icasep.dsp.signal import Signal
from icasep.errors import OutputError, WarningRecord
from icasep.io.audio.bit_rate import select_encoder_settings
from icasep.io.audio.decoding import SequentialSoundFile
from icasep.io.audio.layout import BITS_BY_SUBTYPE, FLOAT_SUBTYPES, AudioLayout
from icasep.io.audio.quantization import quantize_frames
lazy from icasep.io.audio.tags import Tags, transfer_tags

# libsndfile's limits. For Vorbis it crashes instead of returning an error.
MAX_CHANNEL_COUNT_BY_FORMAT = {"FLAC": 8, "OGG": 255, "MP3": 2}
DEFAULT_MAX_CHANNEL_COUNT = 1024
# Higher levels take twice the time to save a few percent.
FLAC_COMPRESSION_LEVEL = 0.125
FREE_SPACE_PROBE_BYTES = 4096
# The containers in which libsndfile writes native tags, and the tags that it supports.
NATIVE_TAG_FORMATS = ("WAV", "WAVEX", "RF64", "AIFF", "CAF")
NATIVE_TAG_NAMES = {
    "title",
    "copyright",
    "software",
    "artist",
    "comment",
    "date",
    "album",
    "tracknumber",
    "genre",
}


def select_subtype(format: str) -> str:
    """Return 24-bit PCM if the container supports it, and otherwise its default subtype."""
    return "PCM_24" if soundfile.check_format(format, "PCM_24") else str(soundfile.default_subtype(format))


def check_channel_count(format: str, channel_count: int) -> None:
    max_count = MAX_CHANNEL_COUNT_BY_FORMAT.get(format, DEFAULT_MAX_CHANNEL_COUNT)
    if channel_count > max_count:
        raise OutputError(
            f"{format} holds at most {max_count} channels, not {channel_count}. Write a .wav file."
        )


@contextmanager
def open_encoder(
    path: Path, sample_rate: int, channel_count: int, format: str, **options: Any
) -> Iterator[SequentialSoundFile]:
    """Create an audio file, and raise libsndfile's failures as OutputError. `options` go to soundfile."""
    check_channel_count(format, channel_count)
    if format == "FLAC":
        options["compression_level"] = FLAC_COMPRESSION_LEVEL
    try:
        with path.open("wb") as file:
            with SequentialSoundFile(
                file.fileno(), "w", sample_rate, channel_count, format=format, closefd=False, **options
            ) as encoder:
                yield encoder
            # libsndfile ignores errors in the final write on close. On a full disk, this write fails too.
            file_bytes = file.seek(0, os.SEEK_END)
            file.write(bytes(FREE_SPACE_PROBE_BYTES))
            file.truncate(file_bytes)
    except (soundfile.LibsndfileError, AssertionError) as error:
        # soundfile reports a short write with an assertion.
        cause = getattr(error, "error_string", "The write was incomplete.").removeprefix("Error : ")
        remedy = "Write wav." if "supports" in cause else "Check the free space, or write wav."
        raise OutputError(f"Cannot write {path.name}: {cause} {remedy}") from None


def encode_signal(
    signal: Signal,
    sample_rate: int,
    path: Path,
    format: str,
    subtype: str,
    *,
    input_layout: AudioLayout | None,
    tags: Tags,
    endian: str = "FILE",
    valid_bits: int | None = None,
) -> list[WarningRecord]:
    """Encode `signal` to a tagged file. Non-finite samples become 0.

    Parameters
    ----------
    format, subtype, endian : str
        As in soundfile.
    input_layout : AudioLayout or None
        A lossy codec is set to this file's bit rate.
    valid_bits : int, optional
        The bit depth to round to, if it is less than that of `subtype`.
    """
    channel_count = signal.channel_count
    # The Vorbis bit rate search also runs the encoder, so the check must precede it.
    check_channel_count(format, channel_count)
    bit_depth = valid_bits or BITS_BY_SUBTYPE.get(subtype)
    options = select_encoder_settings(input_layout, subtype, sample_rate, channel_count)
    with open_encoder(
        path, sample_rate, channel_count, format, subtype=subtype, endian=endian, **options
    ) as encoder:
        has_all_tags = format in NATIVE_TAG_FORMATS and _write_native_tags(encoder, tags)
        for frames in map_blocks(
            signal, lambda block: quantize_frames(replace_nonfinite(block), bit_depth, 32)
        ):
            encoder.write(frames.astype(np.int32, order="C") if bit_depth else frames)
    if format == "OGG":
        _replace_ogg_serial(path)
    needs_mutagen = tags.is_corrupt or tags.id3_frames or format == "AIFF" or not has_all_tags
    warnings = transfer_tags(tags, path, format, subtype) if needs_mutagen else []
    if not bit_depth and subtype not in FLOAT_SUBTYPES:
        warnings.append(make_lossy_warning(subtype))
    return warnings


def make_lossy_warning(codec: str) -> WarningRecord:
    message = f"{codec} is lossy, so encoding the result adds noise. To avoid that, use WAV instead."
    return WarningRecord("lossy_format", message)


def _replace_ogg_serial(path: Path) -> None:
    """Replace libsndfile's random stream serial number with a checksum of the packets."""
    file_bytes, serial = path.stat().st_size, 0
    with path.open("r+b") as file:
        while file.tell() < file_bytes:
            serial = zlib.crc32(b"".join(OggPage(file).packets), serial)
        file.seek(0)
        while (offset := file.tell()) < file_bytes:
            page = OggPage(file)
            page.serial = serial
            file.seek(offset)
            file.write(page.write())


def _write_native_tags(encoder: SequentialSoundFile, tags: Tags) -> bool:
    """Set the tags that libsndfile supports, and return whether no text or picture remains."""
    names = {name for name, values in tags.text.items() if any(values)}
    for name in sorted(names & NATIVE_TAG_NAMES):
        setattr(encoder, name, "; ".join(tags.text[name]))
    return not tags.pictures and names <= NATIVE_TAG_NAMES | {"encoder"}
