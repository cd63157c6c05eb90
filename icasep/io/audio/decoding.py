"""Decoding through libsndfile, for audio that cannot be read in place as linear PCM."""

import os
from collections.abc import Iterator

import numpy as np
import soundfile

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import BLOCK_VALUES
from icasep.dsp.signal import Signal
from icasep.dsp.spool import spool_blocks
from icasep.errors import InputError
from icasep.io.audio import stream_info
from icasep.io.audio.headers import read_header
from icasep.io.audio.integrity import (
    UNKNOWN_LENGTH,
    has_file_signature,
    make_concatenation_error,
    make_truncation_error,
)
from icasep.io.byte_source import ByteSource

# float32 cannot represent these exactly.
FLOAT64_SUBTYPES = {"PCM_32", "ALAC_32", "DOUBLE"}
# The FLAC decoder reads less than this beyond what it has decoded.
MAX_READ_AHEAD_BYTES = 1 << 16


class SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """Disables soundfile's seek after each read or write, which is slow if compressed and fails on a pipe."""

    def seekable(self) -> bool:
        return False


def open_decoder(descriptor: int, source: ByteSource) -> soundfile.SoundFile:
    """Open `descriptor` with libsndfile. `source` has the same audio, and is used to diagnose a failure."""
    try:
        # libsndfile closes a descriptor that it fails to open, so it gets a duplicate.
        return SequentialSoundFile(os.dup(descriptor))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
    if "unimplemented" in cause:
        _check_flac_bit_depth(source)
        header = read_header(source)
        if header and header.valid_bits > 32:
            cause = "its samples have more than 32 bits"
        else:
            cause = "its sample encoding is not supported"
    raise InputError(
        f"libsndfile cannot open it ({cause}). If it plays, convert it with `ffmpeg -i INPUT OUTPUT.wav`."
    )


def _check_flac_bit_depth(source: ByteSource) -> None:
    with stream_info.open_duplicate(source) as file:
        info = stream_info.read_stream_info(file)
    is_flac = hasattr(info, "md5_signature")
    if is_flac and info.bits_per_sample not in (8, 16, 24):
        raise InputError(
            f"it is FLAC of {info.bits_per_sample} bits, and libsndfile decodes only 8, 16 and 24. "
            "Convert it losslessly with `flac -d INPUT`."
        )


def decode_and_verify(decoder: soundfile.SoundFile, source: ByteSource) -> Signal:
    """Decode all frames. Raise InputError if any are missing, or if a second file follows a FLAC stream."""
    try:
        signal = decode_frames(decoder)
    finally:
        if decoder.format == "FLAC":
            _check_flac_trailer(source)
    # A WAV file's size is already validated, and its frame count is only an estimate if it contains MP3.
    if signal.sample_count < decoder.frames < UNKNOWN_LENGTH and decoder.format != "WAV":
        raise make_truncation_error(f"only {signal.sample_count:,} of {decoder.frames:,} samples are present")
    return signal


def _check_flac_trailer(source: ByteSource) -> None:
    """Search for a second file in the bytes that the decoder did not consume, which are usually few."""
    start = max(source.position - MAX_READ_AHEAD_BYTES, stream_info.find_id3_end(source) + 1)
    if has_file_signature(source, start, source.size):
        raise make_concatenation_error()


def decode_frames(decoder: soundfile.SoundFile) -> Signal:
    """Decode up to the declared frame count, into a spooled signal."""
    dtype = np.dtype(np.float64 if decoder.subtype in FLOAT64_SUBTYPES else np.float32)

    def decode_blocks() -> Iterator[Array]:
        # If more frames are requested than remain, the FLAC decoder fails on a trailing tag.
        remaining_count, block_length = decoder.frames, BLOCK_VALUES // decoder.channels
        try:
            while len(frames := decoder.read(min(block_length, remaining_count), dtype.name, always_2d=True)):
                remaining_count -= len(frames)
                yield np.ascontiguousarray(frames.T)
        except soundfile.LibsndfileError:
            raise make_truncation_error("decoding fails before the end, so it may also be corrupt") from None

    return spool_blocks(decode_blocks(), decoder.channels, dtype)
