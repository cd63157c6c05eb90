"""A time-frequency post-filter that corrects the errors of the crosstalk filters.

The predicted crosstalk has two errors. It misses *residual* crosstalk, especially if the speakers move, and
it contains *leakage* of the target. The residual is measured in the target's pauses, and the leakage in its
solos. Both then set a gain for every time-frequency bin, so that a pause keeps the room's noise floor and a
solo is unchanged.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft, StftFilteredSignal
from icasep.dsp.threads import map_parallel


class SuppressionThresholds(NamedTuple):
    """Ratios are of powers."""

    max_pause_ratio: float = 0.15
    """The target over the crosstalk, in a pause."""
    min_active_ratio: float = 1.5
    """The same for an active target. A solo has exactly one; this tolerates a muted or poor channel."""
    noise_floor_quantile: float = 0.1
    """The noise floor is twice this quantile of the target's power."""
    shrinkage_frame_count: int = 12
    """A median over this many frames is halved; one over fewer shrinks further."""
    residual_margin: float = 3
    """The over-subtraction factor for the median residual."""
    pause_residual_margin: float = 16
    """Added to that in a pause."""
    leakage_margin: float = 8
    """The factor for the median leakage, in one time-frequency bin."""
    solo_leakage_margin: float = 16
    """The same for the sum over all bands and `solo_half_width_frames` on each side."""
    solo_half_width_frames: int = 3
    max_leakage: float = 0.05
    """In an ensemble that plays no solos, a larger estimate is crosstalk that was mistaken for leakage."""
    min_crosstalk_bands: float = 0.25
    """A channel has crosstalk if that dominates this many bands per frame. Filter errors seldom do."""
    min_pause_frames: int = 2
    """It also has crosstalk if that dominates this many whole frames."""
    amplification_range: tuple[float, float] = (1.6, 2.6)
    """As subtraction amplifies a band by a factor in this range, the subtraction is faded out."""
    amplification_half_width_bands: int = 6
    single_band_tolerance: float = 6
    """How much more amplification is allowed in a single band."""


THRESHOLDS = SuppressionThresholds()
FRAME_SECONDS = 0.064
FRAME_LENGTH_MULTIPLE = 512
BINS_PER_BAND = 8
# The errors are measured in about this many segments.
SEGMENT_COUNT = 80
FRAMES_PER_SEGMENT = 8
EPSILON = np.float32(1e-30)


@dataclass(frozen=True)
class ResidualSuppressor:
    """The measured errors of a set of crosstalk filters.

    Attributes
    ----------
    stft : Stft
    has_crosstalk : ndarray of shape (channel_count,)
    noise_floor : ndarray of shape (channel_count, band_count, 1)
    residual_ratio : ndarray of shape (channel_count, band_count, 1)
        The power of the residual crosstalk over that of the prediction.
    leakage_ratio : ndarray of shape (channel_count, band_count, 1)
        The power of the leakage over that of the target.
    """

    stft: Stft
    has_crosstalk: Array
    noise_floor: Array
    residual_ratio: Array
    leakage_ratio: Array

    def refine_crosstalk(self, mixture_and_prediction: Signal) -> Signal:
        """Return the signal to subtract from each microphone. The input is as for `fit_suppressor`."""
        return StftFilteredSignal(
            mixture_and_prediction,
            self.stft,
            self._refine_spectra,
            mixture_and_prediction.channel_count // 2,
            context_frames=THRESHOLDS.solo_half_width_frames,
        )

    def assume_max_leakage(self) -> ResidualSuppressor:
        """Return a conservative copy for unreliable filters, which removes only unambiguous crosstalk."""
        return replace(self, leakage_ratio=np.full_like(self.leakage_ratio, THRESHOLDS.max_leakage))

    def _refine_spectra(self, spectra: Array) -> Array:
        x, prediction = np.split(spectra, 2)
        y = x - prediction
        target_power = compute_moving_average(compute_power(y), 1) + EPSILON
        crosstalk_power = compute_moving_average(compute_power(prediction), 1) + EPSILON
        target_bands, crosstalk_bands = _average_bands(target_power), _average_bands(crosstalk_power)

        is_pause, is_solo = _classify_frames(target_bands, crosstalk_bands)
        pause_weight = _smooth_frames(is_pause.astype(np.float32)) ** 2
        margin = THRESHOLDS.residual_margin * ~is_solo + THRESHOLDS.pause_residual_margin * pause_weight
        residual_ratio = self.residual_ratio * margin.astype(np.float32)[:, None]
        residual_power = _expand_bands(residual_ratio) * _smooth_frames(crosstalk_power)
        leakage_ratio = (THRESHOLDS.leakage_margin * self.leakage_ratio).clip(max=THRESHOLDS.max_leakage)
        leakage_power = _expand_bands(leakage_ratio) * _smooth_frames(target_power)

        band_gate = _compute_amplification_gate(x, target_bands) * self.has_crosstalk[:, None, None]
        gate = _expand_bands(band_gate * self._compute_solo_gate(target_bands, crosstalk_bands))
        # The result is the residual in y, down to the noise floor, plus the prediction without its leakage.
        max_suppression = 1 - np.sqrt(_expand_bands(self.noise_floor) / target_power)
        y *= np.minimum(residual_power / target_power, max_suppression).clip(0) * gate
        y += prediction * ((1 - leakage_power / crosstalk_power).clip(0) * gate)
        return np.asarray(y)

    def _compute_solo_gate(self, target_bands: Array, crosstalk_bands: Array) -> Array:
        """Compute a gain per frame that is 0 where leakage explains all of the prediction, and otherwise ~1.

        Single time-frequency bins often exceed the median leakage, but the sum over a syllable seldom does.
        """
        leakage_ratio = (THRESHOLDS.solo_leakage_margin * self.leakage_ratio).clip(max=THRESHOLDS.max_leakage)
        leakage, crosstalk = (
            compute_moving_average(power.sum(1, keepdims=True), THRESHOLDS.solo_half_width_frames, (2,))
            for power in (leakage_ratio * target_bands, crosstalk_bands)
        )
        return np.asarray(1 - (leakage / crosstalk).clip(max=1) ** 4)


