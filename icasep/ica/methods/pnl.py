"""Post-nonlinear ICA: x_c = f_c((A s)_c), with an unknown monotonic distortion f_c in each sensor.

    y = W g(x)    with one increasing curve g_c per channel, which inverts f_c

W and the curves are fitted together, to minimise the mutual information of the outputs y.

References
----------
A. Taleb and C. Jutten, "Source separation in post-nonlinear mixtures", IEEE Transactions on Signal Processing
47(10), 1999.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.subsampling import select_subsample
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_option
from icasep.ica.data import PreprocessedData
from icasep.ica.methods import fastica
from icasep.ica.nonlinearities import InverseNonlinearities, interpolate_curves
from icasep.ica.optimize.iteration import IterationRunner, OptimizeResult
from icasep.ica.result import MethodResult
from icasep.ica.source_models.mutual_information import (
    MutualInformationLoss,
    compute_knot_values,
    iterate_mutual_information,
)
from icasep.ica.statistics.rank_dependence import estimate_rank_dependence
from icasep.ica.whitening import compute_regularized_whitening, select_independent_channels

PIECE_COUNT = 32
MIN_FIT_SAMPLES = 200
MAX_FIT_SAMPLES = 1 << 15
KERNEL_BANDWIDTHS = (0.3, 0.2, 0.14, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01)


class MultistartSettings(NamedTuple):
    """The coarse fits from which the initial parameters are selected."""

    gaussianization_weights: tuple[float, ...] = (1, 0.5, 0)
    """With 1 the initial curves make each channel Gaussian, and with 0 they are linear."""
    sample_count: int = 4096
    kernel_bandwidths: tuple[float, ...] = (0.15,)
    max_iter: int = 40
    tol: float = 0.03
    loss_margin: float = 0.02
    """A start whose loss is within this many nats of the best is equally plausible."""


class DitherSettings(NamedTuple):
    """How tied samples are spread, in standard deviations of their channel."""

    min_clipped_fraction: float = 0.002
    """A channel is clipped if more than this fraction of its samples equal its maximum or its minimum."""
    min_clipped_count: int = 3
    """Those samples must also number more than this."""
    mean_overshoot: float = 0.2
    """Clipped samples move outwards by an exponential variable with this mean."""
    min_quantization_step: float = 1e-7


class ErrorThresholds(NamedTuple):
    """How the error of each output is estimated, as a fraction of its power."""

    crosstalk_per_dependence: float = 4
    """A coarse table of ranks detects only part of the crosstalk."""
    max_median_error: float = 0.03
    """A larger median crosstalk or disagreement gives a warning."""


MULTISTART = MultistartSettings()
DITHER = DitherSettings()
THRESHOLDS = ErrorThresholds()
DEPENDENCE_WARNING = WarningRecord(
    "still_dependent",
    "The outputs still depend on each other: the sensors are noisy, or the distortion is not one curve per "
    "sensor. General nonlinear mixtures cannot be identified. Try auto.",
)
IDENTIFIABILITY_WARNING = WarningRecord(
    "curves_not_identified",
    "Different curves fit equally well: the sources are nearly Gaussian, the recording is short, or each "
    "sensor is dominated by one source. Record for longer, or use auto if the distortion is mild.",
)


class _Separation(NamedTuple):
    unmixing: Array
    knot_values: Array
    outputs: Array


def solve(data: PreprocessedData, runner: IterationRunner, *, source_count: int | None) -> MethodResult:
    """Separate a linear mixture that each sensor has distorted.

    Parameters
    ----------
    data : PreprocessedData
        Its centred channels are used, since whitening would mix the distortions.
    runner : IterationRunner
    source_count : int or None
        None gives one source per independent channel.

    Returns
    -------
    MethodResult
        With the curves g as its transform, and W of shape (source_count, independent_channel_count).
    """
    channel_indices, expansion = select_independent_channels(data.covariance, data.dimension_count)
    if source_count and source_count > len(channel_indices):
        raise InputError(
            f"pnl cannot find {source_count} sources in {len(channel_indices)} independent channels. "
            f"Lower {format_option('n_components')}."
        )
    std = np.sqrt(np.diag(data.covariance))[channel_indices, None]
    mixture = read_all(select_subsample(data.centered, MAX_FIT_SAMPLES))[channel_indices] / std
    dithered = _dither_ties(mixture, runner.rng)
    # A repeated sample, as in digital silence, adds no information.
    is_new = np.append(True, np.diff(mixture).any(0))
    shuffled = runner.rng.permutation(dithered[:, is_new], axis=1)
    if shuffled.shape[1] < MIN_FIT_SAMPLES:
        raise InputError(
            f"pnl needs at least {MIN_FIT_SAMPLES} changing samples to fit its curves, and there are "
            f"{shuffled.shape[1]}. Give a longer recording, or use fastica."
        )

    knots, normal_scores = _place_knots(shuffled)
    best_half, other_half = _fit_halves(runner, shuffled, knots, normal_scores)
    parameters, status = _refine_parameters(runner, shuffled, knots, best_half, is_final=True)

    unmixing, knot_values, outputs = _separate_mixture(runner, mixture, knots, parameters, source_count)
    other_outputs = _separate_mixture(runner, dithered, knots, other_half, source_count).outputs
    sir_db, warnings = _assess_outputs(outputs, other_outputs)
    transform = InverseNonlinearities(channel_indices, knots * std, knot_values, expansion)
    return MethodResult(unmixing, status, transform, sir_db=sir_db, warnings=warnings)


def _dither_ties(mixture: Array, rng: np.random.Generator) -> Array:
    """Spread clipped and quantised samples. At a tie, a curve could raise the likelihood without bound."""
    dithered = mixture.copy()
    for row in dithered:
        levels = np.unique(row)
        for extreme, direction in ((levels[0], -1), (levels[-1], 1)):
            is_extreme = row == extreme
            if is_extreme.sum() > max(DITHER.min_clipped_fraction * len(row), DITHER.min_clipped_count):
                row[is_extreme] += direction * rng.exponential(DITHER.mean_overshoot, is_extreme.sum())
        quantization_step = max(np.diff(levels).min(initial=1), DITHER.min_quantization_step)
        row += quantization_step * rng.uniform(-0.5, 0.5, len(row))
    return dithered


def _place_knots(mixture: Array) -> tuple[Array, Array]:
    """Return knots at the quantiles of evenly spaced normal scores, which cover the tails, and the scores."""
    normal = NormalDist()
    normal_scores = np.linspace(1, -1, PIECE_COUNT + 1) * normal.inv_cdf(0.5 / mixture.shape[1])
    probabilities = np.array([0, *map(normal.cdf, normal_scores[1:-1]), 1])
    quantiles = np.quantile(mixture, probabilities, axis=1).T
    return quantiles + 1e-9 * normal_scores, normal_scores  # The offset makes them strictly increasing.


def _fit_halves(
    runner: IterationRunner, mixture: Array, knots: Array, normal_scores: Array
) -> tuple[Array, Array]:
    """Fit [W | θ] to each half of the samples, and return the fit with the lower total loss first.

    The halves use different starts if more than one is plausible.
    """

    def compute_losses(fits: list[Array]) -> Array:
        losses = (MutualInformationLoss(mixture, knots, fit, MULTISTART.kernel_bandwidths) for fit in fits)
        return np.array([loss.evaluate(fit).loss for loss, fit in zip(losses, fits, strict=True)])

    # The starts range from linear sensors (weight 0) to curves that make each channel Gaussian (weight 1).
    gaussianizing_slopes = np.log(np.diff(normal_scores) / np.diff(knots))
    first_half, second_half = np.array_split(mixture, 2, axis=1)
    starts = [
        _fit_start(runner, first_half[:, : MULTISTART.sample_count], knots, weight * gaussianizing_slopes)
        for weight in MULTISTART.gaussianization_weights
    ]
    start_losses = compute_losses(starts)
    plausible_count = max(np.count_nonzero(start_losses <= start_losses.min() + MULTISTART.loss_margin), 1)
    plausible = np.argsort(start_losses)[:plausible_count]
    fits = [
        _refine_parameters(runner, first_half, knots, starts[plausible[0]], is_final=False).state,
        _refine_parameters(runner, second_half, knots, starts[plausible[-1]], is_final=False).state,
    ]
    best_index, other_index = np.argsort(compute_losses(fits))
    return fits[best_index], fits[other_index]


def _fit_start(runner: IterationRunner, mixture: Array, knots: Array, log_slopes: Array) -> Array:
    """Initialise W by FastICA after the given curves, then fit both coarsely."""
    linearized = interpolate_curves(mixture, knots, compute_knot_values(knots, log_slopes))
    parameters = np.hstack([_fit_linear_ica(runner, linearized, len(mixture)), log_slopes])
    loss = MutualInformationLoss(mixture, knots, parameters, MULTISTART.kernel_bandwidths)
    return runner.run(
        iterate_mutual_information(loss, parameters),
        parameters,
        mixture.shape[1],
        max_iter=MULTISTART.max_iter,
        tol=MULTISTART.tol,
        is_warm_start=True,
        stage="start",
    ).state


def _refine_parameters(
    runner: IterationRunner, mixture: Array, knots: Array, parameters: Array, *, is_final: bool
) -> OptimizeResult[Array]:
    iterates = iterate_mutual_information(
        MutualInformationLoss(mixture, knots, parameters, KERNEL_BANDWIDTHS), parameters
    )
    tol, stage = (runner.tol, "all") if is_final else (2 * runner.tol, "half")
    return runner.run(
        iterates, parameters, mixture.shape[1], tol=tol, is_warm_start=not is_final, stage=stage
    )


def _fit_linear_ica(runner: IterationRunner, mixture: Array, source_count: int) -> Array:
    """Run FastICA on the leading principal components. W has shape (source_count, channel_count)."""
    whitening = compute_regularized_whitening(np.cov(mixture), min_eigenvalue_ratio=1e-9)[-source_count:]
    whitened = (whitening @ (mixture - mixture.mean(1, keepdims=True))).astype(np.float32)
    unmixing: Array = fastica.compute_warm_start(InMemorySignal(whitened), runner) @ whitening
    return unmixing


def _separate_mixture(
    runner: IterationRunner, mixture: Array, knots: Array, parameters: Array, source_count: int | None
) -> _Separation:
    """Compute y = W g(x), with the curves rescaled so that g(x) has zero mean and unit variance."""
    w, theta = np.hsplit(parameters, [len(mixture)])
    knot_values = compute_knot_values(knots, theta)
    g = interpolate_curves(mixture, knots, knot_values)
    mean, std = g.mean(1, keepdims=True), g.std(1, keepdims=True)
    g, knot_values, w = (g - mean) / std, (knot_values - mean) / std, w * std.T
    if source_count and source_count < len(mixture):
        # Redundant sensors determine the curves, but leave W arbitrary in the dimensions without a source.
        w = _fit_linear_ica(runner, g, source_count)
    return _Separation(w, knot_values, w @ g)


def _assess_outputs(outputs: Array, other_outputs: Array) -> tuple[Array, list[WarningRecord]]:
    """Estimate each output's SIR in dB, and warn of its main cause if it is low.

    Poor identifiability appears as disagreement between two fits; noise or a wrong model as dependence.
    """
    correlations = np.corrcoef(outputs, other_outputs)[: len(outputs), len(outputs) :]
    disagreement = 1 - np.max(correlations**2, axis=1)
    crosstalk = THRESHOLDS.crosstalk_per_dependence * estimate_rank_dependence(outputs)
    sir_db = -to_decibels(disagreement + crosstalk)
    if np.median(crosstalk) > THRESHOLDS.max_median_error:
        return sir_db, [DEPENDENCE_WARNING]
    if np.median(disagreement) > THRESHOLDS.max_median_error:
        return sir_db, [IDENTIFIABILITY_WARNING]
    return sir_db, []
