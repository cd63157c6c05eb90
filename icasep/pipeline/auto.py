"""The default method: measure the mixture, select a method, and fit it."""

from dataclasses import replace

import numpy as np

from icasep import registry
from icasep.errors import InputError
from icasep.ica.data import PreprocessedData, whiten, whiten_all_dimensions
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.result import MethodResult
from icasep.ica.selection.preprocessing import select_preprocessing
from icasep.ica.selection.source_model import LinearSearch
from icasep.pipeline.method_selection import (
    MethodChoice,
    MethodReason,
    build_source_count_error,
    is_reverberant_panned_pair,
    select_method,
)


def solve(
    data: PreprocessedData,
    runner: IterationRunner,
    *,
    source_count: int | None,
    is_count_estimated: bool,
    dereverb: bool,
) -> MethodResult:
    """Fit `room` or `sparse` if the mixture needs one of them, and otherwise linear ICA.

    Parameters
    ----------
    data : PreprocessedData
        Reduced to `source_count` dimensions.
    runner : IterationRunner
        Shared by every trial fit.
    source_count : int or None
        The number of sources; None leaves it to the selected method.
    is_count_estimated : bool
        Whether `source_count` comes from factor analysis, and not from the user.
    dereverb : bool
        Whether to remove late reverberation.
    """
    search = LinearSearch(data, runner)
    choice = select_method(search, source_count, dereverb=dereverb)
    if choice is None:
        return select_preprocessing(search).refine()
    if choice.reason is MethodReason.MONO_WITH_NOISE:
        mono = whiten(data, 1, is_symmetric=data.is_symmetric)
        return MethodResult(np.eye(1), "converged", details=choice.to_details(), data=mono)

    # Echoes give a covariance more factors than there are speakers.
    result = _dispatch_method(choice, data, runner, None if is_count_estimated else source_count)
    if choice.reason is MethodReason.DELAYS and is_reverberant_panned_pair(data, source_count, result):
        return select_preprocessing(search).refine()
    return result


def _dispatch_method(
    choice: MethodChoice, data: PreprocessedData, runner: IterationRunner, source_count: int | None
) -> MethodResult:
    """Run the selected method with its default options, on all dimensions."""
    runner.cache.clear()
    data = whiten_all_dimensions(data)
    options = registry.select_solve_options(registry.METHODS[choice.method].default_options)
    if choice.reason is MethodReason.DEREVERBERATION:
        options["dereverb"] = True
    try:
        result: MethodResult = registry.load_method(choice.method)(
            data, runner, source_count=source_count, **options
        )
    except InputError:
        if choice.method == "sparse" and choice.reason is MethodReason.UNDERDETERMINED:
            # The user named no method, so the error names none.
            raise build_source_count_error(data, choice.source_count) from None
        raise
    return replace(result, details=choice.to_details() | result.details, data=result.data or data)
