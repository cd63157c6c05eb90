"""The fit: centre, whiten, solve for W', and form W = W'·D^-1/2·Uᵀ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from icasep import registry
from icasep.dsp.arrays import Array
from icasep.dsp.cache import SignalCache
from icasep.dsp.channels import Channel
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.threads import limit_blas_threads
from icasep.ica.data import CenteredData, PreprocessedData
from icasep.ica.model import Model
from icasep.ica.optimize.iteration import IterationRunner, ProgressCallback
from icasep.ica.quality.assessment_input import AssessmentInput
from icasep.ica.result import MethodResult
from icasep.pipeline.guide import SpeakerSegments, check_guided_options, convert_turns
from icasep.pipeline.normalization import normalize_sources
from icasep.pipeline.preprocessing import center_for_method, select_source_count, whiten_for_method
lazy from icasep.acoustics.guided import separation as guided_separation

# `tol="auto"` is this fraction of the sampling error 1/√N, which further steps cannot reduce.
AUTO_TOL_STANDARD_ERRORS = 0.4
MIN_AUTO_TOL = 5e-4
# For methods that have no `tol` option.
CLOSED_FORM_TOL = 1e-9


@limit_blas_threads()
def fit_mixture(
    mixture: Mixture,
    method: str,
    options: Mapping[str, Any],
    progress: ProgressCallback | None = None,
    diarization: SpeakerSegments | None = None,
) -> FitResult:
    """Separate a mixture x = A s into sources s = W (x - E{x}).

    Parameters
    ----------
    mixture : Mixture
        x, of shape (channel_count, sample_count).
    method : str
        A key of `registry.METHODS`.
    options : mapping
        The options that differ from the method's defaults.
    progress : callable, optional
        Receives each entry of the convergence history.
    diarization : mapping, optional
        Each speaker's turns, which then guide the method `room`.
    """
    if diarization is not None:
        check_guided_options(method, options)
        method = "room"
    options = registry.resolve_options(method, {**options, "sample_rate": mixture.sample_rate})
    mixture = replace(mixture, sample_rate=options["sample_rate"])

    centered = center_for_method(mixture, method, options)  # x - E{x}, and its covariance U D Uᵀ
    source_count = select_source_count(centered, method, options)
    data = whiten_for_method(centered, method, options, source_count)  # z = D^-1/2 Uᵀ (x - E{x})
    runner = _create_runner(mixture, centered, options, progress)
    if diarization is None:
        result = _solve(method, data, runner, options, source_count)  # W', with s = W' z
    else:
        turns, turn_warnings = convert_turns(diarization, mixture)
        result = guided_separation.solve(data, runner, turns, dereverb=options["dereverb"])
        result = replace(result, input_warnings=turn_warnings)

    # `auto` may have preprocessed again, and a transform includes its own whitening.
    data = result.data or data
    unmixing = result.unmixing if result.transform else result.unmixing @ data.whitening.matrix  # W

    normalized = normalize_sources(unmixing, result, data, runner)
    return FitResult(method, options, mixture.channels, data, runner, result, *normalized)


def _create_runner(
    mixture: Mixture, data: CenteredData, options: Mapping[str, Any], progress: ProgressCallback | None
) -> IterationRunner:
    tol = options.get("tol", CLOSED_FORM_TOL)
    if tol == "auto":
        sample_count = data.raw_scan.valid_intervals.sample_count
        tol = max(AUTO_TOL_STANDARD_ERRORS / sample_count**0.5, MIN_AUTO_TOL)
    return IterationRunner(
        float(tol),
        options.get("max_iter", 1),
        progress,
        is_tol_explicit=options.get("tol") != "auto",
        seed=options["seed"],
        cache=SignalCache.for_input(mixture.signal),
    )


def _solve(
    method: str,
    data: PreprocessedData,
    runner: IterationRunner,
    options: Mapping[str, Any],
    source_count: int | None,
) -> MethodResult:
    keywords = registry.select_solve_options(options)
    if method == "auto":
        keywords |= {"source_count": source_count, "is_count_estimated": options["n_components"] == "auto"}
    elif not registry.METHODS[method].reduces_by_pca:
        keywords["source_count"] = source_count
    result: MethodResult = registry.load_method(method)(data, runner, **keywords)
    return result


@dataclass(frozen=True)
class FitResult:
    """A fitted model, its sources, and all that the report needs."""

    method: str
    options: dict[str, Any]
    channels: list[Channel]
    data: PreprocessedData
    runner: IterationRunner
    """Holds the convergence history."""
    method_result: MethodResult
    model: Model
    sources: Signal
    """For the whole recording, at unit variance."""
    assessment_input: AssessmentInput
    whitened_unmixing: Array | None
    """W', relative to PCA whitening; None if the model has a transform."""

    def reorder_sources(self, order: Array, signs: Array) -> FitResult:
        """Return a result whose source i is `signs[i]` times this one's source `order[i]`."""
        permutation = np.eye(len(order))[order] * signs[:, None]
        model, whitened_unmixing = self.model, self.whitened_unmixing
        return replace(
            self,
            model=replace(model, unmixing=permutation @ model.unmixing, mixing=model.mixing @ permutation.T),
            sources=LinearTransformSignal(self.sources, permutation),
            assessment_input=self.assessment_input.reorder_sources(order),
            whitened_unmixing=None if whitened_unmixing is None else permutation @ whitened_unmixing,
        )
