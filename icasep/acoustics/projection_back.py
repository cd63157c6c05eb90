"""Projection back: fixing the scale of each output in each frequency bin to its image at a microphone.

References
----------
N. Murata, S. Ikeda and A. Ziehe, "An approach to blind source separation based on temporal structure of
speech signals", Neurocomputing 41, 2001.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from icasep.acoustics.recording import ArrayRecording
from icasep.acoustics.sir_estimation import SirByCause, combine_sir_estimates, estimate_sir_by_cause
from icasep.acoustics.transforms.demixing import DemixingTransform
from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import apply_bin_matrices, compute_power, multiply_batched
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.stft import Stft
from icasep.ica.model import Transform
from icasep.ica.optimize.iteration import OptimizeStatus
from icasep.ica.result import MethodResult

# Images at one microphone sum to its signal, so the first microphone is the reference unless another has
# this many times its signal-to-interference ratio.
MIN_REFERENCE_SIR_RATIO = 2
# With one source per microphone, the first is also kept while the source has this SIR there.
MIN_DETERMINED_REFERENCE_SIR = 0.2


@dataclass(frozen=True)
class ImageEstimate:
    """Demixing filters after projection back, and their outputs in descending order of power.

    Outputs beyond the recording's `source_count` hold the residual.

    Attributes
    ----------
    filters : ndarray of shape (output_count, microphone_count, bin_count)
    responses : ndarray of shape (microphone_count, output_count, bin_count)
        The relative transfer function from each output to each microphone.
    reference_indices : ndarray of shape (output_count,)
        The reference microphone of each output.
    outputs : Signal of shape (output_count, sample_count)
        The images of the fitted signal.
    power_spectra : ndarray of shape (output_count, bin_count)
    """

    recording: ArrayRecording
    stft: Stft
    filters: Array
    responses: Array
    reference_indices: Array
    outputs: Signal
    power_spectra: Array
    status: OptimizeStatus

    def build_transform_fields(self) -> dict[str, Any]:
        """Build the constructor arguments that every `SourceImageTransform` takes."""
        return self.recording.build_transform_fields(
            self.stft, self.responses[:, : self.recording.source_count]
        )

    def build_result(
        self, transform: Transform, sir_by_cause: SirByCause, **extra_details: Any
    ) -> MethodResult:
        recording, count = self.recording, self.recording.source_count
        sir_db, warnings = combine_sir_estimates(sir_by_cause, recording.is_below_duration_limit)
        details = recording.build_details(self.stft, self.reference_indices[:count]) | extra_details
        mixing = compute_channel_gains(recording, self.responses[:, :count], self.power_spectra[:count])
        return MethodResult(np.eye(count), self.status, transform, mixing, sir_db, warnings, details)

    def build_demixing_result(self) -> MethodResult:
        """Build the result of a method whose model is these filters, without a post-filter."""
        transform = DemixingTransform(**self.build_transform_fields(), filters=self.filters)
        return self.build_result(transform, estimate_sir_by_cause(self.recording, self.outputs))


def project_back(
    recording: ArrayRecording, stft: Stft, whitened: WhitenedStft, unmixing: Array, status: OptimizeStatus
) -> ImageEstimate:
    """Project back the outputs of `unmixing`, of shape (dimension_count, dimension_count, bin_count)."""
    filters = multiply_batched(unmixing, whitened.whitening)
    output_spectra = apply_bin_matrices(filters, whitened.spectra)
    return project_outputs_back(
        recording, stft, output_spectra, filters, whitened.compute_mixing(unmixing), status
    )


def project_outputs_back(
    recording: ArrayRecording,
    stft: Stft,
    output_spectra: Array,
    filters: Array,
    mixing: Array,
    status: OptimizeStatus,
) -> ImageEstimate:
    """Scale each output y_n by A_mn, where m is its reference microphone, and sort the outputs by power.

    Parameters
    ----------
    output_spectra : ndarray of shape (output_count, bin_count, frame_count)
        y, the result of `filters` on the recording.
    filters : ndarray of shape (output_count, microphone_count, bin_count)
    mixing : ndarray of shape (microphone_count, output_count, bin_count)
        A.
    """
    output_count, _, frame_count = output_spectra.shape
    power = np.vecdot(output_spectra, output_spectra).real / frame_count
    image_powers = (compute_power(mixing) * power).sum(2)
    # The standardised power would rank an idle microphone's noise as a speaker, and the recorded power would
    # hide a speaker whose microphone has a low gain. Their product is used.
    recorded_powers = recording.microphone_gains**-2.0 @ image_powers
    order = np.argsort(-image_powers.sum(0) * recorded_powers, kind="stable")
    microphone_powers = np.maximum(recording.compute_microphone_powers(stft), image_powers.sum(1))
    reference_indices = select_reference_microphones(
        image_powers, microphone_powers, is_determined=recording.source_count == recording.microphone_count
    )
    scale = mixing[reference_indices, np.arange(output_count)].astype(np.complex64)
    images = [
        stft.compute_istft((output_spectra[n] * scale[n, :, None])[None], 0, 0, recording.sample_count)
        for n in order
    ]
    return ImageEstimate(
        recording,
        stft,
        filters=(filters * scale[:, None])[order].astype(np.complex64),
        responses=compute_relative_responses(mixing, scale)[:, order],
        reference_indices=reference_indices[order],
        outputs=InMemorySignal(np.vstack(images)),
        power_spectra=(power * compute_power(scale))[order],
        status=status,
    )


def select_reference_microphones(
    image_powers: Array, microphone_powers: Array, *, is_determined: bool = False
) -> Array:
    """Select each source's microphone by its input SIR, which does not depend on the microphones' gains.

    `image_powers` has shape (microphone_count, source_count), and `microphone_powers` (microphone_count,).
    If `is_determined`, the filters are invertible, so every microphone gives nearly as good an image, and a
    source stays at the first unless it is faint there.
    """
    sir = image_powers / (microphone_powers[:, None] * (1 + 1e-4) - image_powers)
    keeps_first = MIN_REFERENCE_SIR_RATIO * sir[0] >= sir.max(0)
    if is_determined:
        keeps_first |= sir[0] >= MIN_DETERMINED_REFERENCE_SIR
    indices: Array = np.where(keeps_first, 0, sir.argmax(0))
    return indices


def compute_relative_responses(mixing: Array, reference_response: Array) -> Array:
    """Compute `mixing / reference_response`, regularised where a source misses its reference microphone."""
    mixing = mixing.astype(complex, copy=False)
    denominator = compute_power(reference_response) + 1e-8 * compute_power(mixing).sum(0) + 1e-60
    responses: Array = mixing * reference_response.conj() / denominator
    return responses


def compute_channel_gains(recording: ArrayRecording, responses: Array, power_spectra: Array) -> Array:
    """Compute the signed RMS gain of each source in each channel, of shape (channel_count, source_count).

    Regression of the channels on the outputs would miss whatever arrives out of phase.
    """
    channel_responses = np.tensordot(recording.expansion, responses, 1)
    weights = power_spectra / (power_spectra.sum(1, keepdims=True) + 1e-30)
    rms_gains = np.vecdot(compute_power(channel_responses), weights) ** 0.5
    return np.asarray(np.copysign(rms_gains, np.vecdot(channel_responses.real, weights)))
