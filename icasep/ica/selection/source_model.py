"""Source model selection for linear ICA.

Temporal models (a variance over time, frequency or both) give the more accurate W. Densities are the more
robust, so they are used wherever the temporal models leave the outputs dependent.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, Signal
from icasep.dsp.subsampling import select_active_segments, select_subsample
from icasep.ica.data import PreprocessedData, detect_audio
from icasep.ica.methods import adaptive, fastica, spectral
from icasep.ica.optimize.iteration import IterationRunner, OptimizeResult
from icasep.ica.quality.local_optimum import find_rows_favoring_density
from icasep.ica.quality.pairwise_errors import StandardizedOutputs
from icasep.ica.quality.separation_statistics import SeparationStatistics
from icasep.ica.schedule import select_schedule
from icasep.ica.selection.candidate import Candidate, SourceModelReason
from icasep.ica.selection.initialization import escape_saddle_points, refine_with_sobi
from icasep.ica.source_models.adaptive_likelihood import AdaptiveLikelihood
from icasep.ica.source_models.fitting import (
    SEGMENT_SAMPLES,
    fit_densities,
    fit_on_subsample,
    select_search_subsample,
)
from icasep.ica.source_models.model_selection import select_frame_length
from icasep.ica.statistics.autocorrelation import Ar1ResidualSignal, estimate_common_ar1_coefficient
from icasep.ica.statistics.dependence import DEPENDENCE_THRESHOLD
from icasep.ica.whitening import compute_rotation_to_channels, rewhiten_subsample

SCREENING_SEGMENT_COUNT = 4
RESIDUAL_WHITENING_SAMPLES = 1 << 15


class TemporalModelThresholds(NamedTuple):
    """When temporal models are kept, by the dependence that they leave between the outputs."""

    trial_iterations: int = 10
    max_remaining_fraction: float = 0.7
    """Of the initial dependence after the trial iterations, if the outputs can become independent."""
    max_ratio_to_densities: float = 0.5
    """Of their dependence to that of densities, if neither leaves the outputs independent."""
    screening_margin: float = 4
    """The factor by which the short screening subsample understates dependence, except in audio."""


THRESHOLDS = TemporalModelThresholds()


class LinearSearch:
    """The search for the best linear model of `data`. It is deterministic, and each stage runs on demand."""

    def __init__(self, data: PreprocessedData, runner: IterationRunner) -> None:
        self.data, self.runner = data, runner
        self.schedule = select_schedule(data.dimension_count)

    @cached_property
    def is_audio(self) -> bool:
        return detect_audio(self.data, self.runner.cache)

    @cached_property
    def subsample(self) -> Signal:
        """Segments of the whitened signal, in memory."""
        return select_search_subsample(self.runner.cache.load(self.data.contiguous_whitened), "any")

    @cached_property
    def warm_start(self) -> Array:
        """W' from a few steps of FastICA, moved off any saddle point."""
        unmixing = adaptive.compute_warm_start(self.data, self.runner, self.subsample, use_random_start=False)
        escaped = escape_saddle_points(self.subsample, unmixing)
        return unmixing if escaped is None else escaped

    @cached_property
    def best(self) -> Candidate:
        """The candidate with the source models that suit the data best."""
        start, statistics = self.warm_start, self._measure_outputs(self.warm_start)
        if not self.is_audio and (ar1 := estimate_common_ar1_coefficient(statistics.likelihood_subsample)):
            return self._fit_ar1_residuals(ar1)
        if (refined := refine_with_sobi(statistics.likelihood_subsample, start)) is not None:
            start, statistics = refined, self._measure_outputs(refined)
        if self.schedule.compares_all_candidates:
            return self._compare_models(start, statistics)
        del statistics  # Frees its subsample, which is large for many outputs.
        return self._screen_models(start)

    def free_samples(self) -> None:
        """Free the copies of the signal, which are computed again if needed."""
        vars(self).pop("subsample", None)
        self.runner.cache.clear()

    def _compare_models(self, start: Array, initial: SeparationStatistics) -> Candidate:
        """Fit the preferred models and, if their outputs stay dependent, the alternatives."""
        temporal = self._create_likelihood(start)
        density_rows = _find_density_rows(temporal, initial)
        preferred = self._fit_preferred_models(temporal, density_rows, initial)
        if not any(temporal.model_set.models) or preferred.is_independent:
            return preferred
        by_density = preferred
        if any(preferred.likelihood.model_set.models):
            by_density = self._fit_densities(self.warm_start, SourceModelReason.DEPENDENT_SOURCES)
        candidates = [preferred]
        if density_rows or preferred.likelihood.variance_floor != temporal.variance_floor:
            candidates.append(self._fit_temporal_models(temporal, initial))
        best = min(candidates, key=lambda candidate: candidate.dependence)
        return (
            best
            if best.dependence <= THRESHOLDS.max_ratio_to_densities * by_density.dependence
            else by_density
        )

    def _screen_models(self, start: Array) -> Candidate:
        """Try temporal models on a short subsample first, since they are slow on many outputs."""
        segments = select_active_segments(
            self.subsample, SCREENING_SEGMENT_COUNT, SEGMENT_SAMPLES // SCREENING_SEGMENT_COUNT
        )
        screening = InMemorySignal(read_all(segments, np.float32))
        frame_length = select_frame_length(screening, start)
        if not any(
            StandardizedOutputs.from_unmixing(start, screening.values, frame_length).select_source_models()
        ):
            return self._fit_densities(self.warm_start, SourceModelReason.DENSITIES)
        trial = self._run_trial(AdaptiveLikelihood(screening, start, "any", frame_length))
        if trial.dependence <= DEPENDENCE_THRESHOLD / (1 if self.is_audio else THRESHOLDS.screening_margin):
            temporal, initial = self._create_likelihood(start), self._measure_outputs(start)
            preferred = self._fit_preferred_models(temporal, _find_density_rows(temporal, initial), initial)
            del initial
            if preferred.is_independent or (self.is_audio and preferred.dependence <= DEPENDENCE_THRESHOLD):
                return preferred
        # Dependent sources have many optima. The one nearest the channels has the simplest mixing patterns.
        whitening = self.data.whitening
        start = compute_rotation_to_channels(whitening.eigenvectors @ whitening.rotation.T)
        return self._fit_densities(start, SourceModelReason.DEPENDENT_SOURCES, is_far_from_optimum=True)

    def _fit_preferred_models(
        self, likelihood: AdaptiveLikelihood, density_rows: list[int], initial: SeparationStatistics
    ) -> Candidate:
        """Fit densities for `density_rows`, and the model of lowest entropy for every other output."""
        if density_rows:
            start, frame_length = likelihood.initial_unmixing, likelihood.frame_length
            likelihood = AdaptiveLikelihood(
                self.subsample, start, "any", frame_length, density_indices=density_rows
            )
        if any(likelihood.model_set.models):
            return self._fit_temporal_models(likelihood, initial)
        return self._fit_densities(self.warm_start, SourceModelReason.DENSITIES)

    def _fit_temporal_models(
        self, likelihood: AdaptiveLikelihood, initial: SeparationStatistics
    ) -> Candidate:
        """Converge unless a trial leaves the outputs dependent, then select the variance floor."""
        candidate = self._run_trial(likelihood)
        if not candidate.result.converged:
            if (
                candidate.dependence > DEPENDENCE_THRESHOLD
                and candidate.dependence > THRESHOLDS.max_remaining_fraction * initial.median_dependence
            ):
                return candidate
            result = fit_on_subsample(
                likelihood, candidate.result.state, self.runner, "sources", spectral.MAX_ITER_IF_INDEPENDENT
            )
            candidate = replace(candidate, result=result)
        # A higher floor helps audio to converge, at a cost that grows with the number of pairs.
        tries_floors = candidate.result.converged or self.is_audio or self.schedule.compares_all_candidates
        if candidate.dependence > DEPENDENCE_THRESHOLD or not tries_floors:
            return candidate
        selected, result = spectral.select_variance_floor(likelihood, candidate.result, self.runner)
        if selected.variance_floor == likelihood.variance_floor:
            return candidate
        return replace(candidate, likelihood=selected, result=result)

    def _run_trial(self, likelihood: AdaptiveLikelihood) -> Candidate:
        start = likelihood.initial_unmixing
        result = fit_on_subsample(likelihood, start, self.runner, "sources", THRESHOLDS.trial_iterations)
        whitened = self.runner.cache.load(self.data.contiguous_whitened)
        return self._create_candidate(whitened, likelihood, result, SourceModelReason.TEMPORAL_STRUCTURE)

    def _fit_densities(
        self,
        start: Array,
        reason: SourceModelReason,
        whitened: Signal | None = None,
        *,
        is_far_from_optimum: bool = False,
    ) -> Candidate:
        whitened = whitened or self.runner.cache.load(self.data.whitened)
        likelihood, result = fit_densities(
            whitened, start, self.runner, is_far_from_optimum=is_far_from_optimum
        )
        # Among many outputs, a pair may reach a saddle point only after the others have separated from it.
        if self.schedule.rechecks_saddle_points and not is_far_from_optimum:
            escaped = escape_saddle_points(likelihood.whitened, result.state)
            if escaped is not None:
                likelihood, result = fit_densities(whitened, escaped, self.runner)
        return self._create_candidate(whitened, likelihood, result, reason)

    def _fit_ar1_residuals(self, coefficient: float) -> Candidate:
        """Fit densities to the AR(1) residuals, which share the mixing matrix but are nearly i.i.d."""
        residuals = Ar1ResidualSignal(self.runner.cache.load(self.data.contiguous_whitened), coefficient)
        subsample = select_subsample(residuals, RESIDUAL_WHITENING_SAMPLES)
        whitening = rewhiten_subsample(subsample, min_eigenvalue=1e-3)[1]
        whitened = self.runner.cache.load(LinearTransformSignal(residuals, whitening.astype(np.float32)))
        subsample = rewhiten_subsample(select_search_subsample(whitened, "density"))[0]
        start = fastica.compute_warm_start(subsample, self.runner, use_random_start=False)
        del subsample
        escaped = escape_saddle_points(whitened, start)
        start = start if escaped is None else escaped
        candidate = self._fit_densities(start, SourceModelReason.AR1_RESIDUALS, whitened)
        return replace(candidate, residual_whitening=whitening)

    def _create_likelihood(self, start: Array) -> AdaptiveLikelihood:
        return AdaptiveLikelihood(self.subsample, start, "any", select_frame_length(self.subsample, start))

    def _create_candidate(
        self,
        whitened: Signal,
        likelihood: AdaptiveLikelihood,
        result: OptimizeResult[Array],
        reason: SourceModelReason,
    ) -> Candidate:
        return Candidate(self.data, self.runner, self.is_audio, whitened, likelihood, result, reason)

    def _measure_outputs(self, unmixing: Array) -> SeparationStatistics:
        outputs = LinearTransformSignal(self.subsample, unmixing.astype(np.float32))
        return SeparationStatistics(outputs, self.is_audio)


def _find_density_rows(likelihood: AdaptiveLikelihood, statistics: SeparationStatistics) -> list[int]:
    outputs = StandardizedOutputs(statistics.likelihood_subsample, likelihood.frame_length)
    return find_rows_favoring_density(outputs, likelihood.model_set.models)
