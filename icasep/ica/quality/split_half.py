"""Split-half refits: the unmixing matrix fitted separately to two disjoint halves of the samples."""

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows, split_segments
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.threads import map_parallel
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.lbfgs import iterate_lbfgs
from icasep.ica.quality.pairwise_errors import StandardizedOutputs
from icasep.ica.schedule import select_schedule
from icasep.ica.source_models.adaptive_likelihood import AdaptiveLikelihood
from icasep.ica.source_models.fitting import iterate_until_plateau
from icasep.ica.source_models.likelihood import SourceLikelihood, SourceModelSet
from icasep.ica.source_models.model_selection import SourceModel

# The halves take alternate segments, so that both cover the whole recording.
INTERLEAVED_SEGMENT_COUNT = 16
MAX_REFIT_ITERATIONS = 30


def refit_split_halves(
    outputs: Array, initial_unmixing: Array, source_models: list[SourceModel]
) -> list[Array]:
    """Fit an unmixing matrix, and the parameters of its source models, to each half of the samples.

    Parameters
    ----------
    outputs : ndarray of shape (output_count, sample_count)
    initial_unmixing : ndarray of shape (output_count, output_count)
    source_models : list of length output_count

    Returns
    -------
    list of two ndarrays of shape (output_count, output_count)
        They apply to `outputs`, and their rows have unit norm.
    """
    output_count, sample_count = outputs.shape
    initial = StandardizedOutputs.from_unmixing(initial_unmixing, outputs)
    identity, frame_length = np.eye(output_count), initial.frame_length
    iterate = iterate_until_plateau if select_schedule(output_count).stops_on_plateau else iterate_lbfgs

    def build_loss(half_index: int) -> SourceLikelihood:
        half = InMemorySignal(_select_half(initial.values, half_index, frame_length=1))
        if not (frame_length and any(source_models)):
            return AdaptiveLikelihood(half, identity, "density", None)
        coefficients = _select_half(initial.mdct_coefficients, half_index, frame_length)
        model_set = SourceModelSet.fit(source_models, half.values, coefficients, frame_length, identity)
        return SourceLikelihood(half, model_set, InMemorySignal(coefficients))

    def refit_half(half_index: int) -> Array:
        runner = IterationRunner(np.sqrt(0.5 / sample_count), MAX_REFIT_ITERATIONS)
        result = runner.run(iterate(build_loss(half_index), identity), identity, sample_count // 2)
        return normalize_rows(result.state @ initial_unmixing)

    return map_parallel(refit_half, range(2))


def _select_half(rows: Array, half_index: int, frame_length: int) -> Array:
    """Concatenate the even (0) or odd (1) segments of `rows`. Each segment is a whole number of frames."""
    frame_count = rows.shape[1] // frame_length
    segment_count = min(INTERLEAVED_SEGMENT_COUNT, frame_count // 2 * 2)
    segments = split_segments(rows, frame_count // segment_count * frame_length)[:, :segment_count]
    return segments[:, half_index::2].reshape(len(rows), -1)
