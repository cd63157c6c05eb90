"""Conversion of floating-point samples, with full scale at 1, to integer PCM without clipping."""

import math

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import map_blocks
from icasep.dsp.signal import MappedSignal, Signal
from icasep.errors import OutputError, WarningRecord

PCM24_FULL_SCALE = 1 << 23
# The bit depth that sets the clipping level for a lossy codec.
LOSSY_CODEC_BITS = 16
# With a lower peak, fewer than 16 of 24 bits would be used.
MIN_PEAK_AMPLITUDE = 2.0**-8


def quantize_pcm24(block: Array) -> Array:
    """Round samples to 24-bit values, as int32. Non-finite samples become 0; clipping raises OutputError."""
    scaled: Array = block * PCM24_FULL_SCALE
    if not -PCM24_FULL_SCALE <= scaled.min() <= scaled.max() <= PCM24_FULL_SCALE - 1:
        scaled = replace_nonfinite(scaled)
        if np.abs(scaled).max() > PCM24_FULL_SCALE:
            raise OutputError("The audio would clip. Lower its level, or write it as csv or npy.")
        np.minimum(scaled, PCM24_FULL_SCALE - 1, out=scaled)
    quantized: Array = np.rint(scaled, out=np.empty(scaled.shape, np.int32), casting="unsafe")
    return quantized


def quantize_frames(block: Array, valid_bits: int | None, container_bits: int | None) -> Array:
    """Round samples to `valid_bits` bits, left-justified in words of `container_bits` bits.

    Parameters
    ----------
    block : ndarray of shape (channel_count, sample_count)
    valid_bits, container_bits : int or None
        If either is None, the encoding is not integer PCM, and the samples are only transposed.

    Returns
    -------
    ndarray of shape (sample_count, channel_count)
        Of floating-point dtype in either case.
    """
    if not valid_bits or not container_bits:
        return block.T
    frames: Array = np.rint(block.T * 2.0 ** (valid_bits - 1))
    return frames if valid_bits == container_bits else frames * 2.0 ** (container_bits - valid_bits)


def fit_to_full_scale(
    signal: Signal, bit_depth: int | None, *, allow_gain: bool = False
) -> tuple[Signal, list[WarningRecord]]:
    """Peak-normalise `signal`, with one gain for all channels, if it would clip at `bit_depth` bits.

    `allow_gain` also normalises a peak below `MIN_PEAK_AMPLITUDE`, for input whose unit is arbitrary.
    """
    max_positive_value = 1 - 2.0 ** (1 - (bit_depth or LOSSY_CODEC_BITS))

    def measure_peak(block: Array) -> float:
        block = replace_nonfinite(block)
        return max(float(block.max()) / (max_positive_value or 1), -float(block.min()))

    peak = max(map_blocks(signal, measure_peak))
    if peak > 1:
        code, change, purpose = "level_lowered", "lowered", "prevent clipping"
    elif allow_gain and 0 < peak < MIN_PEAK_AMPLITUDE:
        code, change, purpose = "level_raised", "raised", "limit quantisation noise"
    else:
        return signal, []
    message = f"All channels were {change} by {abs(20 * math.log10(peak)):.3g} dB to {purpose}."
    normalized = MappedSignal(signal, lambda block: np.divide(block, peak, dtype=np.float64))
    return normalized, [WarningRecord(code, message)]
