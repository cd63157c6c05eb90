"""Demixing filters in long frames, followed by a Wiener post-filter in short frames: the model of `room`.

A filter that cancels the other speakers also loses part of its target: late reverberation, and whatever
changes as the head moves. That part is in the residual, the reference microphone less the output, and is
restored while the others are silent. A Wiener gain then suppresses noise and residual crosstalk.
"""

from dataclasses import dataclass, field

import numpy as np

from icasep.acoustics.frame_lengths import HOPS_PER_FRAME
from icasep.acoustics.transforms.source_image import SourceImageTransform, apply_filters
from icasep.acoustics.transforms.validation import (
    require_decimation_factor,
    require_shape,
    validate_frame_length,
)
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft, StftFilteredSignal

# The long filters spread their errors over this many short frames on each side.
ERROR_HALF_WIDTH_FRAMES = 8
# Speech is present with probability 1/2 where the output has this many times the power of its noise and
# crosstalk, both averaged over PRESENCE_HALF_WIDTH_BINS on each side.
PRESENCE_POWER_RATIO = 2
PRESENCE_HALF_WIDTH_BINS = 32
# The residual holds the noise and the other speakers unattenuated, so their power is overestimated by this.
RESIDUAL_INTERFERENCE_FACTOR = 6
EPSILON = np.float32(1e-18)


