"""One trial fit of `auto`, on a subsample."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from icasep.dsp.arrays import Array, normalize_rows
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner, OptimizeResult
from icasep.ica.quality.separation_statistics import SeparationStatistics
from icasep.ica.result import MethodResult
from icasep.ica.source_models.adaptive_likelihood import AdaptiveLikelihood
from icasep.ica.source_models.fitting import refine_on_all_samples
from icasep.ica.statistics.dependence import DEPENDENCE_THRESHOLD


class SourceModelReason(Enum):
    """Why a candidate has its source models. The value is the report's `details.reason`."""

    DENSITIES = "the sources differ most in their amplitude distributions"
    TEMPORAL_STRUCTURE = "the sources differ most in their spectra or their envelopes"
    DEPENDENT_SOURCES = "the sources are not fully independent, so only their densities are modelled"
    AR1_RESIDUALS = "the sources differ most in the distributions of their prediction residuals"


@dataclass(frozen=True)
class Candidate:
    """An unmixing matrix and source models that were fitted to a subsample."""

    data: PreprocessedData
    runner: IterationRunner
    is_audio: bool
    fitted_signal: Signal
    """The white signal that the subsample was drawn from."""
    likelihood: AdaptiveLikelihood
    result: OptimizeResult[Array]
    reason: SourceModelReason
    residual_whitening: Array | None = None
    """The matrix that whitened `fitted_signal`, if that holds AR(1) residuals."""

    @property
    def unmixing(self) -> Array:
        """W', of shape (source_count, dimension_count), for the whitened mixture."""
        return self._to_whitened_space(self.result.state)

    @cached_property
    def statistics(self) -> SeparationStatistics:
        whitened = self.likelihood.whitened
        if self.residual_whitening is not None:
            whitened = self.runner.cache.load(self.data.contiguous_whitened)
        outputs = LinearTransformSignal(whitened, self.unmixing.astype(np.float32))
        return SeparationStatistics(outputs, self.is_audio)

    @property
    def dependence(self) -> float:
        """The median fraction of its power that an output shares with the others."""
        return self.statistics.median_dependence

    @property
    def is_independent(self) -> bool:
        return self.result.converged and self.dependence <= DEPENDENCE_THRESHOLD

    def refine(self) -> MethodResult:
        """Converge on all the samples, with the source models fixed."""
        likelihood = self.likelihood
        state, status = refine_on_all_samples(
            self.fitted_signal, likelihood, self.result, self.runner, "sources"
        )
        details = {
            "chosen": "matrix",
            "reason": self.reason.value,
            "models": dict(Counter(likelihood.model_set.kinds).most_common()),
            "frame": likelihood.frame_length,
            "floor": likelihood.variance_floor,
        }
        return MethodResult(self._to_whitened_space(state), status, details=details, data=self.data)

    def _to_whitened_space(self, unmixing: Array) -> Array:
        return (
            unmixing
            if self.residual_whitening is None
            else normalize_rows(unmixing @ self.residual_whitening)
        )
