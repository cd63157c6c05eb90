"""The multichannel Wiener filter, which removes noise from a recording of a single speaker."""

import numpy as np

from icasep.acoustics.blocked_stft import BlockedWhitenedStft, to_bins_last
from icasep.acoustics.projection_back import ImageEstimate, compute_relative_responses
from icasep.acoustics.recording import ArrayRecording
from icasep.acoustics.residuals import compute_noise_confidence, compute_noise_weights
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.stft import Stft

# The pauses also hold the speaker's reverberation, so only this fraction of their power is subtracted.
NOISE_SUBTRACTION_FACTOR = 0.6


def fit_multichannel_wiener(recording: ArrayRecording, stft: Stft) -> ImageEstimate:
    """Fit the filter I - N C⁻¹, for the covariances N of the pauses and C of the whole recording.

    It keeps everything but the noise, including reverberation. It is diagonal in the generalised
    eigenvectors of N and C.
    """
    spectra = stft.compute_stft(recording.signal)
    power = compute_power(spectra).mean(0)
    whitened = BlockedWhitenedStft(spectra, recording.microphone_count)
    noise_covariance = whitened.compute_weighted_covariances(compute_noise_weights(power)[None])[0]
    noise_fractions, eigenvectors = np.linalg.eigh(noise_covariance)
    axes = whitened.dewhitening @ eigenvectors
    axis_powers = compute_power(axes).sum(1)
    confidence = compute_noise_confidence(np.vdot(noise_fractions, axis_powers) / axis_powers.sum())
    gains = np.maximum(1 - NOISE_SUBTRACTION_FACTOR * confidence * noise_fractions, 0)
    speech_covariance = (axes * gains[:, None]) @ axes.conj().mT

    # No other image has to sum with this one, so the first microphone is not preferred as the reference.
    speech_fractions = np.einsum("fmm->m", speech_covariance).real / compute_power(whitened.dewhitening).sum(
        (0, 2)
    )
    reference_index = int(speech_fractions.argmax())
    unmixing = (axes[:, [reference_index]] * gains[:, None]) @ eigenvectors.conj().mT
    mixing = to_bins_last(speech_covariance[..., [reference_index]])
    output_spectra = whitened.unmix_in_place(unmixing)
    return ImageEstimate(
        recording,
        stft,
        filters=to_bins_last(unmixing @ whitened.whitening),
        responses=compute_relative_responses(mixing, mixing[reference_index]),
        reference_indices=np.array([reference_index]),
        outputs=InMemorySignal(stft.compute_istft(output_spectra, 0, 0, recording.sample_count)),
        power_spectra=np.vecdot(output_spectra, output_spectra).real,
        status="converged",
    )
