"""Encoder settings that preserve the input's bit rate.

libsndfile accepts no bit rate, only a compression level from 0 (highest quality) to 1.
"""

import io
from bisect import bisect_left
from typing import Any

import numpy as np
import soundfile

from icasep.io.audio import stream_info
from icasep.io.audio.layout import AudioLayout

SUBTYPES_WITH_BIT_RATE = ("MPEG_LAYER_III", "VORBIS", "OPUS")
# For an input that is not MP3 or Ogg.
DEFAULT_CHANNEL_BITS_PER_SECOND = 128_000
OPUS_CHANNEL_RANGE_BITS_PER_SECOND = (6_000, 256_000)
VORBIS_QUALITY_STEP_COUNT = 10
# A shorter constant-bit-rate frame cannot hold the header that declares the length and the encoder delay.
MIN_MP3_FRAME_BYTES = 192
# An MP3 without a Xing header has a constant bit rate if the mean is this close to the first frame's.
CONSTANT_BIT_RATE_TOLERANCE = 0.01
# libsndfile rejects a level of 1 for MP3.
MAX_COMPRESSION_LEVEL = 0.999


def select_encoder_settings(
    input_layout: AudioLayout | None, subtype: str, sample_rate: int, channel_count: int
) -> dict[str, Any]:
    """Return the `soundfile.SoundFile` keywords that give `subtype` the input's bit rate per channel."""
    if subtype not in SUBTYPES_WITH_BIT_RATE:
        return {}
    channel_bit_rate, is_constant = _measure_channel_bit_rate(input_layout) if input_layout else (0, False)
    channel_bit_rate = channel_bit_rate or DEFAULT_CHANNEL_BITS_PER_SECOND
    total_bit_rate = channel_bit_rate * channel_count
    if subtype == "VORBIS":
        return {"compression_level": _search_vorbis_level(total_bit_rate, sample_rate, channel_count)}
    if subtype == "OPUS":
        return {
            "compression_level": _interpolate_level(channel_bit_rate, *OPUS_CHANNEL_RANGE_BITS_PER_SECOND)
        }
    return _select_mp3_settings(total_bit_rate, is_constant, sample_rate)


def _measure_channel_bit_rate(layout: AudioLayout) -> tuple[float, bool]:
    """Return the bits per second per channel (0 unless MP3 or Ogg), and whether that rate is constant."""
    source, signal = layout.byte_source, layout.full_signal
    bit_rate, is_constant = 0.0, False
    if layout.format == "MP3":
        stream = stream_info.probe_mpeg_stream(source)
        mean_bit_rate = (
            8 * (source.size - stream.first_frame_offset) * layout.sample_rate / signal.sample_count
        )
        # Without a Xing header, the declared bit rate is only that of the first frame.
        matches_first_frame = (
            abs(mean_bit_rate - stream.bit_rate) < CONSTANT_BIT_RATE_TOLERANCE * mean_bit_rate
        )
        is_constant = stream.is_constant_bit_rate or (matches_first_frame and not stream.has_xing_header)
        bit_rate = stream.bit_rate if stream.has_xing_header or is_constant else mean_bit_rate
    elif layout.format == "OGG":
        with stream_info.open_duplicate(source) as file:
            bit_rate = getattr(stream_info.read_stream_info(file), "bitrate", 0)
    return bit_rate / signal.channel_count, is_constant


def _select_mp3_settings(bit_rate: float, is_constant: bool, sample_rate: int) -> dict[str, Any]:
    if sample_rate >= 32_000:  # MPEG-1
        min_kbps, max_kbps, frame_samples = 32, 320, 1152
    elif sample_rate >= 16_000:  # MPEG-2
        min_kbps, max_kbps, frame_samples = 8, 160, 576
    else:  # MPEG-2.5
        min_kbps, max_kbps, frame_samples = 8, 64, 576
    frame_bytes = frame_samples // 8 * bit_rate / sample_rate
    return {
        "compression_level": _interpolate_level(bit_rate / 1000, min_kbps, max_kbps),
        "bitrate_mode": "CONSTANT" if is_constant and frame_bytes >= MIN_MP3_FRAME_BYTES else "AVERAGE",
    }


def _interpolate_level(bit_rate: float, min_bit_rate: float, max_bit_rate: float) -> float:
    return min(max((max_bit_rate - bit_rate) / (max_bit_rate - min_bit_rate), 0), MAX_COMPRESSION_LEVEL)


def _search_vorbis_level(bit_rate: float, sample_rate: int, channel_count: int) -> float:
    """Return the level of the lowest Vorbis quality whose nominal bit rate is at least `bit_rate`."""

    def to_level(quality: int) -> float:
        return 1 - quality / VORBIS_QUALITY_STEP_COUNT

    def probe_nominal_bit_rate(quality: int) -> int:
        # The encoder's table of bit rates is visible only in the headers that it writes.
        file, one_frame = io.BytesIO(), np.zeros((1, channel_count))
        soundfile.write(file, one_frame, sample_rate, format="OGG", compression_level=to_level(quality))
        return int(stream_info.read_stream_info(file).bitrate)

    return to_level(bisect_left(range(VORBIS_QUALITY_STEP_COUNT), bit_rate, key=probe_nominal_bit_rate))
