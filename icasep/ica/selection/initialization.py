"""Corrections to a FastICA warm start, where entropy or lagged correlation shows it to be wrong."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, standardize_rows, zero_diagonal
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.statistics import add_dither
from icasep.dsp.subsampling import select_subsample
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.joint_diagonalization import diagonalize_jointly
from icasep.ica.optimize.saddle_points import ROTATION_45_DEGREES, rotate_saddle_pairs
from icasep.ica.source_models.spacing_entropy import estimate_entropy
from icasep.ica.statistics.lagged_covariance import compute_lagged_covariances


class SaddleTestSettings(NamedTuple):
    sample_count: int = 2048
    max_pair_count: int = 120
    dither_std: float = 0.15
    """Without dither, a signal of a few discrete values has almost no entropy at any angle."""
    min_gain_standard_errors: float = 3
    """The entropy that a rotation must save, in units of 1/√N."""


class SobiRefinementSettings(NamedTuple):
    lags: tuple[int, ...] = (1, 2, 3, 5, 8)
    min_samples_per_lag: int = 16
    min_squared_correlation: float = 0.004
    """The mean over the lags above which two outputs are mixed."""
    sampling_margin: float = 8
    """Added to that, in units of 1/N."""
    min_autocorrelation_range: float = 0.3
    """Between the rotated outputs, at any one lag."""
    tol: float = 1e-3
    max_iter: int = 50


SADDLE_TEST = SaddleTestSettings()
SOBI_REFINEMENT = SobiRefinementSettings()


def escape_saddle_points(whitened: Signal, unmixing: Array) -> Array | None:
    """Rotate by 45° each pair of outputs whose entropy that lowers.

    FastICA can stop midway between two sources with similar densities.

    Parameters
    ----------
    whitened : Signal of shape (dimension_count, sample_count)
    unmixing : ndarray of shape (source_count, dimension_count)

    Returns
    -------
    ndarray of shape (source_count, dimension_count), or None if no pair is at a saddle point
    """
    if len(unmixing) < 2:
        return None
    subsample = select_subsample(whitened, SADDLE_TEST.sample_count)
    sample_count = subsample.sample_count
    outputs = add_dither(
        unmixing.astype(np.float32) @ subsample.read(0, sample_count), SADDLE_TEST.dither_std
    )
    pairs = _rank_dependent_pairs(outputs)[: SADDLE_TEST.max_pair_count]
    rotated = (ROTATION_45_DEGREES.astype(np.float32) @ outputs[pairs]).reshape(-1, sample_count)
    gains = estimate_entropy(outputs)[pairs].sum(1) - estimate_entropy(rotated).reshape(-1, 2).sum(1)
    saddle_count = np.count_nonzero(gains > SADDLE_TEST.min_gain_standard_errors / np.sqrt(sample_count))
    if not saddle_count:
        return None
    return rotate_saddle_pairs(unmixing, pairs[np.argsort(-gains)[:saddle_count]].tolist())


def _rank_dependent_pairs(outputs: Array) -> Array:
    """Sort all pairs by how much one output's magnitude correlates with the other's magnitude or value."""
    pairs = np.transpose(np.triu_indices(len(outputs), 1))
    magnitudes = standardize_rows(np.abs(outputs))
    dependence = (magnitudes @ magnitudes.T) ** 2 / 2 + (magnitudes @ outputs.T) ** 2
    ranked: Array = pairs[np.argsort(-(dependence + dependence.T)[*pairs.T], kind="stable")]
    return ranked


def refine_with_sobi(outputs: Array, unmixing: Array) -> Array | None:
    """Rotate the outputs that have lagged cross-correlation, by SOBI's joint diagonalisation.

    FastICA leaves sinusoids and Gaussian rhythms mixed.

    Parameters
    ----------
    outputs : ndarray of shape (source_count, sample_count)
        The outputs of `unmixing`, at unit variance.
    unmixing : ndarray of shape (source_count, dimension_count)

    Returns
    -------
    ndarray of shape (source_count, dimension_count), or None if SOBI cannot improve it
    """
    settings, sample_count = SOBI_REFINEMENT, outputs.shape[1]
    if sample_count < settings.min_samples_per_lag * max(settings.lags):
        return None
    covariances = compute_lagged_covariances(InMemorySignal(outputs), settings.lags)
    threshold = settings.min_squared_correlation + settings.sampling_margin / sample_count
    rows = np.flatnonzero(zero_diagonal(np.mean(covariances**2, axis=0)).max(1) > threshold)
    if not len(rows):
        return None
    covariances = covariances[:, rows][:, :, rows]
    rotation = diagonalize_jointly(
        covariances, IterationRunner(settings.tol, settings.max_iter), sample_count
    ).state
    # Sensor noise correlates outputs too, but SOBI separates only sources with different spectra.
    autocorrelations = np.einsum("ij,ljk,ik->il", rotation, covariances, rotation)
    if not np.ptp(autocorrelations, axis=0).max() > settings.min_autocorrelation_range:
        return None
    refined = unmixing.copy()
    refined[rows] = rotation @ unmixing[rows]
    return refined
