"""A cACGMM for each candidate speaker count, by backward elimination, and the features that rate them.

The fit starts with too many classes, and repeatedly drops the one of lowest gain. A class's likelihood gain
is the held-out log-likelihood that is lost without it, in nats per observation of the class and per dimension
beyond the first. The weights in `networks/` depend on every feature, so a change here needs new training.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.acoustics.cacgmm import (
    PRIOR_OBSERVATION_COUNT,
    SEGMENT_FRAMES,
    CacgmmObservations,
    estimate_mixture_weights,
    normalize_trace,
)
from icasep.acoustics.detection.delay_pursuit import (
    MAX_MICROPHONE_COUNT,
    compute_steering_distances,
    fit_steering_vectors,
    measure_delay_pursuit,
)
from icasep.acoustics.detection.segment_clustering import initialize_classes
from icasep.acoustics.spatial_features import (
    EPSILON,
    SpatialFeatureExtractor,
    compute_spatial_signatures,
    select_spatial_stft,
)
from icasep.dsp.arrays import Array, normalize_rows, zero_diagonal
from icasep.dsp.batched_linalg import compute_power, unpack_hermitian
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft


class SpeakerModelSettings(NamedTuple):
    max_dimensions: int = 6
    initial_class_count: int = 10
    min_segments_per_class: int = 5
    fold_block_segments: int = 4
    """The two cross-validation folds alternate in blocks of this many segments."""
    min_segment_saliency_ratio: float = 0.25
    """A segment with less than this fraction of the mean saliency is a pause."""
    min_salient_power_fraction: float = 0.2
    """With less of the power in salient bins, the sources are stationary and show no positions."""
    min_active_weight: float = 0.25
    """A class's gain is measured in the segments in which its mixture weight exceeds this."""
    min_solo_weight: float = 0.9
    """A class is alone in a segment in which its mixture weight exceeds this."""
    min_dominance: float = 0.7
    """A class has the turn while it holds this fraction of the surrounding window."""
    turn_half_width_segments: int = 3
    transition_lags: range = range(4, 8)
    """A change of speaker completes within this many segments, whereas a head takes seconds to move."""


SPEAKER_MODELS = SpeakerModelSettings()


class SpeakerModels(NamedTuple):
    """The candidates. Index k of `scatters` and of `candidate_features` has k + 1 classes."""

    stft: Stft
    band: slice
    folds: list[CacgmmObservations]
    scatters: list[Array]
    candidate_features: Array
    """Of shape (candidate_count, feature_count)."""
    recording_features: Array


class _Candidate(NamedTuple):
    """A fitted cACGMM, with its segments in chronological order."""

    scatter: Array
    activity: Array
    """The mixture weights, of shape (class_count, segment_count)."""
    likelihood_gains: Array
    transition_rate: float
    """How abruptly the dominant class changes, if there are two."""


