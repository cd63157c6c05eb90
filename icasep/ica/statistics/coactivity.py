"""Whether outputs are active together: codec noise follows its signal, and two parts of a voice alternate."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, zero_diagonal
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft
from icasep.ica.audit.normalization import compute_local_power

STFT = Stft(frame_length=512, hop_length=256)
MAX_FRAME_COUNT = 512
SEGMENT_FRAMES = 64
# About half a second at 16 kHz, in which a speaker has both vowels and consonants.
WORD_HALF_WIDTH_FRAMES = 16


class CoactivityThresholds(NamedTuple):
    min_codec_coactivity: float = 0.75
    """Independent speech and music reach 0.7, and codec noise has 0.8 or more."""
    max_fragment_overlap: float = 0.2
    """The Bhattacharyya coefficient of two outputs' spectra. Different speakers have 0.3 or more."""
    min_fragment_alternation: float = 0.25
    """The coactivity over whole words minus that in single bins. Independent sounds reach 0.13."""


COACTIVITY = CoactivityThresholds()


def is_codec_noise(outputs: Signal, is_weak: Array) -> Array:
    """Test whether each weak audio output has its power where a strong output is loud.

    `is_weak` and the result have shape (output_count,).
    """
    power = _compute_power(outputs)
    is_noise = np.zeros(len(power), bool)
    coactivity = _compute_coactivity(power[is_weak], power[~is_weak].sum(0, keepdims=True))
    is_noise[is_weak] = coactivity[:, 0] > COACTIVITY.min_codec_coactivity
    return is_noise


def is_voice_fragment(outputs: Signal) -> Array:
    """Test whether each audio output is part of a voice, such as its vowels, whose rest is in another.

    The parts have disjoint spectra. They are active in the same words, but at different instants.
    """
    power = _compute_power(outputs)
    spectra = np.sqrt(power.sum(2) / power.sum((1, 2))[:, None])
    is_disjoint = zero_diagonal(spectra @ spectra.T < COACTIVITY.max_fragment_overlap)
    if not is_disjoint.any():
        return np.zeros(len(power), bool)
    envelopes = compute_moving_average(power.sum(1, keepdims=True), WORD_HALF_WIDTH_FRAMES, (2,))
    alternation = _compute_coactivity(envelopes, envelopes) - _compute_coactivity(power, power)
    is_alternating = np.maximum(alternation, alternation.T) > COACTIVITY.min_fragment_alternation
    return np.asarray((is_disjoint * is_alternating).any(1))


def _compute_power(outputs: Signal) -> Array:
    spectra = STFT.compute_subsampled_stft(outputs, MAX_FRAME_COUNT, SEGMENT_FRAMES)
    power: Array = compute_local_power(spectra) + np.float32(1e-20)
    return power


def _compute_coactivity(power: Array, reference_power: Array) -> Array:
    """Average the rank over time of each reference's power, weighted by each output's power.

    Both have shape (count, bin_count, frame_count), and the result (output_count, reference_count). It is 0.5
    for independent signals, near 1 if they are loud together, and near 0 if they alternate.
    """
    frame_count = reference_power.shape[2]
    ranks = (reference_power.argsort(2).argsort(2) + np.float32(0.5)) / frame_count
    weights = power / power.sum((1, 2), keepdims=True)
    return np.tensordot(weights, ranks, ((1, 2), (1, 2)))
