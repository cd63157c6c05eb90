"""Decimation of audio to a sample rate at which the delay and direction tests work.

At higher rates their frames would be too short for reflections and harmonics, and most bins would be empty.
"""

import math

import numpy as np

from icasep.dsp.signal import InMemorySignal, Signal

MIN_SAMPLE_RATE_HZ = 10_000
# The signal is truncated to a multiple of this, for which the FFT is fast.
FFT_MULTIPLE_SAMPLES = 4096


def decimate_to_speech_band(subsample: Signal, sample_rate: float | None) -> Signal:
    """Decimate by a power of two to 10-20 kHz, unless the rate is unknown or the signal is too short."""
    factor = 1 << int(math.log2(max((sample_rate or 0) / MIN_SAMPLE_RATE_HZ, 1)))
    sample_count = subsample.sample_count // FFT_MULTIPLE_SAMPLES * FFT_MULTIPLE_SAMPLES
    if factor == 1 or factor * FFT_MULTIPLE_SAMPLES > sample_count:
        return subsample
    return InMemorySignal(
        np.fft.irfft(np.fft.rfft(subsample.read(0, sample_count)), sample_count // factor) / factor
    )
