"""A joint Gaussianity test for an extra source among white outputs, where coherence has little power.

Each output is mapped to a Gaussian marginal distribution. If the outputs are independent, they are then
Gaussian in every direction. A source that is spread over several outputs stays non-Gaussian along its own
direction, which the empirical characteristic function of random projections reveals.
"""

from functools import lru_cache
from typing import NamedTuple
lazy from statistics import NormalDist

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.statistics import add_dither, is_sparse
from icasep.ica.statistics.autocorrelation import is_white
from icasep.ica.whitening import compute_regularized_whitening


class GaussianityTestSettings(NamedTuple):
    max_sample_count: int = 1 << 15
    projections_per_output: int = 14
    frequency: float = 1.2
    """ω of the characteristic function E{exp(iωy)}, in radians per standard deviation."""
    dither_std: float = 0.1
    """Masks the dependence that sensor noise creates between sources with few discrete values."""
    sparse_dither_std: float = 0.4
    """Masks the weakest crosstalk from the spikes of a sparse source."""
    envelope_half_width_samples: int = 24
    critical_values: tuple[float, float] = (1.25, 1.8)
    """The mean χ² of the cosine and sine terms that independent outputs exceed in about 2% of tests."""
    min_effect_per_sample: float = 2e-5
    """Added to the critical values, so that a long recording must show an effect of relevant size."""
    extra_source_power: float = 0.5
    """The total power of an extra source in all the outputs, after ICA has minimised it."""


GAUSSIANITY_TEST = GaussianityTestSettings()


def estimate_extra_source_power(outputs: Array, test_count: int = 1) -> Array:
    """Estimate the fraction of each output's power that comes from a source without an output of its own.

    Parameters
    ----------
    outputs : ndarray of shape (output_count, sample_count)
        At unit variance. Only the white ones are tested.
    test_count : int
        The number of such tests that the caller makes, which raises the critical values.

    Returns
    -------
    ndarray of shape (output_count,)
        Zero unless the test is significant.
    """
    settings = GAUSSIANITY_TEST
    fractions, rows = np.zeros(len(outputs)), np.flatnonzero(is_white(outputs))
    if len(rows) < 2:
        return fractions
    gaussianized = _gaussianize(_normalize_envelopes(outputs[rows, : settings.max_sample_count]))
    shape = (settings.projections_per_output * len(rows), len(rows))
    directions = normalize_rows(np.random.default_rng(0).standard_normal(shape, np.float32))
    chi_squared = _compute_chi_squared(directions @ gaussianized)
    critical_values = np.array(settings.critical_values) * (1 + np.log(test_count) / 8)
    if (chi_squared.mean(1) > critical_values + settings.min_effect_per_sample * gaussianized.shape[1]).any():
        weights = chi_squared.sum(0) ** 4
        fractions[rows] = settings.extra_source_power * np.average(directions**2, axis=0, weights=weights)
    return fractions


def _normalize_envelopes(rows: Array) -> Array:
    """Divide modulated rows by their local RMS, in place. Slow envelopes would correlate by chance."""
    is_modulated = ~is_white(np.abs(rows))
    half_width = GAUSSIANITY_TEST.envelope_half_width_samples
    local_power = compute_moving_average(rows[is_modulated] ** 2, half_width, (1,))
    rows[is_modulated] /= np.sqrt(local_power + np.float32(1e-3))
    return rows


def _gaussianize(rows: Array) -> Array:
    """Replace each value with the Gaussian quantile of its rank, then whiten the rows symmetrically."""
    dither_std = np.where(is_sparse(rows), GAUSSIANITY_TEST.sparse_dither_std, GAUSSIANITY_TEST.dither_std)
    sample_count = rows.shape[1]
    scores = np.empty_like(rows)
    quantiles = _compute_gaussian_quantiles(sample_count)
    np.put_along_axis(scores, add_dither(rows, dither_std).argsort(1), quantiles[None], 1)
    covariance = scores @ scores.T / sample_count
    whitened: Array = (
        compute_regularized_whitening(covariance, min_eigenvalue=1e-6, is_symmetric=True) @ scores
    )
    return whitened


@lru_cache(maxsize=4)
def _compute_gaussian_quantiles(count: int) -> Array:
    grid = np.linspace(-5, 5, 201)
    probabilities = [NormalDist().cdf(value) for value in grid]
    return np.interp((np.arange(count) + 0.5) / count, probabilities, grid).astype(np.float32)


def _compute_chi_squared(projections: Array) -> Array:
    """Compute χ² of E{cos ωy} and E{sin ωy} against a Gaussian, as (2, row_count). Modifies its input."""
    omega, sample_count = GAUSSIANITY_TEST.frequency, projections.shape[1]
    projections *= np.float32(omega)
    expected_cosine = np.exp(-(omega**2) / 2)
    # The variances of cos ωy and sin ωy, less the part that fixing the mean and variance of y removes.
    cosine_variance = (1 + expected_cosine**4) / 2 - expected_cosine**2 * (1 + omega**4 / 2)
    sine_variance = (1 - expected_cosine**4) / 2 - expected_cosine**2 * omega**2
    cosine_error, sine_error = np.cos(projections).mean(1) - expected_cosine, np.sin(projections).mean(1)
    return np.array(
        [sample_count * cosine_error**2 / cosine_variance, sample_count * sine_error**2 / sine_variance]
    )