def fit_suppressor(mixture_and_prediction: Signal, sample_rate: float) -> ResidualSuppressor:
    """Measure the filters' errors, in a signal that stacks the microphones and their predicted crosstalk."""
    frame_length = FRAME_LENGTH_MULTIPLE * max(1, round(FRAME_SECONDS * sample_rate / FRAME_LENGTH_MULTIPLE))
    stft = Stft(frame_length, frame_length // 2)

    def compute_band_powers(start_frame: int) -> Array:
        spectra = stft.compute_stft(mixture_and_prediction, start_frame, start_frame + FRAMES_PER_SEGMENT)
        x, prediction = np.split(spectra, 2)
        target = x - prediction
        return np.array([_average_bands(compute_power(target)), _average_bands(compute_power(prediction))])

    frame_count = stft.count_frames(mixture_and_prediction.sample_count)
    stride = max(FRAMES_PER_SEGMENT, frame_count // SEGMENT_COUNT)
    start_frames = range(0, max(frame_count - FRAMES_PER_SEGMENT, 1), stride)
    target_bands, crosstalk_bands = np.concatenate(map_parallel(compute_band_powers, start_frames), axis=3)

    is_pause, is_solo = _classify_frames(target_bands, crosstalk_bands)
    is_dominated = target_bands < THRESHOLDS.max_pause_ratio * crosstalk_bands
    has_dominated_bands = is_dominated.sum(1).mean(1) > THRESHOLDS.min_crosstalk_bands
    return ResidualSuppressor(
        stft,
        has_crosstalk=has_dominated_bands | (is_pause.sum(1) >= THRESHOLDS.min_pause_frames),
        noise_floor=2 * np.quantile(target_bands, THRESHOLDS.noise_floor_quantile, axis=2, keepdims=True),
        residual_ratio=_estimate_error_ratio(target_bands, _smooth_frames(crosstalk_bands), is_pause),
        leakage_ratio=_estimate_error_ratio(crosstalk_bands, _smooth_frames(target_bands), is_solo),
    )


def _compute_amplification_gate(mixture_spectra: Array, target_bands: Array) -> Array:
    """Compute a gain per band and frame that falls to 0 where subtracting the prediction adds power."""
    mixture_bands = _average_bands(compute_power(mixture_spectra))
    amplification = _smooth_frames(target_bands) / (_smooth_frames(mixture_bands) + EPSILON)
    # Crosstalk often cancels the target in one band by chance, but seldom in several, or by much.
    geometric_mean = np.exp(
        compute_moving_average(np.log(amplification), THRESHOLDS.amplification_half_width_bands)
    )
    amplification = np.maximum(geometric_mean, amplification / THRESHOLDS.single_band_tolerance)
    low, high = THRESHOLDS.amplification_range
    gate: Array = ((high - amplification) / (high - low)).clip(0, 1)
    return gate


def _classify_frames(target_bands: Array, crosstalk_bands: Array) -> tuple[Array, Array]:
    """Flag each target's pauses and its solos, as two arrays of shape (channel_count, frame_count)."""
    target_power, crosstalk_power = target_bands.sum(1), crosstalk_bands.sum(1)
    is_pause = target_power < THRESHOLDS.max_pause_ratio * crosstalk_power
    is_active = target_power > THRESHOLDS.min_active_ratio * crosstalk_power
    return is_pause, is_active & (is_active.sum(0) == 1)


def _estimate_error_ratio(error_bands: Array, reference_bands: Array, is_selected: Array) -> Array:
    """Estimate the median ratio per band in the louder half of the selected frames, which has least noise."""
    ratios = np.zeros((*error_bands.shape[:2], 1), np.float32)
    for channel in np.flatnonzero(is_selected.any(1)).tolist():
        error, reference = error_bands[channel], reference_bands[channel]
        frame_power = reference.sum(0)
        is_used = is_selected[channel] & (frame_power >= np.median(frame_power[is_selected[channel]]))
        shrinkage = is_used.sum() ** 2 / (is_used.sum() ** 2 + THRESHOLDS.shrinkage_frame_count**2)
        median_ratio = np.median(error[:, is_used] / (reference[:, is_used] + EPSILON), axis=1)
        ratios[channel, :, 0] = shrinkage * median_ratio
    return ratios


def _average_bands(power: Array) -> Array:
    """Average the bins on axis 1 into bands, without the Nyquist bin."""
    band_power: Array = power[:, :-1].reshape(len(power), -1, BINS_PER_BAND, power.shape[2]).mean(2)
    return band_power


def _expand_bands(band_values: Array) -> Array:
    """Repeat the bands on axis 1 for each of their bins. The last band includes the Nyquist bin."""
    bin_counts = np.full(band_values.shape[1], BINS_PER_BAND)
    bin_counts[-1] += 1
    return band_values.repeat(bin_counts, axis=1)


def _smooth_frames(values: Array) -> Array:
    """Average over three frames, on the last axis."""
    return compute_moving_average(values, 1, (values.ndim - 1,))
