"""The likelihood optimum nearest to a set of outputs, with the best source model for each output."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows, standardize_rows
from icasep.dsp.statistics import add_dither, is_sparse
from icasep.ica.quality.pairwise_errors import PairwiseErrors, StandardizedOutputs
from icasep.ica.schedule import select_schedule
from icasep.ica.source_models.model_selection import SourceModel
from icasep.ica.statistics.autocorrelation import compute_short_lag_autocorrelation, is_white
from icasep.ica.statistics.dependence import DEPENDENCE_THRESHOLD, estimate_median_dependence

# A Newton step whose entries are all smaller than this reaches the optimum.
NEWTON_TOLERANCE = 0.05
MAX_NEWTON_STEP = 0.4
# Without dither, a sharp density would fit the crosstalk from another output's spikes.
SPARSE_DITHER_STD = 0.2


class DensityPreferenceThresholds(NamedTuple):
    """When a density model replaces a temporal model, by the sampling ISR that each predicts."""

    max_isr: float = 0.05
    """Above this, the density does not identify the source."""
    max_isr_ratio: float = 1 / 1.5
    """The density's ISR over the temporal model's."""
    max_stationary_isr_ratio: float = 4
    """The same for a stationary spectrum, which may be that of coloured sensor noise."""
    max_autocorrelation: float = 0.5
    """Above this, the histogram has few independent values, and its ISR is optimistic."""
    min_bound_ratio: float = 4
    """For such an output: the temporal model's ISR over the lowest that a smooth density can reach."""


DENSITY_PREFERENCE = DensityPreferenceThresholds()


class LocalOptimum(NamedTuple):
    correction: Array
    """Of shape (output_count, output_count). It maps the assessed outputs to those at the optimum."""
    source_models: list[SourceModel]
    pairwise_errors: PairwiseErrors

    @property
    def trusted_correction(self) -> Array:
        """The correction, or the identity if there are too many outputs for it to be reliable."""
        output_count = len(self.source_models)
        return self.correction if select_schedule(output_count).applies_correction else np.eye(output_count)


def find_local_optimum(outputs: Array, is_audio: bool) -> LocalOptimum:
    """Take Newton steps from unit-variance `outputs`, of shape (output_count, sample_count), to an optimum.

    As in `auto`, temporal source models are used only if they give independent outputs.
    """
    is_spike_train = is_sparse(outputs) & is_white(outputs)
    if is_spike_train.any():
        outputs = standardize_rows(add_dither(outputs, np.where(is_spike_train, SPARSE_DITHER_STD, 0)))

    if not select_schedule(len(outputs)).applies_correction:
        # These outputs stay as they are, so their dependence is known before any model is fitted.
        is_dependent = estimate_median_dependence(outputs, is_audio) > DEPENDENCE_THRESHOLD
        return _run_newton_steps(outputs, _select_density_models if is_dependent else _select_best_models)

    optimum = _run_newton_steps(outputs, _select_best_models)
    if not any(optimum.source_models):
        return optimum
    corrected = standardize_rows(optimum.correction.astype(np.float32) @ outputs)
    if estimate_median_dependence(corrected, is_audio) > DEPENDENCE_THRESHOLD:
        return _run_newton_steps(outputs, _select_density_models)
    return optimum


def _run_newton_steps(
    outputs: Array, select_models: Callable[[StandardizedOutputs], list[SourceModel]]
) -> LocalOptimum:
    def fit_models(current: StandardizedOutputs) -> tuple[list[SourceModel], PairwiseErrors]:
        models = select_models(current)
        return models, current.estimate_pairwise_errors(models)

    correction = np.eye(len(outputs))
    for step_index in range(select_schedule(len(outputs)).max_correction_steps):
        source_models, errors = fit_models(
            StandardizedOutputs.from_unmixing(correction, outputs)
            if step_index
            else StandardizedOutputs(outputs)
        )
        step = errors.newton_step.clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        correction = normalize_rows(correction - step @ correction)
        if np.all(errors.newton_step**2 < np.maximum(NEWTON_TOLERANCE**2, errors.variance)):
            break
    return LocalOptimum(correction, source_models, errors)


def _select_density_models(outputs: StandardizedOutputs) -> list[SourceModel]:
    return [None] * len(outputs.values)


def _select_best_models(outputs: StandardizedOutputs) -> list[SourceModel]:
    source_models = outputs.select_source_models()
    density_rows = find_rows_favoring_density(outputs, source_models)
    return [None if row in density_rows else model for row, model in enumerate(source_models)]


def find_rows_favoring_density(outputs: StandardizedOutputs, source_models: list[SourceModel]) -> list[int]:
    """Find the outputs that a density separates better than their temporal model in `source_models`.

    A spectrum or an envelope that the sources share lowers their entropy, but does not identify them.
    """
    if not any(source_models):
        return []
    thresholds = DENSITY_PREFERENCE
    output_count, sample_count = outputs.values.shape
    temporal_isr = outputs.estimate_pairwise_errors(source_models).variance.sum(1)
    # No smooth density gives an ISR much below 1/N for each other output.
    density_bound = (output_count - 1) / sample_count / 2
    if temporal_isr.max() < density_bound:
        return []
    max_ratios = np.array(
        [
            thresholds.max_stationary_isr_ratio if model and model.is_stationary else thresholds.max_isr_ratio
            for model in source_models
        ]
    )
    density_isr = outputs.estimate_pairwise_errors(_select_density_models(outputs)).variance.sum(1)
    is_better = density_isr < np.minimum(max_ratios * temporal_isr, thresholds.max_isr)
    has_reliable_histogram = (
        compute_short_lag_autocorrelation(outputs.values) < thresholds.max_autocorrelation
    )
    is_better &= has_reliable_histogram | (temporal_isr > thresholds.min_bound_ratio * density_bound)
    return [row for row, model in enumerate(source_models) if model and is_better[row]]
