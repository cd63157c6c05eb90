"""Preprocessing selection: whether to fit without drift, steps and outlier segments.

A filter or a mask preserves x = A s, so the preprocessed data gives a consistent W whether or not what was
removed follows the model. If it does, the original data gives the more accurate W. So the original is kept
unless the two estimates differ significantly.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.signal import LinearTransformSignal
from icasep.ica.data import PreprocessedData, detrend, exclude_outlier_segments
from icasep.ica.quality.separation_statistics import SeparationStatistics
from icasep.ica.quality.verdict import MAX_RELIABLE_ISR, IsrTerms
from icasep.ica.selection.candidate import Candidate, SourceModelReason
from icasep.ica.selection.source_model import LinearSearch
from icasep.ica.source_models.local_variance import MIN_VARIANCE_FLOOR
from icasep.ica.statistics.dependence import DEPENDENCE_THRESHOLD, estimate_dependence


class FitDifferenceThresholds(NamedTuple):
    """When two estimates of W differ significantly, in interference-to-signal ratio (ISR)."""

    min_error_ratio: float = 3
    """The ISR between the two, over the preprocessed fit's own expected ISR."""
    negligible_isr: float = 1e-4


THRESHOLDS = FitDifferenceThresholds()


def select_preprocessing(original: LinearSearch) -> Candidate:
    """Return the best linear fit among the original data and its detrended and outlier-free versions."""
    # The temporal models of audio already weight every band and segment alike.
    if original.is_audio and _is_well_fitted(original.best):
        return original.best
    detrended = _create_search(detrend(original.data, original.runner.cache), original)
    if original.schedule.compares_all_candidates:
        return _compare_each_step(original, detrended)
    return _compare_final_step(original, detrended)


def _compare_each_step(original: LinearSearch, detrended: LinearSearch | None) -> Candidate:
    """Apply each kind of preprocessing only if it changes or improves the fit."""
    selected = _compare_fits(original, detrended) if detrended else original
    # Sources may surge together and still be independent, in which case the fit is already good.
    masked = _exclude_outliers(selected, include_single_output=False)
    if masked and (not _is_well_fitted(selected.best) or _get_max_isr(selected) > MAX_RELIABLE_ISR):
        selected = _compare_fits(selected, masked)
    # A rarely active source also surges in one output, so excluding that must make the fit reliable.
    masked = _exclude_outliers(selected, include_single_output=True)
    if masked and _has_dependent_output(selected.best) and _get_max_isr(masked) < MAX_RELIABLE_ISR:
        return masked.best
    return selected.best


def _compare_final_step(original: LinearSearch, detrended: LinearSearch | None) -> Candidate:
    """Apply all the preprocessing, and fit the original too only if the outputs are then independent."""
    if detrended:
        original.free_samples()
    preprocessed = detrended
    if masked := _exclude_outliers(detrended or original, include_single_output=False):
        (detrended or original).free_samples()
        preprocessed = masked
    if preprocessed is None:
        return original.best
    best = preprocessed.best
    if best.reason is SourceModelReason.DEPENDENT_SOURCES or best.dependence > DEPENDENCE_THRESHOLD:
        return best
    return _compare_fits(original, preprocessed).best


def _compare_fits(original: LinearSearch, preprocessed: LinearSearch) -> LinearSearch:
    """Return the search whose W is the more trustworthy."""
    original_unmixing = original.best.unmixing @ original.data.whitening.matrix
    preprocessed_unmixing = preprocessed.best.unmixing @ preprocessed.data.whitening.matrix
    statistics = preprocessed.best.statistics
    # The power of each preprocessed output (column) in each original one (row).
    power = (original_unmixing @ np.linalg.pinv(preprocessed_unmixing)) ** 2
    total, matched = power.sum(1), power.max(1)
    expected_isr = np.minimum(statistics.sampling_isr + statistics.unidentifiable_isr, MAX_RELIABLE_ISR)
    tolerance = (
        THRESHOLDS.min_error_ratio * expected_isr[power.argmax(1)] * matched
        + THRESHOLDS.negligible_isr * total.max()
    )
    # An output that held only what the preprocessing removed cannot be compared.
    is_comparable = total > MAX_RELIABLE_ISR * total.max()
    is_different = np.median(((total - matched) / tolerance)[is_comparable]) > 1
    if not is_different:
        is_improved = _get_max_isr(original) > MAX_RELIABLE_ISR > _get_max_isr(preprocessed)
        return preprocessed if is_improved else original

    # If the preprocessed fit is the wrong one, the original W also separates the preprocessed samples.
    transferred = normalize_rows(original_unmixing @ np.linalg.pinv(preprocessed.data.whitening.matrix))
    outputs = LinearTransformSignal(preprocessed.subsample, transferred.astype(np.float32))
    transfer = SeparationStatistics(outputs, statistics.is_audio)
    is_original_valid = (
        _get_max_isr(original) < MAX_RELIABLE_ISR
        and np.median(transfer.bias_isr / transfer.sampling_isr) < 1
        and _sum_isr(transfer)[is_comparable].max() < MAX_RELIABLE_ISR
    )
    return original if is_original_valid else preprocessed


def _exclude_outliers(search: LinearSearch, *, include_single_output: bool) -> LinearSearch | None:
    whitened = search.runner.cache.load(search.data.whitened)
    outputs = LinearTransformSignal(whitened, search.warm_start.astype(np.float32))
    masked = exclude_outlier_segments(search.data, outputs, include_single_output=include_single_output)
    return _create_search(masked, search)


def _create_search(data: PreprocessedData | None, parent: LinearSearch) -> LinearSearch | None:
    """Return None if `data` is None or has lost a dimension, and so a source."""
    if data is None or data.dimension_count != parent.data.dimension_count:
        return None
    return LinearSearch(data, parent.runner)


def _is_well_fitted(candidate: Candidate) -> bool:
    return (
        candidate.result.converged
        and candidate.likelihood.variance_floor == MIN_VARIANCE_FLOOR
        and candidate.dependence <= MAX_RELIABLE_ISR
    )


def _has_dependent_output(candidate: Candidate) -> bool:
    dependence = estimate_dependence(candidate.statistics.subsample, candidate.is_audio)
    return bool(dependence.max() > MAX_RELIABLE_ISR)


def _get_max_isr(search: LinearSearch) -> float:
    return float(_sum_isr(search.best.statistics).max())


def _sum_isr(statistics: SeparationStatistics) -> Array:
    return IsrTerms(
        statistics.unidentifiable_isr, statistics.sampling_isr, statistics.bias_isr, statistics.dependence_isr
    ).total
