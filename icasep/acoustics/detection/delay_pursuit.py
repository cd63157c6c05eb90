"""Greedy selection of the delay vectors that best explain the phases of the salient time-frequency bins.

A delay vector has one parameter per microphone, where a cACGMM class has several per frequency bin, so a
short recording of simultaneous speakers determines it far better.
"""

import numpy as np

from icasep.acoustics.cacgmm import SEGMENT_FRAMES
from icasep.acoustics.spatial_features import EPSILON
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power

MAX_MICROPHONE_COUNT = 6
MAX_CANDIDATE_COUNT = 48
OBSERVATIONS_PER_BIN = 48
# The length of a cross-correlation, which resolves 1/2048 of a frame.
CORRELATION_LENGTH = 2048
MISMATCH_FLOOR = 0.03


def fit_steering_vectors(cross_spectra: Array, first_bin: int) -> tuple[Array, Array]:
    """Fit a delay to each cross-spectrum, of shape (item_count, microphone_count, bin_count), by GCC.

    Returns
    -------
    steering_vectors : ndarray of the same shape
        With unit norm over the microphones.
    peaks : ndarray of shape (item_count,)
        The mean height of the correlation peaks, which is 1 for pure delays.
    """
    _, microphone_count, bin_count = cross_spectra.shape
    padded = np.pad(cross_spectra[:, 1:], ((0, 0), (0, 0), (first_bin, 0)))
    correlations = np.fft.irfft(padded, CORRELATION_LENGTH) * (CORRELATION_LENGTH / 2)
    lags = np.pad(correlations.argmax(2), ((0, 0), (1, 0)))
    phases = lags[..., None] * np.arange(first_bin, first_bin + bin_count) % CORRELATION_LENGTH
    phasors = np.exp(-2j * np.pi * np.arange(CORRELATION_LENGTH) / CORRELATION_LENGTH) / microphone_count**0.5
    peaks = correlations.max(2).sum(1) / (np.abs(padded).sum((1, 2)) + EPSILON)
    return phasors.astype(np.complex64)[phases], peaks


def compute_steering_distances(steering_vectors: Array) -> Array:
    """Compute 1 - |aᴴb|² between all pairs, averaged over frequency. The diagonal is 1."""
    by_bin = steering_vectors.transpose(2, 0, 1)
    distances: Array = 1 - compute_power(by_bin @ by_bin.conj().mT).mean(0)
    np.fill_diagonal(distances, 1)
    return distances.clip(0)


def measure_delay_pursuit(
    spectra: Array, saliency: Array, segment_indices: Array, first_bin: int, step_count: int
) -> Array:
    """Add one delay vector at a time, and describe each, in an array of shape (step_count, feature_count).

    The candidates are the delays of single segments. `spectra` has shape (microphone_count, bin_count,
    frame_count), and `saliency` (bin_count, frame_count).
    """
    spectra = spectra[:MAX_MICROPHONE_COUNT]
    segments = segment_indices[:: -(-len(segment_indices) // MAX_CANDIDATE_COUNT)]
    frames = segments[:, None] * SEGMENT_FRAMES + np.arange(SEGMENT_FRAMES)
    phasors = _normalize_magnitude(spectra[..., frames])
    cross_spectra = np.vecdot(phasors[0], phasors * saliency[:, frames] ** 2).transpose(2, 0, 1)
    steering_vectors, peaks = fit_steering_vectors(cross_spectra, first_bin)
    distances = compute_steering_distances(steering_vectors)

    frames = np.argpartition(-saliency, OBSERVATIONS_PER_BIN)[:, :OBSERVATIONS_PER_BIN]
    observations = _normalize_magnitude(np.take_along_axis(spectra, frames[None], 2)) / len(spectra) ** 0.5
    weights = np.take_along_axis(saliency, frames, 1).ravel() ** 2
    weights /= weights.sum() + EPSILON
    similarities = compute_power(steering_vectors.transpose(2, 0, 1).conj() @ observations.swapaxes(0, 1))
    scores = -np.log(1 + MISMATCH_FLOOR - similarities.swapaxes(0, 1).reshape(len(segments), -1))

    best_scores = np.zeros_like(weights)
    selected: list[int] = []
    rows = []
    for _ in range(step_count):
        gains = np.maximum(scores, best_scores) @ weights - best_scores @ weights
        index = int(gains.argmax())
        improvement = np.maximum(scores[index] - best_scores, 0)
        won_weights = weights * (improvement > 0)
        share = won_weights.sum() + 1e-3
        distance = distances[index, selected].min(initial=1)
        support = np.mean(distances[index] < distance / 4)
        rows.append([
            np.log(max(gains[index], 0) + 1e-3),
            np.log(weights @ improvement**3 + 1e-3),
            np.log(distance + 1e-3),
            share,
            won_weights @ scores[index] / share,
            peaks[index],
            support**0.5,
        ])  # fmt: skip
        best_scores += improvement
        selected.append(index)
    return np.array(rows)


def _normalize_magnitude(spectra: Array) -> Array:
    phasors: Array = spectra / (np.abs(spectra) + EPSILON)
    return phasors