@dataclass(frozen=True)
class PostfilterTransform(SourceImageTransform):
    """One demixing filter per speaker, and the statistics of the post-filter.

    Attributes
    ----------
    reference_indices : ndarray of shape (source_count,)
        The reference microphone of each speaker.
    decimation_factor : ndarray of shape ()
        Frames are this many times their stated length, and the arrays cover only their lowest bins.
    filters : ndarray of shape (source_count, microphone_count, bin_count)
    postfilter_frame_length : ndarray of shape ()
        In samples.
    leakage : ndarray of shape (source_count, source_count, postfilter_bin_count)
        The power in output m per unit power in output n. The diagonal is a filter's target loss.
    noise_power : ndarray of shape (2, source_count, postfilter_bin_count)
        In the outputs, and in the residuals.
    """

    kind = "voices"
    suppresses_noise = True

    reference_indices: Array = field(metadata={"key": "front_references"})
    decimation_factor: Array = field(metadata={"key": "front_step"})
    filters: Array = field(metadata={"key": "front_filters"})
    postfilter_frame_length: Array = field(metadata={"key": "front_short_frame"})
    leakage: Array = field(metadata={"key": "front_leakage"})
    noise_power: Array = field(metadata={"key": "front_noise"})

    def __post_init__(self) -> None:
        super().__post_init__()
        microphone_count, source_count, bin_count = self.responses.shape
        require_shape("references", self.reference_indices, source_count)
        if not np.isin(self.reference_indices, range(microphone_count)).all():
            raise ValueError(f"references must be microphone indices below {microphone_count}")
        require_decimation_factor("step", self.decimation_factor)
        postfilter_bin_count = validate_frame_length("short_frame", self.postfilter_frame_length)
        require_shape("filters", self.filters, source_count, microphone_count, bin_count)
        require_shape("leakage", self.leakage, source_count, source_count, postfilter_bin_count)
        require_shape("noise", self.noise_power, 2, source_count, postfilter_bin_count)

    @property
    def reference_microphones(self) -> Array:
        return self.reference_indices

    def _create_full_rate_stft(self, frame_length: Array, max_bin_count: int | None = None) -> Stft:
        factor = self.decimation_factor
        return Stft(int(frame_length * factor), int(frame_length // HOPS_PER_FRAME * factor), max_bin_count)

    def _separate_sources(self, microphones: Signal) -> Signal:
        filter_stft = self._create_full_rate_stft(self.frame_length, self.filters.shape[2])
        outputs = apply_filters(microphones, filter_stft, self.filters)
        indices = np.unique(self.reference_indices)
        references = MappedSignal(microphones, lambda block: block[indices], len(indices))
        return StftFilteredSignal(
            StackedSignal([outputs, references]),
            self._create_full_rate_stft(self.postfilter_frame_length),
            self._enhance_spectra,
            self.source_count,
            context_frames=2 * ERROR_HALF_WIDTH_FRAMES + 2,
        )

    def _apply_responses(self, outputs: Signal, microphones: slice) -> Signal:
        """Sum the images at these microphones. Above the filters' band, only the reference has a response."""
        stft = self._create_full_rate_stft(self.frame_length)
        is_reference = np.arange(len(self.selection))[:, None] == self.reference_indices
        responses = np.repeat(is_reference[microphones, :, None], stft.bin_count, 2).astype(np.complex64)
        responses[..., : self.responses.shape[2]] = self.responses[microphones]
        return apply_filters(outputs, stft, responses)

    def _enhance_spectra(self, spectra: Array) -> Array:
        """Compute the speakers' spectra from those of the outputs, followed by the distinct references."""
        source_count, bin_count = self.noise_power.shape[1:]
        images = spectra[source_count + np.unique(self.reference_indices, return_inverse=True)[1]]
        outputs, references = spectra[:source_count, :bin_count], images[:, :bin_count]
        noise_power = self.noise_power[..., None] * np.float32(self.decimation_factor)
        enhanced = apply_postfilter(outputs, references - outputs, self.leakage[..., None], noise_power)
        images[:, bin_count:] *= compute_high_band_gain(enhanced, references)
        images[:, :bin_count] = enhanced
        return np.asarray(images)


def compute_high_band_gain(outputs: Array, references: Array) -> Array:
    """Compute the gain on each reference above the filters' band: the output's power fraction just below.

    The spectra have shape (source_count, bin_count, frame_count), and the fraction is of their top octave.
    """
    output_power, reference_power = (
        compute_power(spectra[:, outputs.shape[1] // 2 :]).sum(1, keepdims=True)
        for spectra in (outputs, references)
    )
    gains: Array = np.minimum(output_power / (reference_power + np.float32(1e-30)), 1)
    return gains


def apply_postfilter(outputs: Array, residuals: Array, leakage: Array, noise_power: Array) -> Array:
    """Restore the target speech that the filters lost, and suppress noise and crosstalk.

    Parameters
    ----------
    outputs, residuals : ndarray of shape (source_count, bin_count, frame_count)
    leakage : ndarray of shape (source_count, source_count, bin_count, 1)
    noise_power : ndarray of shape (2, source_count, bin_count, 1)

    Returns
    -------
    ndarray of shape (source_count, bin_count, frame_count)
    """
    indices = np.arange(len(outputs))
    target_loss = leakage[indices, indices]
    crosstalk_gains = leakage * (indices[:, None] != indices)[..., None, None]
    output_noise, residual_noise = noise_power

    def spread_over_time(power: Array) -> Array:
        return compute_moving_average(power, ERROR_HALF_WIDTH_FRAMES, (-1,))

    def predict_crosstalk(power: Array) -> Array:
        return np.asarray((crosstalk_gains[..., 0].transpose(2, 0, 1) @ power.swapaxes(0, 1)).swapaxes(0, 1))

    power = _compute_local_power(outputs)
    interference = output_noise + predict_crosstalk(spread_over_time(power)) + EPSILON
    presence = _estimate_speech_presence(power, interference)
    speech = presence * power

    spread_speech = spread_over_time(speech)
    lost_speech = target_loss * spread_speech
    interference = RESIDUAL_INTERFERENCE_FACTOR * (np.maximum(speech.sum(0) - speech, 0) + residual_noise)
    residual_gain = lost_speech / (lost_speech + interference + EPSILON)
    restored = outputs + residual_gain * residuals

    speech = presence * _compute_local_power(restored)
    interference = (
        output_noise + residual_gain * residual_gain * residual_noise + predict_crosstalk(spread_speech)
    )
    restored *= speech / (speech + interference / 2 + EPSILON)
    return np.asarray(restored)


def _estimate_speech_presence(power: Array, interference: Array) -> Array:
    """Estimate the speech presence probability in each time-frequency bin."""
    ratio = compute_moving_average(power, PRESENCE_HALF_WIDTH_BINS) / (
        PRESENCE_POWER_RATIO * compute_moving_average(interference, PRESENCE_HALF_WIDTH_BINS)
    )
    odds = np.minimum(ratio, 1e3) ** 2
    return np.asarray(odds / (1 + odds))


def _compute_local_power(spectra: Array) -> Array:
    """Average each bin's power with the mean of its 3 x 3 neighbourhood."""
    power = compute_power(spectra)
    power += compute_moving_average(power, 1, (-2, -1))
    power *= np.float32(0.5)
    return power
