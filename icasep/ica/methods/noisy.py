"""Noisy ICA: x = A s + n, with Gaussian noise of unknown variance in each channel.

Two sets of equations determine A in whitened coordinates:

    I = A Aᵀ + Σ_c ψ_c v_c v_cᵀ          factor analysis, with noise ψ_c along the direction v_c of channel c
    E{z g(y_i)} - E{g'(y_i)} w_i ∝ a_i    for y_i = w_iᵀz, if w_i rejects every other source

Gaussian noise drops out of the second for any g. Both are fitted at once, each weighted by its precision.
The sources are then estimated by the Wiener filter.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows, to_decibels, zero_diagonal
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.subsampling import select_subsample
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_option
from icasep.ica.data import PreprocessedData
from icasep.ica.methods import fastica
from icasep.ica.optimize.conjugate_gradient import solve_conjugate_gradient
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.optimize.line_search import limit_step_size
from icasep.ica.result import MethodResult
from icasep.ica.statistics.factor_analysis import (
    compute_channel_directions,
    count_degrees_of_freedom,
    estimate_source_count,
    fit_factor_model,
)
from icasep.ica.statistics.stein import estimate_stein_moments

MAX_FIT_SAMPLES = 1 << 17
MAX_FIT_VALUES = 1 << 22
MAX_STEP = 0.3
STEP_SIZE_GROWTH = 1.2
# Added to the diagonal of the Gauss-Newton matrix, in units of 1/N.
RIDGE = 10


class NoiseModelThresholds(NamedTuple):
    """The tests of the noise model."""

    min_degrees_of_freedom: int = 4
    """With fewer, factor analysis alone does not give a reliable source count."""
    max_noiseless_condition: float = 2
    """The condition number of A above which a square mixture is not noiseless."""
    noiseless_standard_deviations: float = 3.5
    """The margin on the χ² of a noiseless mixture's output correlations, with `noiseless_offset`. Sampling
    exceeds it about once in 5,000 times."""
    noiseless_offset: float = 8
    max_residual_norm: float = 0.02
    """Half the squared error of the modelled covariance above which the noise is not independent."""
    residual_sampling_margin: float = 5
    """Added to that, in units of rank² / N."""
    max_poor_fit_sir_db: float = 10
    """The highest SIR that is reported if the noise is not independent."""
    min_noise_standard_errors: float = 2
    """A quiet channel's noise is known only to within this times the mean noise, over √N."""


THRESHOLDS = NoiseModelThresholds()


class NoisyModel(NamedTuple):
    """The parameters in whitened coordinates."""

    mixing: Array
    """A, of shape (dimension_count, source_count)."""
    noise: Array
    """ψ, with one entry per channel direction."""
    excess_information: Array
    """γ, each source's Fisher information in excess of a Gaussian's."""


