"""Detection of audio. Only audio is given acoustic mixing models, and players in the HTML report."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import split_segments, to_decibels
from icasep.dsp.signal import Signal
from icasep.dsp.stft import compute_windowed_spectra
from icasep.dsp.subsampling import select_segments

MIN_AUDIO_RATE_HZ = 4000


class AudioDetectionSettings(NamedTuple):
    """The test of how widely the power in each frequency bin varies over time."""

    frame_length: int = 256
    min_frame_count: int = 16
    max_frame_count: int = 256
    max_channel_count: int = 8
    power_quantiles: tuple[float, float] = (0.2, 0.8)
    """Over time. A bin's dynamic range is the ratio between them."""
    bin_quantile: float = 0.8
    """The quantile, over the bins, of the dynamic range that is tested."""
    min_dynamic_range_db: float = 14
    """Stationary noise has 8.6 dB."""


AUDIO_DETECTION = AudioDetectionSettings()


def is_audio_by_metadata(sample_rate: float | None, channel_kinds: Iterable[str | None]) -> bool | None:
    """Decide from the sample rate and channel kinds. Return None if they leave it open."""
    if set(channel_kinds) - {None, "audio"}:
        return False
    return None if sample_rate is None else sample_rate >= MIN_AUDIO_RATE_HZ


def is_audio_by_content(signal: Signal) -> bool:
    """Decide from the spectrogram: speech and music are intermittent, whereas biosignals are continuous."""
    settings = AUDIO_DETECTION
    if signal.sample_count < settings.min_frame_count * settings.frame_length:
        return False
    subsample = select_segments(signal, settings.max_frame_count, settings.frame_length)
    samples = subsample.read(0, subsample.sample_count)[: settings.max_channel_count]
    power = np.abs(compute_windowed_spectra(split_segments(samples, settings.frame_length))) ** 2
    low, high = np.quantile(power, settings.power_quantiles, axis=1) + 1e-30
    dynamic_range_db = to_decibels(high / low).mean(0)
    return bool(np.quantile(dynamic_range_db, settings.bin_quantile) > settings.min_dynamic_range_db)
