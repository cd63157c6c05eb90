"""Maximum likelihood for Gaussian sources y = W z whose variance changes over time and frequency.

    W minimises Σ_i E{½ log(σ_i²(t, f) + floor)} - log |det W|

Here σ_i² is the local mean power of output i in the MDCT domain. The floor covers measured sensor noise, and
is raised if the low-power bins disagree with the others.

References
----------
D.-T. Pham and J.-F. Cardoso, "Blind separation of instantaneous mixtures of nonstationary sources", IEEE
Transactions on Signal Processing 49(9), 2001.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import LinearTransformSignal
from icasep.errors import InputError, OptionError
from icasep.formatting import format_option
from icasep.ica.data import PreprocessedData
from icasep.ica.methods import adaptive
from icasep.ica.optimize.iteration import IterationRunner, OptimizeResult
from icasep.ica.quality.pairwise_errors import StandardizedOutputs
from icasep.ica.quality.separation_statistics import SeparationStatistics
from icasep.ica.result import MethodResult
from icasep.ica.source_models.adaptive_likelihood import AdaptiveLikelihood
from icasep.ica.source_models.fitting import fit_on_subsample, refine_on_all_samples, select_search_subsample
from icasep.ica.source_models.model_selection import FRAME_LENGTHS, MIN_FRAME_COUNT, select_frame_length

MAX_FRAME_SAMPLES = 8192
# The Newton step is exact for independent sources, so they converge within this many iterations.
MAX_ITER_IF_INDEPENDENT = 50
MAX_SEARCH_ITER = 5 * MAX_ITER_IF_INDEPENDENT


class VarianceFloorThresholds(NamedTuple):
    """When the variance floor is raised. Floors are relative to a source's mean power."""

    candidate_floors: tuple[float, ...] = (1e-3, 2e-2)
    reference_floor: float = 0.1
    """With this floor only the high-power bins count, which is imprecise but robust."""
    max_discrepancy: float = 8
    """The distance from the reference estimate that sampling explains, in squared standard errors."""
    max_discrepancy_ratio: float = 0.5
    """A higher floor must reduce the discrepancy to this fraction."""
    extra_pair_count: int = 3
    """Added to the divisor of the mean over pairs, because a mean over few pairs has a high variance."""


THRESHOLDS = VarianceFloorThresholds()


def solve(data: PreprocessedData, runner: IterationRunner, *, frame: int | str) -> MethodResult:
    """Separate sources whose power varies over time and frequency, from a FastICA warm start.

    Parameters
    ----------
    data : PreprocessedData
    runner : IterationRunner
    frame : int or "auto"
        The MDCT frame length, in samples: a power of two.

    Returns
    -------
    MethodResult
        With W of shape (dimension_count, dimension_count).
    """
    _validate_frame_length(frame if isinstance(frame, int) else FRAME_LENGTHS[0], data.sample_count)
    whitened = runner.cache.load(data.contiguous_whitened)
    subsample = select_search_subsample(whitened, "variance")
    unmixing = adaptive.compute_warm_start(data, runner, subsample)
    frame_length = frame if isinstance(frame, int) else select_frame_length(subsample, unmixing)

    likelihood = AdaptiveLikelihood(subsample, unmixing, "variance", frame_length)
    result = fit_on_subsample(likelihood, unmixing, runner, "variance", MAX_SEARCH_ITER)
    likelihood, result = select_variance_floor(likelihood, result, runner)
    unmixing, status = refine_on_all_samples(whitened, likelihood, result, runner, "variance")
    details = {"frame": likelihood.frame_length, "floor": likelihood.variance_floor}
    return MethodResult(unmixing, status, details=details)


def select_variance_floor(
    likelihood: AdaptiveLikelihood, result: OptimizeResult[Array], runner: IterationRunner
) -> tuple[AdaptiveLikelihood, OptimizeResult[Array]]:
    """Raise the variance floor and refit, until the low-power bins agree with the high-power bins.

    Low-power bins give the most precise estimate, unless they hold a weak extra source or codec noise.
    The arguments are returned if no higher floor is better.
    """
    best_fit = likelihood, result
    best_discrepancy = _measure_discrepancy(likelihood, result.state) if result.converged else np.inf
    for floor in THRESHOLDS.candidate_floors:
        if best_discrepancy < THRESHOLDS.max_discrepancy:
            break
        candidate = AdaptiveLikelihood(
            likelihood.whitened,
            result.state,
            likelihood.family,
            likelihood.frame_length,
            floor,
            likelihood.density_indices,
        )
        result = fit_on_subsample(
            candidate, result.state, runner, f"floor {floor:g}", MAX_ITER_IF_INDEPENDENT
        )
        discrepancy = _measure_discrepancy(candidate, result.state) if result.converged else np.inf
        if discrepancy < THRESHOLDS.max_discrepancy_ratio * best_discrepancy:
            best_fit, best_discrepancy = (candidate, result), discrepancy
    return best_fit


def _measure_discrepancy(likelihood: AdaptiveLikelihood, unmixing: Array) -> float:
    """Compute the mean squared Newton step from W under the reference floor, in its standard errors."""
    models = likelihood.model_set.models
    has_variance_model = np.array([model is not None for model in models])
    if not has_variance_model.any() or len(unmixing) < 2:
        return 0.0
    signal = LinearTransformSignal(likelihood.whitened, unmixing.astype(np.float32))
    outputs = StandardizedOutputs(
        SeparationStatistics(signal, is_audio=True).subsample, likelihood.frame_length
    )
    errors = outputs.estimate_pairwise_errors(models, THRESHOLDS.reference_floor)
    squared_scores = (errors.newton_step**2 / np.maximum(errors.variance, 1e-30))[has_variance_model]
    pair_count = has_variance_model.sum() * (len(unmixing) - 1)
    return float(squared_scores.sum() / (pair_count + THRESHOLDS.extra_pair_count))


def _validate_frame_length(frame_length: int, sample_count: int) -> None:
    option = format_option("frame")
    if frame_length.bit_count() != 1:
        raise OptionError(f"For spectral, {option} must be a power of two, not {frame_length}.")
    if frame_length > MAX_FRAME_SAMPLES:
        raise OptionError(
            f"For spectral, {option} must be at most {MAX_FRAME_SAMPLES} samples, not {frame_length}."
        )
    if sample_count < MIN_FRAME_COUNT * frame_length:
        raise InputError(
            f"spectral needs {MIN_FRAME_COUNT * frame_length} samples for frames of {frame_length}, and the "
            f"recording has {sample_count}. Use a shorter {option}, or the method adaptive."
        )
