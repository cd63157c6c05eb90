"""What every source model computes from its outputs."""

from collections.abc import Callable
from typing import NamedTuple

from icasep.dsp.arrays import Array


class LikelihoodTerms(NamedTuple):
    """A source model's terms for outputs y of shape (source_count, sample_count)."""

    loss: float
    """Σ -log p(y) over all sources and samples, up to a constant."""
    score: Array
    """ψ(y) = -p'(y) / p(y), with the shape of y."""
    compute_score_derivative: Callable[[], Array]
    """Computes ψ'(y), which only the Hessian needs."""
