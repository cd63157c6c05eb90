"""Assignment of newly fitted sources to a stream's outputs, so that each source stays in its output."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite, standardize_rows
from icasep.dsp.signal import InMemorySignal
from icasep.streaming.instantaneous import MatrixSeparator, Passthrough
from icasep.streaming.subband_filters import SubbandFilterSeparator

type Separator = Passthrough | MatrixSeparator | SubbandFilterSeparator

MAX_QUANTILE_SAMPLE_COUNT = 4096


class OutputMatch(NamedTuple):
    """Each source's output, and its correlation with that output. Both have shape (source_count,)."""

    output_indices: Array
    correlations: Array


def compute_outputs(separator: Separator, mixture: Array, decimation_factor: int = 1) -> Array:
    """Apply `separator` to a segment of shape (channel_count, sample_count). Gaps become zero."""
    if isinstance(separator, SubbandFilterSeparator):
        return separator.filter_segment(mixture, decimation_factor)
    return replace_nonfinite(separator.read_outputs(InMemorySignal(mixture), 0, mixture.shape[1]))


def match_outputs(sources: Array, outputs: Array) -> OutputMatch:
    """Assign each row of `sources` to a row of `outputs`, greedily by decreasing absolute correlation."""
    correlations = standardize_clipped(sources) @ standardize_clipped(outputs).T / sources.shape[1]
    scores = np.abs(correlations)
    output_indices = np.empty(len(sources), int)
    for _ in sources:
        source_index, output_index = divmod(int(scores.argmax()), len(outputs))
        output_indices[source_index] = output_index
        scores[source_index] = scores[:, output_index] = -1
    return OutputMatch(output_indices, correlations[range(len(sources)), output_indices])


def standardize_clipped(signals: Array) -> Array:
    """Standardise each row after clipping its outliers, which would otherwise dominate a correlation."""
    stride = signals.shape[1] // MAX_QUANTILE_SAMPLE_COUNT + 1
    low, high = np.quantile(signals[:, ::stride], [0.01, 0.99], axis=1, keepdims=True)
    return standardize_rows(signals.clip(2 * low - high, 2 * high - low))
