"""Detection of a square mixture whose mixing matrix is different for a short part of the recording.

Such a mixture has more directions than channels, but it is not underdetermined: linear ICA separates most
of it, and the audit names the rest.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import MaskedSignal
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.ica.audit.segment_crosstalk import measure_segment_crosstalk
from icasep.ica.audit.segments import compute_segment_edges
from icasep.ica.data import PreprocessedData
from icasep.ica.methods import fastica
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.quality.separation_statistics import SeparationStatistics
from icasep.ica.quality.verdict import MAX_RELIABLE_ISR
from icasep.ica.source_models.adaptive_likelihood import AdaptiveLikelihood
from icasep.ica.source_models.fitting import fit_on_subsample, select_search_subsample
from icasep.ica.source_models.model_selection import select_frame_length
from icasep.ica.whitening import rewhiten_subsample


class MixingChangeSettings(NamedTuple):
    max_changed_fraction: float = 0.25
    """Of the segments."""
    min_segment_count: int = 8
    tol: float = 1e-3
    max_iter: int = 40


MIXING_CHANGE = MixingChangeSettings()


def has_temporary_mixing_change(data: PreprocessedData, runner: IterationRunner) -> bool:
    """Whether one matrix separates most segments of audio, and the others have only other directions.

    If a source merely joins in for a while, some direction is common to both parts.
    """
    whitened = runner.cache.load(data.contiguous_whitened)
    if len(compute_segment_edges(whitened.sample_count, data.sample_rate)) <= MIXING_CHANGE.min_segment_count:
        return False
    unmixing = _fit_unmixing(whitened)
    outputs = LinearTransformSignal(whitened, unmixing.astype(np.float32))
    edges, crosstalk = measure_segment_crosstalk(outputs, data.sample_rate)
    is_mixed = crosstalk.any(1)
    if not 0 < is_mixed.mean() <= MIXING_CHANGE.max_changed_fraction:
        return False
    mixed = IntervalSet.from_indices(len(is_mixed), np.flatnonzero(is_mixed))
    unchanged, changed = (
        MaskedSignal(outputs, IntervalSet(outputs.sample_count, edges[segments.ranges]))
        for segments in (~mixed.dilate(1), mixed)
    )
    if not unchanged.sample_count or not _are_independent(unchanged):
        return False
    # A direction that did not change gives a column of the local mixing matrix with a single nonzero entry.
    power = np.linalg.pinv(_fit_unmixing(changed)) ** 2
    return bool((power.sum(0) > (1 + MAX_RELIABLE_ISR) * power.max(0)).all())


def _fit_unmixing(signal: Signal) -> Array:
    """Fit time-frequency source models, which a minority of differently mixed frames does not bias."""
    runner = IterationRunner(MIXING_CHANGE.tol, MIXING_CHANGE.max_iter)
    subsample, whitening = rewhiten_subsample(select_search_subsample(signal, "variance"), 1e-6)
    start = fastica.compute_warm_start(subsample, runner, use_random_start=False)
    likelihood = AdaptiveLikelihood(subsample, start, "variance", select_frame_length(subsample, start))
    return normalize_rows(fit_on_subsample(likelihood, start, runner, "variance").state @ whitening)


def _are_independent(outputs: Signal) -> bool:
    return SeparationStatistics(outputs, is_audio=True).median_dependence < MAX_RELIABLE_ISR
