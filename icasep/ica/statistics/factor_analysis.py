"""Maximum likelihood factor analysis: the noise in each channel, and the number of sources above it.

In whitened coordinates the model is I = A Aᵀ + N with N = Σ_c ψ_c v_c v_cᵀ, where the unit vector v_c is the
direction of channel c. This form needs no special case for duplicated or re-referenced channels.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.whitening import compute_whitening

MAX_ITER = 40
LINE_SEARCH_TRIALS = 6
# The fit stops once an iteration lowers the deviance by less than `tol` plus this fraction of it.
MIN_RELATIVE_GAIN = 0.01
# A channel whose noise reaches zero early keeps a factor to itself (a Heywood case), so ψ falls gradually.
MAX_NOISE_REDUCTION = 3


class SourceCountThresholds(NamedTuple):
    """The tests of the source count. They are wide, since noise is seldom exactly white or Gaussian."""

    null_mean_factor: float = 1.5
    """A model fits if its χ² is below this many times the null mean, plus the next two margins."""
    null_standard_deviations: float = 4
    null_offset: float = 5
    gain_per_noise_dimension: float = 4
    """One more source is added if it lowers χ² by this much per noise dimension, plus `gain_offset`."""
    gain_offset: float = 20
    eigenvalue_margin: float = 3
    """Added to the root of the Marchenko-Pastur edge of the noise eigenvalues, in units of 1/√N."""


THRESHOLDS = SourceCountThresholds()


class FactorModel(NamedTuple):
    loadings: Array
    """A, up to a rotation, of shape (dimension_count, source_count)."""
    noise: Array
    """ψ, the noise variance along each channel's direction, of shape (channel_count,)."""
    deviance: float
    """Twice the log-likelihood per sample that is lost against an unrestricted covariance."""


class _ProfileFit(NamedTuple):
    """The best model for a given ψ, and the eigenpairs of N that are orthogonal to its loadings."""

    model: FactorModel
    noise_eigenvalues: Array
    channel_coordinates: Array
    """Each v_c in the basis of those eigenvectors."""


def compute_channel_directions(whitening: Array) -> Array:
    """Compute the unit vectors v_c, as columns, from a whitening matrix. Constant channels are omitted."""
    columns = whitening[:, whitening.any(0)]
    columns = columns / np.abs(columns).max(0)  # Prevents overflow in the norm.
    directions: Array = columns / np.linalg.norm(columns, axis=0)
    return directions


def count_degrees_of_freedom(directions: Array, source_count: int) -> int:
    """Count the distinct entries of the covariance, less the free parameters of the model."""
    dimension_count, channel_count = directions.shape
    return int(math.comb(dimension_count - source_count + 1, 2) - channel_count)


def fit_factor_model(directions: Array, source_count: int, tol: float = 1e-7) -> FactorModel:
    """Maximise the likelihood by Fisher scoring on ψ, with A profiled out.

    Parameters
    ----------
    directions : ndarray of shape (dimension_count, channel_count)
        From `compute_channel_directions`.
    source_count : int
    tol : float
        On the decrease of the deviance.
    """
    dimension_count, channel_count = directions.shape
    initial_noise = np.full(channel_count, 1 - source_count / (2 * dimension_count))
    fit = _profile_loadings(directions, source_count, initial_noise)
    if source_count >= dimension_count:
        return fit.model
    for _ in range(MAX_ITER):
        model, eigenvalues, coordinates = fit
        fisher_information = ((coordinates / eigenvalues) @ coordinates.T) ** 2
        target = coordinates**2 @ eigenvalues**-2
        step = _solve_bounded(fisher_information, target, model.noise / MAX_NOISE_REDUCTION) - model.noise
        for halving_count in range(LINE_SEARCH_TRIALS):
            fit = _profile_loadings(directions, source_count, model.noise + step / 2**halving_count)
            if fit.model.deviance < model.deviance:
                break
        else:
            return model
        if model.deviance - fit.model.deviance < tol + MIN_RELATIVE_GAIN * fit.model.deviance:
            break
    return fit.model


def estimate_source_count(covariance: Array, sample_count: int) -> int:
    """Estimate the number of sources above the noise, or return the rank if no dimension is only noise.

    The noise may differ between channels, or be equal in all, which allows more sources to be identified.
    `covariance` has shape (channel_count, channel_count).
    """
    if not np.diag(covariance).any():
        return 0
    whitening = compute_whitening(covariance)
    return min(
        _count_above_unequal_noise(compute_channel_directions(whitening.matrix), sample_count),
        _count_above_equal_noise(whitening.eigenvalues, sample_count),
    )


