"""WAV clips for the page's audio players, as long and as wideband as the page's size allows."""

import io
import wave
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.report.html.templating import encode_data_url

# For all clips together: 8.5 MB as 16-bit samples in Base64.
MAX_TOTAL_SAMPLE_COUNT = 3_200_000
MAX_CLIP_SECONDS = 30
# The sample rate is reduced as far as MIN_REDUCED_RATE_HZ before a clip gets shorter than this.
PREFERRED_CLIP_SECONDS = 10
MIN_REDUCED_RATE_HZ = 12_000
# The range that every browser supports.
MIN_PLAYBACK_RATE_HZ = 8000
MAX_PLAYBACK_RATE_HZ = 48_000
# About 1 dB below the full scale of int16.
PEAK_AMPLITUDE = 29_000


class ClipFormat(NamedTuple):
    sample_count: int
    """At the recording's sample rate."""
    playback_rate: int


class AudioClip(NamedTuple):
    url: str
    scale: float
    """The factor from its integer samples to the signal's values."""


def select_clip_format(sample_count: int, sample_rate: float, clip_count: int) -> ClipFormat:
    """Select the length and rate of `clip_count` clips from a recording of `sample_count` samples."""
    samples_per_clip = MAX_TOTAL_SAMPLE_COUNT / clip_count
    preferred_seconds = min(sample_count / sample_rate, PREFERRED_CLIP_SECONDS)
    max_rate = max(samples_per_clip / preferred_seconds // 1000 * 1000, MIN_REDUCED_RATE_HZ)
    playback_rate = round(np.clip(min(sample_rate, max_rate), MIN_PLAYBACK_RATE_HZ, MAX_PLAYBACK_RATE_HZ))
    clip_seconds = min(samples_per_clip / playback_rate, MAX_CLIP_SECONDS)
    return ClipFormat(min(sample_count, round(clip_seconds * sample_rate)), playback_rate)


def encode_clip(samples: Array, sample_rate: float, playback_rate: int, peak: float = 0) -> AudioClip:
    """Encode one channel as a peak-normalised WAV data URL. Clips with the same `peak` get the same gain."""
    samples = samples - samples.mean()
    if playback_rate != round(sample_rate):
        samples = _resample(samples, sample_rate, playback_rate)
    scale = float(max(np.abs(samples).max(), peak, 1e-30)) / PEAK_AMPLITUDE
    with wave.open(buffer := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, playback_rate, 0, "NONE", ""))
        writer.writeframes(np.rint(samples / scale).astype(np.int16).tobytes())
    return AudioClip(encode_data_url("audio/wav", buffer.getvalue()), scale)


def _resample(samples: Array, input_rate: float, output_rate: int) -> Array:
    """Resample by FFT. Padding to whole seconds gives lengths with small prime factors, which are fast."""
    clip_seconds = len(samples) / input_rate
    # At a very high sample rate, a second is far longer than the clip.
    padded_seconds = min(int(clip_seconds) + 1, 2 * clip_seconds)
    spectrum = np.fft.rfft(samples, round(padded_seconds * input_rate), norm="ortho")
    output_length = max(round(len(samples) * output_rate / input_rate), 1)
    padded_length = max(round(padded_seconds * output_rate), output_length)
    resampled: Array = np.fft.irfft(spectrum, padded_length, norm="ortho")[:output_length]
    return resampled
