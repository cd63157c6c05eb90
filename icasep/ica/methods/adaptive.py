"""Maximum likelihood ICA with a density p_i fitted to each source y = W z.

    W minimises Σ_i E{-log p_i(y_i)} - log |det W|

The score functions and W are estimated in turn. W need not be orthogonal, so the outputs may be correlated.

References
----------
D. T. Pham and P. Garat, "Blind separation of mixture of independent sources through a quasi-maximum
likelihood approach", IEEE Transactions on Signal Processing 45(7), 1997.
"""

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.signal import Signal
from icasep.dsp.subsampling import select_stratified_samples
from icasep.ica.data import PreprocessedData
from icasep.ica.methods import fastica
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.subsample_sizes import MAX_SUBSAMPLE_VALUES, compute_min_search_samples
from icasep.ica.result import MethodResult
from icasep.ica.source_models.fitting import (
    MIN_SUBSAMPLING_RATIO,
    fit_densities,
    refine_on_all_samples,
    select_search_subsample,
)
from icasep.ica.whitening import rewhiten_subsample


def solve(data: PreprocessedData, runner: IterationRunner) -> MethodResult:
    """Separate non-Gaussian sources of any density. W has shape (dimension_count, dimension_count)."""
    whitened = runner.cache.load(data.whitened)
    subsample = select_search_subsample(whitened, "density")
    unmixing = compute_warm_start(data, runner, subsample)
    likelihood, result = fit_densities(whitened, unmixing, runner, subsample=subsample)
    unmixing, status = refine_on_all_samples(whitened, likelihood, result, runner, "density")
    return MethodResult(unmixing, status)


def compute_warm_start(
    data: PreprocessedData, runner: IterationRunner, subsample: Signal, *, use_random_start: bool = True
) -> Array:
    """Run FastICA on `subsample`, or on more samples if it is too short for the number of sources.

    The result has unit rows and shape (dimension_count, dimension_count), and applies to `data.whitened`.
    """
    min_sample_count = compute_min_search_samples(data.dimension_count)
    if subsample.sample_count < min_sample_count:
        subsample = runner.cache.load(data.whitened)
        fits_in_memory = min_sample_count * data.dimension_count <= MAX_SUBSAMPLE_VALUES
        if fits_in_memory and data.sample_count > MIN_SUBSAMPLING_RATIO * min_sample_count:
            subsample = select_stratified_samples(subsample, min_sample_count)
    if subsample.sample_count == data.sample_count:
        whitened = runner.cache.load(data.whitened)
        return fastica.compute_warm_start(whitened, runner, use_random_start=use_random_start)
    rewhitened, whitening = rewhiten_subsample(subsample, min_eigenvalue=1e-3)
    rotation = fastica.compute_warm_start(rewhitened, runner, use_random_start=use_random_start)
    return normalize_rows(rotation @ whitening)
