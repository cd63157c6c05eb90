"""The lags at which an excerpt of one channel recurs in another, as after a pause, a cut or an echo."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import choose_block_length
from icasep.dsp.gcc_phat import apply_phase_transform
from icasep.dsp.resampling import resample_signal
from icasep.dsp.signal import Signal
from icasep.dsp.spool import spool_signal

SEARCH_RATE_HZ = 2000
PHAT_FRAME_LENGTH = 128
# This covers lags of ±28 s for an excerpt of 8 s.
FFT_LENGTH = 1 << 17
# Nearer lags belong to one path and its reverberation.
MIN_LAG_DISTANCE_SECONDS = 0.06
# In standard deviations of the cross-correlation of independent signals, whose peak is about 4.5.
MIN_PEAK_SCORE = 7
MAX_LAG_COUNT = 3


class DelayedPath(NamedTuple):
    channel: int
    reference: int
    lag: int
    """Sample t of `channel` matches sample t + lag of `reference`."""


class LagSearch:
    """GCC-PHAT between pairs of channels."""

    def __init__(self, signal: Signal, sample_rate: int) -> None:
        self._decimation = sample_rate // SEARCH_RATE_HZ
        whitened = apply_phase_transform(resample_signal(signal, 1 / self._decimation), PHAT_FRAME_LENGTH)
        self._whitened = spool_signal(whitened, choose_block_length(whitened), np.float32)

    def find_paths(self, start: int, stop: int, pairs: Array) -> list[DelayedPath]:
        """Find the significant peaks for samples `start` to `stop`, except those near lag 0.

        `pairs` has rows of a channel index and a reference index.
        """
        start, stop = start // self._decimation, stop // self._decimation
        max_lag = (FFT_LENGTH - (stop - start)) // 2
        min_distance = round(MIN_LAG_DISTANCE_SECONDS * SEARCH_RATE_HZ)
        context = self._whitened.read_padded(start - max_lag, stop + max_lag)
        excerpt = context[:, max_lag:-max_lag]
        context_spectra = np.fft.rfft(context, FFT_LENGTH, norm="ortho")
        excerpt_spectra = np.fft.rfft(excerpt, FFT_LENGTH, norm="ortho").conj()
        thresholds = MIN_PEAK_SCORE * np.sqrt(np.vecdot(excerpt, excerpt) / FFT_LENGTH)

        paths = []
        for channel, reference in pairs.tolist():
            cross_spectrum = excerpt_spectra[channel] * context_spectra[reference]
            magnitude = np.abs(np.fft.irfft(cross_spectrum, norm="ortho")[: 2 * max_lag])
            peak = max_lag
            for _ in range(MAX_LAG_COUNT):
                magnitude[max(peak - min_distance, 0) : peak + min_distance] = 0
                peak = int(magnitude.argmax())
                if magnitude[peak] <= thresholds[channel]:
                    break
                paths.append(DelayedPath(channel, reference, self._decimation * (peak - max_lag)))
        return paths
