"""Weighted prediction error (WPE) dereverberation: subtracting what earlier STFT frames predict.

References
----------
T. Nakatani, T. Yoshioka, K. Kinoshita, M. Miyoshi and B.-H. Juang, "Speech dereverberation based on
variance-normalized delayed linear prediction", IEEE Trans. Audio, Speech, and Language Processing 18(7),
2010.
"""

import numpy as np

from icasep.acoustics.frame_lengths import HOPS_PER_FRAME, create_stft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft, StftFilteredSignal, stack_taps
from icasep.dsp.threads import map_parallel

WPE_FRAME_SECONDS = 0.064
# Nearer frames overlap the predicted one, so they would cancel the direct sound and early reflections.
DELAY_FRAMES = HOPS_PER_FRAME
# A predictor is one tap of one microphone, so more microphones get fewer taps each.
MAX_PREDICTOR_COUNT = 64
MIN_FRAMES_PER_PREDICTOR = 8
MIN_TAP_COUNT = 4
MAX_TAP_COUNT = 32
ITERATION_COUNT = 3
# As a fraction of the mean power in the frequency bin.
VARIANCE_FLOOR = 3e-3
DIAGONAL_LOADING = 1e-6
BLOCK_BINS = 16


def fit_wpe(microphones: Signal, stft: Stft) -> Array:
    """Estimate the filters G, of shape (bin_count, microphone_count, microphone_count * tap_count)."""
    spectra = stft.compute_stft(microphones)
    microphone_count, bin_count, frame_count = spectra.shape
    predictor_count = min(MAX_PREDICTOR_COUNT, frame_count // MIN_FRAMES_PER_PREDICTOR)
    tap_count = int(np.clip(predictor_count // microphone_count, MIN_TAP_COUNT, MAX_TAP_COUNT))
    bands = [slice(start, start + BLOCK_BINS) for start in range(0, bin_count, BLOCK_BINS)]
    return np.concatenate(
        map_parallel(lambda band: _fit_band(spectra[:, band].swapaxes(0, 1), tap_count), bands)
    )


def _fit_band(x: Array, tap_count: int) -> Array:
    """Alternate between the variance v of d = x - G x̃ and the G that minimises Σ_t |d|² / v."""
    delayed = _stack_delayed_frames(x, tap_count)
    dereverberated = x
    for _ in range(ITERATION_COUNT):
        # The power of a single frame would be a poor estimate of the variance.
        power = compute_moving_average(compute_power(dereverberated).mean(1), 1, (-1,))
        variance = power + VARIANCE_FLOOR * power.mean(1, keepdims=True) + np.float32(1e-20)
        weighted = (delayed * (1 / variance)[:, None]).conj()
        covariance = (weighted @ delayed.mT).astype(complex)
        loading = DIAGONAL_LOADING * np.abs(covariance).max((1, 2), keepdims=True) + 1e-20
        covariance += np.eye(delayed.shape[1]) * loading
        filters = np.linalg.solve(covariance, weighted @ x.mT).mT.astype(np.complex64)
        dereverberated = x - filters @ delayed
    return np.ascontiguousarray(filters)


def apply_wpe(microphones: Signal, prediction_filters: Array, decimation_factor: int = 1) -> Signal:
    """Subtract the predicted late reverberation, d = x - G x̃.

    Parameters
    ----------
    microphones : Signal of shape (microphone_count, sample_count)
    prediction_filters : ndarray of shape (bin_count, microphone_count, microphone_count * tap_count)
    decimation_factor : int
        The sample rate of `microphones` over that of the fit. Bins above the fitted band are unchanged.
    """
    bin_count, microphone_count = len(prediction_filters), microphones.channel_count
    tap_count = prediction_filters.shape[2] // microphone_count

    def subtract_prediction(spectra: Array) -> Array:
        for start in range(0, bin_count, BLOCK_BINS):
            band = slice(start, min(start + BLOCK_BINS, bin_count))
            x = spectra[:, band].swapaxes(0, 1)
            x -= prediction_filters[band] @ _stack_delayed_frames(x, tap_count)
        return spectra

    stft = create_stft(2 * (bin_count - 1) * decimation_factor)
    return StftFilteredSignal(
        microphones, stft, subtract_prediction, microphone_count, DELAY_FRAMES + tap_count, causal=True
    )


def _stack_delayed_frames(x: Array, tap_count: int) -> Array:
    """Stack the frames that predict each frame of x, of shape (bin_count, microphone_count, frame_count).

    The result x̃ has shape (bin_count, microphone_count * tap_count, frame_count).
    """
    padded = np.pad(x, ((0, 0), (0, 0), (DELAY_FRAMES + tap_count - 1, 0)))
    return stack_taps(padded, x.shape[2], tap_count)
