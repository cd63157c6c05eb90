"""Maximum likelihood in two stages: W and the source models on a subsample, then W on all the samples."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal, Signal
from icasep.dsp.subsampling import HighEnergySubsample, select_active_segments, select_stratified_samples
from icasep.ica.optimize.iteration import Iterate, IterationRunner, OptimizeResult, stop_on_plateau
from icasep.ica.optimize.lbfgs import iterate_lbfgs
from icasep.ica.optimize.subsample_sizes import MAX_SUBSAMPLE_VALUES, compute_min_search_samples
from icasep.ica.schedule import select_schedule
from icasep.ica.source_models.adaptive_likelihood import REFIT_SETTINGS, AdaptiveLikelihood, ModelFamily
from icasep.ica.source_models.likelihood import SourceLikelihood

SEGMENT_SAMPLES = 1 << 14
MIN_SUBSAMPLE_SAMPLES = 2 * SEGMENT_SAMPLES
MAX_SEARCH_SAMPLES = 1 << 18
MAX_SEARCH_VALUES = 1 << 21
DENSITY_SAMPLES_PER_OUTPUT = 1024
# A signal is subsampled only if it is more than this many times as long as the subsample.
MIN_SUBSAMPLING_RATIO = 1.5
# The tolerance on a subsample, in units of 1/√N.
SEARCH_TOL_STANDARD_ERRORS = 0.1
# The loss is on a plateau when it falls by less than this fraction of the gain from overfitting.
PLATEAU_GAIN_FRACTION = 0.05


def select_search_subsample(whitened: Signal, family: ModelFamily) -> Signal:
    """Load into memory all of a short signal, or a subsample of a long one that suits the model family."""
    max_sample_count = min(MAX_SEARCH_SAMPLES, MAX_SEARCH_VALUES // whitened.channel_count)
    return _load_subsample(whitened, max(max_sample_count, MIN_SUBSAMPLE_SAMPLES), family)


def fit_on_subsample(
    likelihood: AdaptiveLikelihood,
    unmixing: Array,
    runner: IterationRunner,
    stage: str,
    max_iter: int | None = None,
    optimizer: Callable[[AdaptiveLikelihood, Array], Iterator[Iterate[Array]]] = iterate_lbfgs,
) -> OptimizeResult[Array]:
    """Optimise W and the models to a fraction of the sampling error. `refine_on_all_samples` completes it.

    `unmixing` is the initial W, of shape (source_count, source_count). `stage` labels the history.
    """
    return runner.run(
        optimizer(likelihood, unmixing),
        unmixing,
        likelihood.whitened.sample_count,
        max_iter=max_iter,
        tol=_compute_search_tol(likelihood, runner),
        is_warm_start=True,
        stage=stage,
    )


def fit_densities(
    whitened: Signal,
    unmixing: Array,
    runner: IterationRunner,
    *,
    is_far_from_optimum: bool = False,
    subsample: Signal | None = None,
) -> tuple[AdaptiveLikelihood, OptimizeResult[Array]]:
    """Fit W and a density for every source, on a subsample.

    Parameters
    ----------
    whitened : Signal of shape (source_count, sample_count)
    unmixing : ndarray of shape (source_count, source_count)
        The initial W.
    runner : IterationRunner
    is_far_from_optimum : bool
        Whether W needs many iterations. With many outputs, most of those then run on a smaller subsample,
        and the densities are refitted for twice as long.
    subsample : Signal, optional
        The result of `select_search_subsample`, if it has been loaded already.

    Returns
    -------
    likelihood : AdaptiveLikelihood
        Holds the densities and the last subsample.
    result : OptimizeResult
    """
    if not select_schedule(len(unmixing)).grows_subsample:
        subsample = subsample or select_search_subsample(whitened, "density")
        likelihood = AdaptiveLikelihood(subsample, unmixing, "density", None)
        return likelihood, fit_on_subsample(likelihood, unmixing, runner, "density")

    last_refit = REFIT_SETTINGS.last_iteration * (2 if is_far_from_optimum else 1)
    for signal in _iterate_growing_subsamples(whitened, include_coarse=is_far_from_optimum):
        likelihood = AdaptiveLikelihood(signal, unmixing, "density", None, last_refit_iteration=last_refit)
        if signal.sample_count == whitened.sample_count:
            result = fit_on_subsample(likelihood, unmixing, runner, "density")
        elif is_far_from_optimum or signal.sample_count >= compute_min_search_samples(len(unmixing)):
            result = fit_on_subsample(
                likelihood, unmixing, runner, "density", optimizer=iterate_until_plateau
            )
        else:
            # The initial W came from more samples than these, so it is kept.
            result = OptimizeResult(unmixing, "converged")
        unmixing = result.state
    return likelihood, result


def refine_on_all_samples(
    whitened: Signal,
    likelihood: AdaptiveLikelihood,
    result: OptimizeResult[Array],
    runner: IterationRunner,
    stage: str,
) -> OptimizeResult[Array]:
    """Continue from the `result` of a subsample on all of `whitened`, with the source models fixed.

    If the subsample left out pauses, they stay out, since the models do not describe their noise.
    """
    if isinstance(likelihood.whitened, HighEnergySubsample):
        whitened = likelihood.whitened
    has_all_samples = likelihood.whitened.sample_count == whitened.sample_count
    if result.converged and has_all_samples and _compute_search_tol(likelihood, runner) == runner.tol:
        return result

    unmixing = result.state
    loss = SourceLikelihood(
        whitened, likelihood.model_set, likelihood.coefficients if has_all_samples else None
    )
    stops_on_plateau = (
        select_schedule(len(unmixing)).stops_on_plateau
        and likelihood.family == "density"
        and not runner.is_tol_explicit
    )
    iterates = iterate_lbfgs(loss, unmixing, is_near_optimum=stops_on_plateau)
    if stops_on_plateau:
        # A pass over all the samples justifies another only if it gains as much as overfitting would.
        min_gain = _compute_overfitting_gain(loss, unmixing)
        iterates = stop_on_plateau(iterates, lambda _: min_gain, window_length=1)
    return runner.run(iterates, unmixing, whitened.sample_count, stage=stage)


def iterate_until_plateau(likelihood: SourceLikelihood, unmixing: Array) -> Iterator[Iterate[Array]]:
    """Run L-BFGS until the loss stops falling.

    Among hundreds of pairs, the loss is so flat for some that W keeps moving long after that.
    """
    min_gain = PLATEAU_GAIN_FRACTION * _compute_overfitting_gain(likelihood, unmixing)
    return stop_on_plateau(iterate_lbfgs(likelihood, unmixing), lambda _: min_gain)


def _load_subsample(whitened: Signal, sample_count: int, family: ModelFamily) -> Signal:
    """Load single samples for density models, or contiguous segments for the others."""
    if whitened.sample_count <= MIN_SUBSAMPLING_RATIO * sample_count:
        sample_count = whitened.sample_count
    if family != "density":
        subsample = select_active_segments(
            whitened, math.ceil(sample_count / SEGMENT_SAMPLES), SEGMENT_SAMPLES
        )
    elif sample_count < whitened.sample_count:
        subsample = select_stratified_samples(whitened, sample_count)
    else:
        subsample = whitened
    return (
        subsample
        if isinstance(subsample, InMemorySignal)
        else InMemorySignal(read_all(subsample, np.float32))
    )


def _iterate_growing_subsamples(whitened: Signal, *, include_coarse: bool) -> Iterator[Signal]:
    output_count = whitened.channel_count
    max_sample_count = min(DENSITY_SAMPLES_PER_OUTPUT * output_count, MAX_SUBSAMPLE_VALUES // output_count)
    sample_count = max(max_sample_count, MIN_SUBSAMPLE_SAMPLES)
    if include_coarse and whitened.sample_count > sample_count:
        yield select_stratified_samples(whitened, sample_count // 4)
    yield _load_subsample(whitened, sample_count, "density")


def _compute_search_tol(likelihood: AdaptiveLikelihood, runner: IterationRunner) -> float:
    return float(max(runner.tol, SEARCH_TOL_STANDARD_ERRORS / np.sqrt(likelihood.whitened.sample_count)))


def _compute_overfitting_gain(likelihood: SourceLikelihood, unmixing: Array) -> float:
    """Compute n² / 2N, by which fitting n² weights to the sampling noise of N samples lowers the loss."""
    return unmixing.size / (2 * likelihood.whitened.sample_count)