def solve(data: PreprocessedData, runner: IterationRunner, *, source_count: int | None) -> MethodResult:
    """Separate non-Gaussian sources from independent noise in each channel.

    Parameters
    ----------
    data : PreprocessedData
        Whitened without reduction.
    runner : IterationRunner
    source_count : int or None
        None estimates it.

    Returns
    -------
    MethodResult
        With the Wiener filter W, of shape (source_count, dimension_count), and the unbiased mixing matrix.
        A mixture without noise gets W = A⁻¹ instead.
    """
    if source_count is not None and source_count > data.dimension_count:
        raise InputError(
            f"noisy cannot find {source_count} sources in {data.dimension_count} independent channels. "
            "Use the method sparse."
        )
    v = compute_channel_directions(data.whitening.matrix)
    max_sample_count = min(MAX_FIT_SAMPLES, MAX_FIT_VALUES // data.dimension_count)
    whitened = select_subsample(runner.cache.load(data.whitened), max_sample_count)
    sample_count = whitened.sample_count
    initial_model = _initialize_model(data, runner, whitened, v, source_count)
    (a, psi, gamma), status = runner.run(
        _iterate_model(whitened, v, initial_model), initial_model, sample_count
    )

    is_noiseless = _is_noiseless(a, sample_count)
    if is_noiseless:
        psi = np.zeros_like(psi)
    covariance = a @ a.T + (v * psi) @ v.T
    is_noise_independent = is_noiseless or _is_covariance_explained(covariance, data.sample_count)
    warnings = list(_iterate_warnings(v, a.shape[1], is_noise_independent=is_noise_independent))
    dewhitening = data.covariance @ data.whitening.matrix.T
    noise_std = np.linalg.norm(dewhitening @ v * np.sqrt(psi), axis=1)
    details = {"count": a.shape[1], "noise_std": noise_std.tolist()}
    if is_noiseless:
        return MethodResult(np.linalg.inv(a), status, warnings=warnings, details=details)

    wiener = normalize_rows(a.T @ np.linalg.pinv(covariance, hermitian=True))
    sir_db = _estimate_sir_db(wiener, NoisyModel(a, psi, gamma), v, sample_count)
    if not is_noise_independent:
        sir_db = np.minimum(sir_db, THRESHOLDS.max_poor_fit_sir_db)
    return MethodResult(
        wiener, status, mixing=dewhitening @ a, sir_db=sir_db, warnings=warnings, details=details
    )


def _initialize_model(
    data: PreprocessedData,
    runner: IterationRunner,
    whitened: Signal,
    directions: Array,
    requested_count: int | None,
) -> NoisyModel:
    """Rotate the loadings of factor analysis with FastICA.

    If the covariance leaves too few degrees of freedom, the sources are FastICA's non-Gaussian outputs.
    """
    rank = data.dimension_count
    count = requested_count or min(estimate_source_count(data.covariance, data.sample_count), rank)
    if count_degrees_of_freedom(directions, count) < THRESHOLDS.min_degrees_of_freedom:
        unmixing = fastica.compute_warm_start(whitened, runner)
        _, gamma = estimate_stein_moments(whitened, unmixing)
        non_gaussian_count = int(np.count_nonzero(gamma))
        factor_count = count if count < rank else 0  # A count equal to the rank is no evidence.
        count = requested_count or max(non_gaussian_count, factor_count) or rank
        if non_gaussian_count >= count or count_degrees_of_freedom(directions, count) < 0:
            rows = np.argsort(-gamma, kind="stable")[:count]
            noise = (
                fit_factor_model(directions, count).noise if count < rank else np.zeros(directions.shape[1])
            )
            return NoisyModel(unmixing[rows].T, noise, gamma[rows])
    loadings, noise, _ = fit_factor_model(directions, count)
    factors = LinearTransformSignal(whitened, normalize_rows(loadings.T).astype(np.float32))
    rotation = fastica.compute_warm_start(factors, runner)
    return NoisyModel(loadings @ rotation.T, noise, np.zeros(count))


def _iterate_model(whitened: Signal, directions: Array, model: NoisyModel) -> Iterator[Iterate[NoisyModel]]:
    """Alternate between fitting each g and a damped Gauss-Newton step in A and ψ."""
    a, psi, _ = model
    step_size, previous_step = 1.0, np.zeros(a.size + len(psi))
    while True:
        w = normalize_rows(np.linalg.pinv(a))
        mean_zg, gamma = estimate_stein_moments(whitened, w)
        step, change, loss = _compute_gauss_newton_step(
            NoisyModel(a, psi, gamma), directions, w.T, mean_zg, RIDGE / whitened.sample_count
        )
        # The step holds g and W fixed although they depend on A, so it can oscillate.
        is_oscillating = step @ previous_step < -0.5 * (previous_step @ previous_step)
        step_size = step_size / 2 if is_oscillating else min(STEP_SIZE_GROWTH * step_size, 1)
        move, previous_step = step * limit_step_size(step_size, step, MAX_STEP), step
        psi = np.maximum(psi + move[a.size :], 0)
        a = a + move[: a.size].reshape(a.shape)
        yield Iterate(NoisyModel(a, psi, gamma), change, loss)


def _compute_gauss_newton_step(
    model: NoisyModel, directions: Array, unmixing_columns: Array, mean_zg: Array, ridge: float
) -> tuple[Array, float, float]:
    """Take a step on ¼ ‖A Aᵀ + N - I‖² + ½ Σ_i γ_i ‖a_i / w_iᵀa_i - w_i + E{z g(y_i)} / γ_i‖², with ψ ≥ 0.

    Returns the step in A and ψ as one vector, its length in the metric of the loss, and the loss.
    """
    (a, psi, gamma), v, w = model, directions, unmixing_columns
    gain = np.vecdot(w.T, a.T)

    def multiply_jacobian_transpose(covariance_error: Array, direction_error: Array) -> Array:
        projected = direction_error - w * np.vecdot(a.T, direction_error.T) / gain
        a_gradient = covariance_error @ a + projected / gain
        return np.append(a_gradient, np.vecdot(v.T, v.T @ covariance_error) / 2)

    def multiply_hessian(step: Array) -> Array:
        da, dpsi = step[: a.size].reshape(a.shape), step[a.size :]
        covariance_change = da @ a.T + a @ da.T + (v * dpsi) @ v.T
        direction_change = (da - a * np.vecdot(w.T, da.T) / gain) / gain
        product: Array = (
            multiply_jacobian_transpose(covariance_change, gamma * direction_change) + ridge * step
        )
        return product

    covariance_error = a @ a.T + (v * psi) @ v.T - np.eye(len(a))
    direction_error = gamma * (a / gain - w) + mean_zg
    loss = np.sum(covariance_error**2) / 4 + np.sum(direction_error**2 / np.maximum(gamma, 1e-30)) / 2
    gradient = multiply_jacobian_transpose(covariance_error, direction_error)
    # Among noise levels that fit equally well, this selects the smallest.
    gradient[a.size :] += ridge * psi

    preconditioner = 1 / np.append(np.broadcast_to(gain**2 + gamma / gain**2, a.shape), np.ones(len(psi)))
    while True:
        step = solve_conjugate_gradient(multiply_hessian, -gradient, preconditioner)
        violates_bound = (psi == 0) & (step[a.size :] < 0)
        if not violates_bound.any():
            return step, math.sqrt(abs(step @ gradient) / a.shape[1]), float(loss)
        preconditioner[a.size :][violates_bound] = 0


def _is_noiseless(mixing: Array, sample_count: int) -> bool:
    """Test a square mixture for correlation between the outputs of A⁻¹, which is its only sign of noise."""
    is_square = mixing.shape[0] == mixing.shape[1]
    if not is_square or np.linalg.cond(mixing) > THRESHOLDS.max_noiseless_condition:
        return False
    w = normalize_rows(np.linalg.inv(mixing))
    chi_squared = sample_count * np.sum(zero_diagonal(w @ w.T) ** 2) / 2
    pair_count = math.comb(len(mixing), 2)
    margin = THRESHOLDS.noiseless_standard_deviations * math.sqrt(2 * pair_count)
    return bool(chi_squared < pair_count + margin + THRESHOLDS.noiseless_offset)


def _is_covariance_explained(covariance: Array, sample_count: int) -> bool:
    """Test whether the modelled covariance of the whitened mixture is close to the identity."""
    rank = len(covariance)
    residual_norm = np.sum((covariance - np.eye(rank)) ** 2) / 2
    return bool(
        residual_norm
        <= THRESHOLDS.max_residual_norm + THRESHOLDS.residual_sampling_margin * rank**2 / sample_count
    )


def _estimate_sir_db(wiener: Array, model: NoisyModel, directions: Array, sample_count: int) -> Array:
    """Compare each source with the crosstalk and noise that the filter passes, and the error in A."""
    (a, psi, gamma), v = model, directions
    min_noise = THRESHOLDS.min_noise_standard_errors * psi.mean() / math.sqrt(sample_count)
    noise_covariance = (v * np.maximum(psi, min_noise)) @ v.T
    power_gains = (wiener @ a) ** 2
    kappa = 1 + gamma
    cramer_rao_bound = kappa / (sample_count * (kappa[:, None] * kappa - 1) + 1)
    crosstalk = zero_diagonal(power_gains + cramer_rao_bound).sum(1)
    interference = crosstalk + np.vecdot(wiener @ noise_covariance, wiener)
    return to_decibels(np.diag(power_gains) / np.maximum(interference, 1e-12))


def _iterate_warnings(
    directions: Array, source_count: int, *, is_noise_independent: bool
) -> Iterator[WarningRecord]:
    rank, channel_count = directions.shape
    if rank == channel_count and source_count + channel_count > math.comb(rank + 1, 2):
        yield WarningRecord(
            "noise_not_identified",
            f"{channel_count} channels are too few to distinguish the noise from {source_count} sources, so "
            "the lowest noise that fits is reported. Record more channels.",
        )
    if not is_noise_independent:
        yield WarningRecord(
            "noise_not_independent",
            f"{source_count} sources and independent noise do not explain the covariance: the noise is "
            f"correlated between channels, or there are more sources. Raise {format_option('n_components')}, "
            "or use auto.",
        )
