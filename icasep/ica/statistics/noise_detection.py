"""Detection of outputs that contain only sensor, quantisation or codec noise, even if independent."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.statistics import compute_non_gaussianity
from icasep.dsp.stft import Stft
from icasep.ica.statistics.autocorrelation import is_iid
lazy from icasep.ica.statistics.coactivity import is_codec_noise

# An output with less than this fraction of every channel's power is weak, and is tested for being noise.
WEAK_POWER_FRACTION = 0.01


class NoiseThresholds(NamedTuple):
    """When a weak output is noise."""

    max_gaussian_negentropy: float = 0.02
    min_collinear_fraction: float = 0.35
    """The fraction of one channel's power that the other explains locally.

    It is about 0.2 by chance, and 0.5 or more for sources with similar directions.
    """


NOISE_THRESHOLDS = NoiseThresholds()


def is_noise_only(outputs: Array, max_channel_fraction: Array, *, is_audio: bool) -> Array:
    """Test whether each output is weak, and either Gaussian noise or codec noise.

    Parameters
    ----------
    outputs : ndarray of shape (output_count, sample_count)
        At unit variance.
    max_channel_fraction : ndarray of shape (output_count,)
        Each output's largest fraction of a channel's power.
    is_audio : bool
        If not, Gaussian noise must also be white, since a rhythm can be Gaussian.

    Returns
    -------
    ndarray of shape (output_count,)
    """
    is_weak = max_channel_fraction < WEAK_POWER_FRACTION
    if not is_weak.any() or is_weak.all():
        return np.zeros(len(outputs), bool)
    signal = InMemorySignal(outputs)
    is_gaussian = compute_non_gaussianity(signal).negentropy < NOISE_THRESHOLDS.max_gaussian_negentropy
    is_noise = is_gaussian | is_codec_noise(signal, is_weak) if is_audio else is_gaussian & is_iid(outputs)
    return np.asarray(is_weak & is_noise)


def is_locally_collinear(pair: Signal) -> bool:
    """Test whether two channels are real multiples of each other in small time-frequency neighbourhoods.

    That holds where each neighbourhood is dominated by one source with its own direction.
    """
    spectra = Stft(1024, 512).compute_subsampled_stft(pair, max_frame_count=192)
    first_power, second_power = compute_moving_average(compute_power(spectra), 1, (1, 2)) + np.float32(1e-9)
    cospectrum = compute_moving_average((spectra[0] * spectra[1].conj()).real, 1, (0, 1))
    explained_power = np.sum(cospectrum**2 / first_power)
    return bool(explained_power > NOISE_THRESHOLDS.min_collinear_fraction * second_power.sum())