def fit_speaker_models(
    microphones: Signal, sample_rate: float, min_class_count: int = 0
) -> SpeakerModels | None:
    """Fit the candidates. Return None if the speech is too short for two or `min_class_count` classes."""
    settings = SPEAKER_MODELS
    stft, band = select_spatial_stft(sample_rate)
    stop_frame = max(stft.count_frames(microphones.sample_count) // SEGMENT_FRAMES, 1) * SEGMENT_FRAMES
    spectra = replace(stft, max_bin_count=band.stop).compute_stft(microphones, 0, stop_frame)[:, band]
    extractor = SpatialFeatureExtractor.fit(spectra, settings.max_dimensions)
    saliency, power = extractor.compute_saliency(spectra), compute_power(spectra).sum(0)
    segment_saliency = saliency.sum(0).reshape(-1, SEGMENT_FRAMES).sum(1)
    segments = np.flatnonzero(
        segment_saliency > settings.min_segment_saliency_ratio * segment_saliency.mean()
    )
    class_count = min(
        max(settings.initial_class_count, 2 * min_class_count),
        len(segments) // settings.min_segments_per_class,
    )
    salient_power = saliency * power
    salient_fraction = salient_power.sum() / (power.sum() + EPSILON)
    if class_count < max(min_class_count, 2) or salient_fraction < settings.min_salient_power_fraction:
        return None

    is_second_fold = np.arange(len(segments)) // settings.fold_block_segments % 2 == 1
    folds = [
        CacgmmObservations(extractor, spectra, saliency, segments[is_in_fold])
        for is_in_fold in (~is_second_fold, is_second_fold)
    ]
    scatter, eigenvalues = initialize_classes(folds, class_count)
    candidates = list(_prune_classes(folds, scatter))[::-1]

    dewhitening = np.linalg.pinv(extractor.whitening.transpose(2, 0, 1))[:, :MAX_MICROPHONE_COUNT]
    levels = np.log(salient_power.sum(0).reshape(-1, SEGMENT_FRAMES).sum(1)[segments] + EPSILON)
    candidate_features = np.c_[
        [_describe_candidate(candidate, dewhitening, band.start, levels) for candidate in candidates],
        measure_delay_pursuit(spectra, saliency, segments, band.start, class_count),
        np.log(np.maximum(eigenvalues / (eigenvalues[0] + EPSILON), 1e-3)),
    ]
    signal_to_floor = np.mean(np.log(power.mean(1) / len(spectra) / extractor.power_floor[:, 0] + EPSILON))
    recording_features = np.array([
        np.log(len(segments)),
        np.log(folds[0].dimension_count - 1 + 0.1),
        len(segments) / len(segment_saliency),
        np.log(saliency.mean()),
        salient_fraction,
        signal_to_floor,
        np.log(max(eigenvalues[0] / len(segments), 1e-6)),
    ])  # fmt: skip
    scatters = [candidate.scatter for candidate in candidates]
    return SpeakerModels(stft, band, folds, scatters, candidate_features, recording_features)


def _prune_classes(folds: list[CacgmmObservations], scatter: Array) -> Iterator[_Candidate]:
    """Yield a model for each class count, from that of the initial `scatter` down to one.

    Each fold is scored with the classes that were fitted to the other, so overfitting earns no gain.
    """
    dimension_count, last_fold = folds[0].dimension_count, folds[-1]
    saliency = np.concatenate([fold.segment_saliency for fold in folds])
    segment_indices = np.concatenate([fold.segment_indices for fold in folds])
    while True:
        fold_likelihoods, fold_weights, fold_scatters = [], [], []
        for fold in folds:
            fold_likelihoods.append(fold.compute_likelihoods(scatter))
            fold_weights.append(estimate_mixture_weights(fold_likelihoods[-1], fold.segment_saliency))
            scatter = fold.estimate_scatter(fold_likelihoods[-1], fold_weights[-1])
            fold_scatters.append(scatter)
        total_scatter, mixture_weights = np.sum(fold_scatters, axis=0), np.concatenate(fold_weights)
        activity = mixture_weights[segment_indices.argsort()].T
        if len(activity) == 1:
            yield _Candidate(total_scatter, activity, np.ones(1), 0)
            return

        likelihoods = np.concatenate(fold_likelihoods)
        gains = _compute_likelihood_gains(likelihoods, mixture_weights, saliency) / (dimension_count - 1)
        transition_rate = 0.0
        if len(activity) == 2:
            transition_rate = _estimate_transition_rate(likelihoods, saliency[:, 0], segment_indices)
        yield _Candidate(total_scatter, activity, gains, transition_rate)

        likelihoods = np.delete(fold_likelihoods[-1], gains.argmin(), 1)
        scatter = last_fold.estimate_scatter(
            likelihoods, estimate_mixture_weights(likelihoods, last_fold.segment_saliency)
        )


def _describe_candidate(candidate: _Candidate, dewhitening: Array, first_bin: int, levels: Array) -> Array:
    """Measure each class, and return the values of the weakest class, their minimum, and their mean.

    `dewhitening` has shape (bin_count, microphone_count, dimension_count), and `levels` holds each segment's
    log power.
    """
    scatter, activity, gains, transition_rate = candidate
    dimension_count, class_count = dewhitening.shape[2], len(activity)
    signatures = compute_spatial_signatures(
        normalize_trace(scatter, dimension_count, PRIOR_OBSERVATION_COUNT)
    )
    unit_signatures = normalize_rows(signatures + 1e-9)
    bin_saliency = scatter[:, :dimension_count].sum(1).T + EPSILON
    covariances = unpack_hermitian(scatter.transpose(1, 2, 0))
    cross_spectra = np.einsum(
        "fmi,kif->kmf", dewhitening, np.einsum("ijkf,fj->kif", covariances, dewhitening[:, 0].conj())
    )
    cross_spectra *= np.sqrt(bin_saliency[:, None]) / (np.abs(cross_spectra) + EPSILON)
    steering_vectors, peaks = fit_steering_vectors(cross_spectra, first_bin)
    total_activity, centered = (
        activity.sum(1),
        normalize_rows(activity - activity.mean(1, keepdims=True) + 1e-9),
    )
    # Each is high for a speaker, and low for noise, a reflection, or a part of another speaker.
    class_features = np.array([
        np.log(gains.clip(0) + 0.02),
        1 - zero_diagonal(unit_signatures @ unit_signatures.T).max(1),
        np.log(compute_steering_distances(steering_vectors).min(1) + 1e-3),
        peaks,
        np.linalg.norm(signatures, axis=1) / len(scatter) ** 0.5,
        np.log(class_count * bin_saliency.sum(1) / bin_saliency.sum() + 0.01),
        np.sqrt(normalize_rows(np.sqrt(bin_saliency)) ** 2 * bin_saliency.sum(0) / bin_saliency.sum()).sum(1),
        np.vecdot(activity, activity > SPEAKER_MODELS.min_solo_weight) / total_activity,
        _compute_turn_fractions(activity),
        np.vecdot(centered[:, 2:], centered[:, :-2]),
        -(centered @ centered.T - 2 * np.eye(class_count)).max(1),
        activity @ (levels - levels.mean()) / total_activity,
    ])  # fmt: skip
    weakest = class_features[:, gains.argmin()]
    return np.r_[weakest, class_features.min(1), class_features.mean(1), transition_rate, 1 / class_count]


def _compute_likelihood_gains(likelihoods: Array, mixture_weights: Array, saliency: Array) -> Array:
    """Compute the log-likelihood that each class's segments lose without it, per observation of the class."""
    min_weight = SPEAKER_MODELS.min_active_weight
    gains = np.zeros(mixture_weights.shape[1])
    mean_segment_saliency = saliency.sum() / len(saliency)
    for class_index in np.flatnonzero(mixture_weights.max(0) > min_weight):
        is_active = mixture_weights[:, class_index] > min_weight
        full, active_saliency = likelihoods[is_active], saliency[is_active]
        reduced = np.delete(likelihoods[is_active], class_index, 1)
        reduced_weights = estimate_mixture_weights(reduced, active_saliency)
        likelihood_ratio = (mixture_weights[is_active, None] @ full) / (reduced_weights[:, None] @ reduced)
        class_saliency = active_saliency.sum((1, 2)) @ mixture_weights[is_active, class_index]
        gains[class_index] = np.vdot(np.log(likelihood_ratio), active_saliency) / (
            class_saliency + mean_segment_saliency
        )
    return gains


def _compute_turn_fractions(activity: Array) -> Array:
    """`activity` has shape (class_count, segment_count), with the segments in chronological order."""
    dominance = (activity == activity.max(0)).astype(np.float32)
    smoothed = compute_moving_average(dominance, SPEAKER_MODELS.turn_half_width_segments, (-1,))
    return np.asarray(np.vecdot(dominance, smoothed > SPEAKER_MODELS.min_dominance) / (dominance.sum(1) + 1))


def _estimate_transition_rate(likelihoods: Array, saliency: Array, segment_indices: Array) -> float:
    """Measure how abruptly two classes alternate, from the variogram of the first class's mean posterior.

    The rise from the nugget (lag 1) to the transition lags, as a fraction of the rise to the sill, is divided
    by what instantaneous transitions would give.
    """
    transition_lags = SPEAKER_MODELS.transition_lags
    weights = saliency.sum(1)
    posterior = np.vecdot(likelihoods[:, 0] / likelihoods.sum(1), saliency) / weights
    lags = np.abs(segment_indices[:, None] - segment_indices).ravel()
    pair_weights = np.outer(weights, weights).ravel()
    squared_differences = (posterior[:, None] - posterior).ravel() ** 2
    nugget, short_range, sill = (
        np.vdot(pair_weights[pairs], squared_differences[pairs]) / (pair_weights[pairs].sum() + EPSILON)
        for pairs in (lags == 1, np.isin(lags, transition_lags), lags > 4 * transition_lags[-1])
    )
    if not sill > nugget:
        return 0
    deviation = (weights * (posterior - np.average(posterior, weights=weights)))[segment_indices.argsort()]
    is_first_dominant = compute_moving_average(deviation, transition_lags[-1], (-1,)) > 0
    transition_count = max(int(np.count_nonzero(np.diff(is_first_dominant))), 1)
    expected_rise = 2 * (np.mean(transition_lags) - 1) * transition_count / np.ptp(segment_indices)
    return float(np.clip((short_range - nugget) / (sill - nugget) / expected_rise, 0, 2))
