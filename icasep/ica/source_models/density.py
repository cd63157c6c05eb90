"""The density source model: a fitted score function ψ = -p'/p for each source, stored as a lookup table."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import sum_rows
from icasep.dsp.statistics import add_dither
from icasep.dsp.threads import map_row_chunks
from icasep.ica.source_models.likelihood_terms import LikelihoodTerms
from icasep.ica.source_models.score_matching import fit_score_functions
from icasep.ica.source_models.spacing_entropy import MIN_DENSITY_RESOLUTION


class _TableSize(NamedTuple):
    bin_count: int
    quantile_count: int
    """The quantiles on which the terms of ψ are selected."""


FINE_TABLE = _TableSize(bin_count=2048, quantile_count=256)
COARSE_TABLE = _TableSize(bin_count=512, quantile_count=128)
# The coarse table suffices for a density that is smoothed over at least this width.
MIN_COARSE_RESOLUTION = 0.03
# No detail is resolved below this many times 1/√N.
MIN_RESOLUTION_STANDARD_ERRORS = 1.5
# In bins. It keeps the index of an infinitely large y inside its own source's table.
TABLE_MARGIN = 0.1
ROWS_PER_CHUNK = 16


class _ScoreTable(NamedTuple):
    """Values at the lower edge of each bin."""

    edges: Array
    negative_log_density: Array
    score: Array
    score_slope: Array
    """Of the linear interpolation of ψ across the bin."""
    score_derivative: Array


class ScoreFunctions:
    """A piecewise linear ψ for each unit-variance source.

    The bins are uniform in u / (1 + |u|), where u = y - median, so they are finest at the median.

    Parameters
    ----------
    outputs : ndarray of shape (source_count, sample_count)
    crosstalk_std : float
        The expected amplitude of other sources in an output. Finer detail in the density comes from them,
        and fitting it would hold W at its present value.
    """

    def __init__(self, outputs: Array, crosstalk_std: float = 0) -> None:
        source_count, sample_count = outputs.shape
        sampling_resolution = MIN_RESOLUTION_STANDARD_ERRORS / sample_count**0.5
        resolution = max(MIN_DENSITY_RESOLUTION, sampling_resolution, crosstalk_std)
        size = FINE_TABLE if resolution < MIN_COARSE_RESOLUTION else COARSE_TABLE
        chunks = map_row_chunks(
            lambda rows: _tabulate_scores(outputs[rows], resolution, size), source_count, ROWS_PER_CHUNK
        )
        self._medians, *columns = (
            np.vstack(arrays, dtype=np.float32) for arrays in zip(*chunks, strict=True)
        )
        # The tables of all sources are concatenated, so that one `take` serves every row.
        self._table = _ScoreTable(*(column.ravel() for column in columns))
        self._median_indices = (np.arange(source_count, dtype=np.float32)[:, None] + 0.5) * size.bin_count
        self._bin_count = size.bin_count

    def compute_terms(self, outputs: Array, rows: Array | slice = slice(None)) -> LikelihoodTerms:
        """Evaluate the model on `outputs`, whose rows belong to the sources with the indices `rows`."""
        table, bins = self._table, self._find_bins(outputs, rows)
        offsets = table.edges.take(bins, mode="clip")
        np.subtract(outputs, offsets, out=offsets)
        edge_score = table.score.take(bins, mode="clip")
        score = table.score_slope.take(bins, mode="clip")
        score *= offsets
        score += edge_score
        # -log p(y) is its value at the edge, plus the trapezoid under ψ from there to y.
        edge_loss = sum_rows(table.negative_log_density.take(bins, mode="clip")).sum(dtype=float)
        score_sums = np.add(edge_score, score, out=edge_score)
        loss = edge_loss + np.vecdot(offsets, score_sums).sum(dtype=float) / 2
        return LikelihoodTerms(loss, score, lambda: table.score_derivative.take(bins, mode="clip"))

    def _find_bins(self, outputs: Array, rows: Array | slice) -> Array:
        position: Array = outputs - self._medians[rows]
        divisor = np.abs(position)
        divisor += 1
        position /= divisor
        position *= self._bin_count / 2 - TABLE_MARGIN
        position += self._median_indices[rows]
        return position.astype(np.intp)


def _tabulate_scores(outputs: Array, resolution: float, size: _TableSize) -> tuple[Array, ...]:
    """Fit ψ, and return the medians and then the fields of `_ScoreTable`, each (source_count, bin_count)."""
    sample_count, bin_count = outputs.shape[1], size.bin_count
    # Without dither, a source with only a few distinct values has no density.
    samples = outputs + add_dither(np.zeros((1, sample_count), np.float32), resolution)
    samples.sort()
    medians = samples[:, [sample_count // 2]]
    warped = (np.arange(bin_count + 1) - bin_count / 2) / (bin_count / 2 - TABLE_MARGIN)
    warped = warped.clip(-1 + 1 / bin_count, 1 - 1 / bin_count)
    edges = (medians + warped / (1 - np.abs(warped))).astype(np.float32)
    score, score_derivative = fit_score_functions(samples, edges, resolution, size.quantile_count)

    # -log p is the integral of ψ, offset so that p integrates to one over the range of the samples.
    widths = np.diff(edges.astype(np.float64))
    areas = widths * (score[:, 1:] + score[:, :-1]) / 2
    integral = np.cumsum(areas, axis=1) - areas
    integral -= integral.min(1, keepdims=True)
    is_in_range = (edges[:, 1:] >= samples[:, :1]) & (edges[:, :-1] <= samples[:, -1:])
    integral += np.log(np.sum(widths * np.exp(-integral) * is_in_range, axis=1, keepdims=True) + 1e-30)
    return medians, edges[:, :-1], integral, score[:, :-1], np.diff(score) / widths, score_derivative[:, :-1]