def _profile_loadings(directions: Array, source_count: int, noise: Array) -> _ProfileFit:
    eigenvalues, eigenvectors = np.linalg.eigh((directions * noise) @ directions.T)
    loadings = eigenvectors[:, :source_count] * np.sqrt(np.maximum(1 - eigenvalues[:source_count], 1e-6))
    noise_eigenvalues = np.maximum(eigenvalues[source_count:], 1e-12)
    deviance = float(np.sum(1 / noise_eigenvalues + np.log(noise_eigenvalues) - 1))
    coordinates = directions.T @ eigenvectors[:, source_count:]
    return _ProfileFit(FactorModel(loadings, noise, deviance), noise_eigenvalues, coordinates)


def _solve_bounded(matrix: Array, target: Array, lower_bounds: Array) -> Array:
    """Solve `matrix` x = `target`, holding at its bound each entry of x that would fall below it."""
    is_free = np.ones(len(target), bool)
    regularized = matrix + np.diag(1e-9 * np.diag(matrix) + 1e-30)
    residual = target - regularized @ lower_bounds
    while True:
        excess = np.zeros(len(target))
        excess[is_free] = np.linalg.solve(regularized[np.ix_(is_free, is_free)], residual[is_free])
        if excess.min() >= 0:
            solution: Array = lower_bounds + excess
            return solution
        is_free &= excess > 0


def _is_fit_accepted(deviance: float, degrees_of_freedom: int, rank: int, sample_count: int) -> bool:
    """Test whether sampling explains the deviance, by a likelihood ratio test with Bartlett's correction."""
    chi_squared = deviance * max(sample_count - rank, 1)
    return chi_squared < (
        THRESHOLDS.null_mean_factor * degrees_of_freedom
        + THRESHOLDS.null_standard_deviations * math.sqrt(2 * degrees_of_freedom)
        + THRESHOLDS.null_offset
    )


def _count_above_unequal_noise(directions: Array, sample_count: int) -> int:
    """Find the smallest factor model that fits."""
    rank = len(directions)
    max_count = sum(count_degrees_of_freedom(directions, count) > 0 for count in range(1, rank))

    @cache
    def compute_deviance(count: int) -> float:
        return fit_factor_model(directions, count, tol=0.1 / sample_count).deviance

    def is_sufficient(count: int) -> bool:
        degrees_of_freedom = count_degrees_of_freedom(directions, count)
        return _is_fit_accepted(compute_deviance(count), degrees_of_freedom, rank, sample_count)

    def is_next_source_significant(count: int) -> bool:
        gain = sample_count * (compute_deviance(count) - compute_deviance(count + 1))
        return gain > THRESHOLDS.gain_per_noise_dimension * (rank - count) + THRESHOLDS.gain_offset

    # A model with too many factors has poor local optima, so the count rises in small steps before bisection.
    lower, upper = 0, min(1, max_count)
    while upper > lower and not is_sufficient(upper):
        lower, upper = upper, min(upper + 1 + upper // 8, max_count)
    if upper == lower:
        return rank
    while upper - lower > 1:
        middle = (lower + upper) // 2
        lower, upper = (lower, middle) if is_sufficient(middle) else (middle, upper)
    # Among many channels one weak source barely changes the total deviance, so each gets its own test.
    while upper < max_count and is_next_source_significant(upper):
        upper += 1
    # Uncorrelated channels fit a model of no sources, but may be sources that are already separated.
    return rank if is_sufficient(0) else upper


def _count_above_equal_noise(eigenvalues: Array, sample_count: int) -> int:
    """Find the fewest leading eigenvalues after which the rest pass a sphericity test."""
    rank = len(eigenvalues)
    for count in range(rank - 1):
        noise = eigenvalues[count:] / eigenvalues[count:].mean()
        margin = THRESHOLDS.eigenvalue_margin / math.sqrt(sample_count)
        max_eigenvalue = (1 + math.sqrt(len(noise) / sample_count) + margin) ** 2
        deviance, degrees_of_freedom = -np.log(noise).sum(), math.comb(len(noise) + 1, 2) - 1
        if noise[0] < max_eigenvalue and _is_fit_accepted(deviance, degrees_of_freedom, rank, sample_count):
            return count or rank
    return rank
