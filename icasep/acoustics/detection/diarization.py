"""Spatial speaker diarisation: who speaks when, from a cACGMM of the microphone vectors.

In a short frame, the direction of that vector depends on the position of the dominant speaker, and not on
what they say.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icasep.acoustics.cacgmm import SEGMENT_FRAMES, CacgmmObservations, estimate_mixture_weights
from icasep.acoustics.detection.source_count import CountDistribution
from icasep.acoustics.detection.speaker_count import estimate_speaker_count
from icasep.acoustics.detection.speaker_models import SPEAKER_MODELS, fit_speaker_models
from icasep.dsp.arrays import Array
from icasep.dsp.signal import InMemorySignal, MappedSignal, Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft


class DiarizationSettings(NamedTuple):
    min_turn_fraction: float = 0.4
    """A speaker who takes turns has this fraction of their activity in them."""
    turn_half_width_frames: int = 24
    """Of the window that a speaker must dominate for a frame to be part of their turn."""


DIARIZATION = DiarizationSettings()


@dataclass(frozen=True)
class Diarization:
    """Time-frequency masks and the activity of each speaker.

    Attributes
    ----------
    stft : Stft
    posteriors : ndarray of shape (speaker_count, bin_count, frame_count)
        The probability that the speaker dominates the time-frequency bin.
    activity : ndarray of shape (speaker_count, frame_count)
        The mixture weights, which are zero in pauses.
    count_distribution : CountDistribution
        Of the number of speakers, which may differ from a requested `speaker_count`.
    """

    stft: Stft
    posteriors: Array
    activity: Array
    count_distribution: CountDistribution

    @property
    def estimated_count(self) -> int:
        return self.count_distribution.most_probable_count

    @property
    def speaker_count(self) -> int:
        return len(self.activity)

    @property
    def has_turn_taking(self) -> bool:
        """Whether much of every speaker's activity lies in turns that they dominate."""
        smoothed = compute_moving_average(self.activity, DIARIZATION.turn_half_width_frames, (-1,))
        turn_activity = np.vecdot(self.activity, smoothed > SPEAKER_MODELS.min_dominance * smoothed.sum(0))
        return bool((turn_activity > DIARIZATION.min_turn_fraction * self.activity.sum(1)).all())

    def apply_masks(self, microphones: Signal) -> Signal:
        """Separate the speakers roughly, by masking the first microphone with their posteriors."""
        spectra = self.stft.compute_stft(MappedSignal(microphones, lambda block: block[:1], 1))
        sources = [
            self.stft.compute_istft(spectra * mask, 0, 0, microphones.sample_count)
            for mask in self.posteriors
        ]
        return InMemorySignal(np.vstack(sources))


def diarize_speakers(
    microphones: Signal, sample_rate: float, speaker_count: int | None = None
) -> Diarization | None:
    """Count the speakers, and estimate when and at which frequencies each is active.

    Parameters
    ----------
    microphones : Signal of shape (microphone_count, sample_count)
    sample_rate : float
    speaker_count : int, optional
        The number of speakers to return. By default it is the estimated count.

    Returns
    -------
    Diarization, or None if there is too little speech to distinguish that many speakers
    """
    models = fit_speaker_models(microphones, sample_rate, speaker_count or 0)
    if models is None:
        return None
    distribution = estimate_speaker_count(models)
    scatter = models.scatters[(speaker_count or distribution.most_probable_count) - 1]
    frame_count = models.stft.count_frames(microphones.sample_count)
    masks = _compute_masks(models.folds, scatter, models.stft, models.band, frame_count)
    return Diarization(models.stft, *masks, distribution)


def _compute_masks(
    folds: list[CacgmmObservations], scatter: Array, stft: Stft, band: slice, frame_count: int
) -> tuple[Array, Array]:
    """Compute the posteriors and the activity for all frames. Outside `band`, a posterior is the activity."""
    activity = np.zeros((scatter.shape[2], frame_count + SEGMENT_FRAMES), np.float32)
    fold_posteriors = []
    for fold in folds:
        likelihoods = fold.compute_likelihoods(scatter)
        mixture_weights = estimate_mixture_weights(likelihoods, fold.segment_saliency)
        activity[:, fold.frame_indices] = mixture_weights.T.repeat(SEGMENT_FRAMES, 1)
        fold_posteriors.append(fold.compute_posteriors(likelihoods, mixture_weights))
    # A pause holds the reverberation of the preceding speaker.
    active_frames = np.flatnonzero(activity.any(0))
    preceding_counts = np.searchsorted(active_frames, np.arange(frame_count), "right")
    latest_active = active_frames[(preceding_counts - 1).clip(0)]
    posteriors = np.repeat(activity[:, None, latest_active], stft.bin_count, 1)
    for fold, in_band in zip(folds, fold_posteriors, strict=True):
        posteriors[:, band, fold.frame_indices] = in_band
    return posteriors, activity[:, :frame_count]
