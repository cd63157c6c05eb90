"""Projection pursuit: several sources from a one-unit rule, by symmetric orthogonalisation or deflation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows, orthogonalize_symmetric
from icasep.dsp.signal import Signal
from icasep.errors import InputError
from icasep.formatting import format_option
from icasep.ica.optimize.contrasts import Contrast
from icasep.ica.optimize.iteration import Iterate, IterationRunner, OptimizeResult, OptimizeStatus
from icasep.ica.optimize.orthogonalization import OrthogonalityConstraint, orthogonalize_iteratively
from icasep.ica.optimize.saddle_points import escape_contrast_saddles

type OneUnitRule = Callable[[Contrast, OrthogonalityConstraint, Signal, Array], Iterator[Iterate[Array]]]


def draw_initial_unmixing(runner: IterationRunner, dimension_count: int, unit_count: int | None) -> Array:
    """Draw `unit_count` random orthonormal rows, or `dimension_count` rows if it is None."""
    if unit_count is not None and unit_count > dimension_count:
        raise InputError(
            f"Cannot extract {unit_count} units from {dimension_count} dimensions. "
            f"Set {format_option('units')} to at most {dimension_count}."
        )
    return runner.draw_rotation(dimension_count)[:unit_count]


def run_projection_pursuit(
    rule: OneUnitRule,
    contrast: Contrast,
    whitened: Signal,
    initial_unmixing: Array,
    runner: IterationRunner,
    orthogonalization: str = "symmetric",
    **run_options: Any,
) -> OptimizeResult[Array]:
    """Maximise the non-Gaussianity of the outputs W z, and restart once if W stops at a saddle point.

    Parameters
    ----------
    rule : callable
        Returns the iterates of W for a contrast, a constraint, a white signal and an initial W.
    contrast : Contrast
    whitened : Signal of shape (dimension_count, sample_count)
    initial_unmixing : ndarray of shape (source_count, dimension_count)
    runner : IterationRunner
    orthogonalization : {"symmetric", "iterative", "deflation"}
        The first two update all rows together. Deflation extracts one row after another.
    **run_options
        Passed to `IterationRunner.run_coarse_to_fine`.

    Returns
    -------
    OptimizeResult
        Its state is W, of shape (source_count, dimension_count), with orthonormal rows.
    """

    def optimize_rows(
        rows: Array, constraint: OrthogonalityConstraint, **labels: Any
    ) -> OptimizeResult[Array]:
        algorithm = partial(rule, contrast, constraint)
        return runner.run_coarse_to_fine(algorithm, whitened, rows, **labels, **run_options)

    def optimize_unmixing(unmixing: Array) -> OptimizeResult[Array]:
        if orthogonalization == "deflation":
            return _run_deflation(optimize_rows, unmixing)
        is_iterative = orthogonalization == "iterative"
        orthonormalize = orthogonalize_iteratively if is_iterative else orthogonalize_symmetric
        return optimize_rows(unmixing, OrthogonalityConstraint(unmixing[:0], orthonormalize))

    result = optimize_unmixing(initial_unmixing)
    escaped = escape_contrast_saddles(contrast, whitened, result.state) if result.converged else None
    return result if escaped is None else optimize_unmixing(escaped)


def _run_deflation(
    optimize_rows: Callable[..., OptimizeResult[Array]], initial_unmixing: Array
) -> OptimizeResult[Array]:
    """Extract the rows one by one. The status is that of the last row that did not converge, if any."""
    extracted = initial_unmixing[:0]
    status: OptimizeStatus = "converged"
    for component, row in enumerate(initial_unmixing, 1):
        constraint = OrthogonalityConstraint(extracted, normalize_rows)
        result = optimize_rows(constraint.enforce(row[None]), constraint, component=component)
        extracted = np.vstack([extracted, result.state])
        if not result.converged:
            status = result.status
    return OptimizeResult(extracted, status)
