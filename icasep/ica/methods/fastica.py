"""FastICA: a fixed-point iteration that maximises the non-Gaussianity of each output y = wᵀz.

    w ← E{z g(wᵀz)} - E{g'(wᵀz)} w    for each row w of W
    W ← (W Wᵀ)^-1/2 W                 or Gram-Schmidt, under deflation

Here z is the whitened mixture, and g is the derivative of the contrast function G.

References
----------
A. Hyvärinen, "Fast and robust fixed-point algorithms for independent component analysis", IEEE Transactions
on Neural Networks 10(3), 1999.
"""

from collections.abc import Iterator

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean, compute_inner_products
from icasep.dsp.signal import Signal
from icasep.dsp.subsampling import select_segments
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.contrasts import Contrast, LogCoshContrast, create_contrast
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.optimize.orthogonalization import OrthogonalityConstraint
from icasep.ica.optimize.projection_pursuit import draw_initial_unmixing, run_projection_pursuit
from icasep.ica.optimize.step_control import StepControl
from icasep.ica.result import MethodResult
from icasep.ica.statistics.autocorrelation import is_iid

MAX_REFINEMENT_ITERATIONS = 2
IID_TEST_OUTPUT_COUNT = 4


def solve(
    data: PreprocessedData,
    runner: IterationRunner,
    *,
    contrast: str,
    orthogonalization: str,
    units: int | None,
    alpha: float = 1.0,
) -> MethodResult:
    """Separate non-Gaussian sources with FastICA, from a random start.

    Parameters
    ----------
    data : PreprocessedData
    runner : IterationRunner
    contrast : {"logcosh", "exp", "kurtosis"}
    orthogonalization : {"symmetric", "iterative", "deflation"}
    units : int or None
        The number of sources to extract; None extracts one per dimension.
    alpha : float
        The a in G(y) = log cosh(a y) / a.

    Returns
    -------
    MethodResult
        With W of shape (source_count, dimension_count), whose rows are orthonormal.
    """
    whitened = runner.cache.load(data.whitened)
    contrast_function = create_contrast(contrast, alpha)
    unmixing = draw_initial_unmixing(runner, data.dimension_count, units)
    unmixing, status = run_projection_pursuit(
        iterate_fastica, contrast_function, whitened, unmixing, runner, orthogonalization
    )
    if status == "converged" and orthogonalization != "deflation":
        unmixing = _refine_fixed_point(contrast_function, whitened, unmixing, runner)
    return MethodResult(unmixing, status)


def compute_fastica_update(contrast: Contrast, whitened: Signal, unmixing: Array) -> Array:
    """Compute E{z g(wᵀz)} - E{g'(wᵀz)} w for each row w of `unmixing`.

    Parameters
    ----------
    contrast : Contrast
    whitened : Signal of shape (dimension_count, sample_count)
    unmixing : ndarray of shape (source_count, dimension_count)

    Returns
    -------
    ndarray of shape (source_count, dimension_count)
    """
    w = unmixing.astype(np.float32)

    def sum_block(z: Array) -> list[Array]:
        g, sum_g_prime = contrast.compute_score(w @ z)
        return [compute_inner_products(g, z), sum_g_prime]

    mean_zg, mean_g_prime = compute_block_mean(whitened, sum_block)
    update: Array = mean_zg - mean_g_prime[:, None] * unmixing
    return update


def iterate_fastica(
    contrast: Contrast, constraint: OrthogonalityConstraint, whitened: Signal, unmixing: Array
) -> Iterator[Iterate[Array]]:
    """Alternate the update and the orthonormalisation. The first iterations have no damping or momentum.

    The objective is Σ |E{y g(y)} - E{g'(y)}|: zero for Gaussian outputs, and Σ |kurtosis| for g(y) = y³.
    """
    step_control = StepControl(constraint, unmixing, whitened.sample_count)
    w = unmixing
    while True:
        update = compute_fastica_update(contrast, whitened, w)
        w_new = constraint.enforce(step_control.damp_update(w, update))
        objective = np.abs(np.vecdot(update, w)).sum()
        yield Iterate(w_new, step_control.measure_change(w, w_new), objective)
        w = step_control.extrapolate_step(w, w_new)


def compute_warm_start(whitened: Signal, runner: IterationRunner, *, use_random_start: bool = True) -> Array:
    """Run a few iterations of symmetric logcosh FastICA, as a cheap initial W for another method.

    The result has shape (dimension_count, dimension_count). Without `use_random_start`, W starts as I.
    """
    size = whitened.channel_count
    unmixing = runner.draw_rotation(size) if use_random_start else np.eye(size)
    return run_projection_pursuit(
        iterate_fastica, LogCoshContrast(), whitened, unmixing, runner, is_warm_start=True, stage="fastica"
    ).state


def _refine_fixed_point(
    contrast: Contrast, whitened: Signal, unmixing: Array, runner: IterationRunner
) -> Array:
    """Iterate past `tol`, towards the sampling error, unless the outputs are i.i.d.

    For i.i.d. samples the update is a Newton step, so a short one ends at the fixed point. For sources with
    correlated envelopes a tenth of the distance or more remains, which is significant in a long recording.
    """
    sampling_tol = 1 / whitened.sample_count
    if runner.history[-1]["change"] < sampling_tol or runner.tol < sampling_tol:
        return unmixing
    subsample = select_segments(whitened, segment_count=4, segment_length=1024)
    outputs = unmixing[:IID_TEST_OUTPUT_COUNT].astype(np.float32) @ subsample.read(0, subsample.sample_count)
    if is_iid(outputs).all():
        return unmixing
    iterates = iterate_fastica(contrast, OrthogonalityConstraint(unmixing[:0]), whitened, unmixing)
    return runner.run(
        iterates, unmixing, whitened.sample_count, max_iter=MAX_REFINEMENT_ITERATIONS, tol=sampling_tol
    ).state
