"""Synthetic speech and rooms. Sources are rows; mixtures and source images have one row per sample."""

from itertools import permutations

import numpy as np
from scipy.signal import fftconvolve

from icasep.dsp.signal import InMemorySignal
from icasep.dsp.stft import Stft

SAMPLE_RATE = 8000


def generate_speech(count, seconds=6, seed=0):
    """Generate `count` noise sources of unit variance, whose level and spectrum change with each syllable."""
    rng = np.random.default_rng(seed)
    stft, sample_count = Stft(256, 64), int(seconds * SAMPLE_RATE)
    spectra = stft.compute_stft(InMemorySignal(rng.standard_normal((count, sample_count))))
    syllable_indices = np.arange(spectra.shape[2]) // 16
    syllable_count = syllable_indices[-1] + 1
    log_levels = 1.5 * rng.standard_normal((count, 1, syllable_count)).clip(-3, 1)
    log_envelopes = rng.standard_normal((count, 17, syllable_count)).repeat(8, 1)[:, :129].clip(-2, 1)
    gains = np.exp((log_levels + log_envelopes)[..., syllable_indices]).astype(np.float32)
    sources = stft.compute_istft(spectra * gains, 0, 0, sample_count)
    return sources / sources.std(1, keepdims=True)


def generate_turns(speakers, turn_seconds=1.5, seed=0):
    """Generate speech in which the sources with the indices `speakers` take turns, with pauses."""
    source_count, turn_length = max(speakers) + 1, int(turn_seconds * SAMPLE_RATE)
    activity = np.eye(source_count)[:, speakers, None] * (np.arange(turn_length) < 0.8 * turn_length)
    return generate_speech(source_count, len(speakers) * turn_seconds, seed) * activity.reshape(
        source_count, -1
    )


def simulate_room(sources, microphones=2, taps=200, seed=0):
    """Apply random impulse responses. Return the mixture and the images at microphone 0."""
    rng = np.random.default_rng(seed)
    decay = np.exp(-6 * np.arange(taps) / taps)
    responses = rng.standard_normal((len(sources), microphones, taps)) * decay / taps**0.5
    for source_index, delay in enumerate(np.linspace(-2, 2, len(sources)).round().astype(int)):
        responses[source_index, range(microphones), 6 + delay * np.arange(microphones)] += 1
    images = fftconvolve(sources[:, None], responses, axes=2)[..., : sources.shape[1]]
    return images.sum(0).T, images[:, 0].T


def simulate_meeting(sources, microphones, noise=0.02, taps=200, seed=0):
    """Simulate a room with white sensor noise, whose standard deviation is `noise` times the mixture's."""
    mixture, images = simulate_room(sources, microphones, taps, seed)
    return mixture + noise * mixture.std() * np.random.default_rng(seed).standard_normal(
        mixture.shape
    ), images


def compute_min_sdr(images, outputs):
    """Compute the lowest scale-invariant SDR in dB. No filter is fitted: the outputs must be the images."""
    source_count = images.shape[1]
    squared_correlations = np.corrcoef(images.T, outputs.T)[:source_count, source_count:] ** 2
    lowest = max(
        squared_correlations[range(source_count), list(assignment)].min()
        for assignment in permutations(range(outputs.shape[1]), source_count)
    )
    return 10 * np.log10(lowest / (1 - lowest))
