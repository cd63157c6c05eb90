"""A likelihood whose source models are refitted to the outputs while W is optimised."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, compute_cosine_distance
from icasep.dsp.blocks import read_all
from icasep.dsp.mdct import MdctSignal
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, Signal
from icasep.ica.schedule import select_schedule
from icasep.ica.source_models.likelihood import SourceLikelihood, SourceModelSet
from icasep.ica.source_models.local_variance import MIN_VARIANCE_FLOOR
from icasep.ica.source_models.model_selection import SourceModel, select_source_models
from icasep.ica.statistics.autocorrelation import estimate_correlation_time

type ModelFamily = Literal["density", "variance", "any"]

# The correlation time is measured on this much of the outputs.
CORRELATION_OUTPUT_COUNT = 8
CORRELATION_SAMPLES = 1 << 14


class RefitSettings(NamedTuple):
    """When the source models are refitted, and when they are also selected again."""

    convergence_standard_errors: float = 0.5
    """A refit is due once the change is below this, in units of 1/√N."""
    max_interval: int = 8
    """It is also due after this many iterations."""
    max_refit_count: int = 12
    last_iteration: int = 28
    """Only dependent sources need more iterations, and more detailed models would not help them."""
    first_fixed_refit: int = 3
    """From this refit on, each source keeps its model, since that choice settles long before W does."""
    min_reselection_distance: float = 0.005
    """Time-frequency models of all sources are kept while W is within this cosine distance of its start.
    Audio shows that structure despite slight crosstalk."""


REFIT_SETTINGS = RefitSettings()


class AdaptiveLikelihood(SourceLikelihood):
    """Refits the source models whenever W has converged under the current ones.

    Parameters
    ----------
    whitened : Signal of shape (dimension_count, sample_count)
        Its outputs and their MDCT are held in memory.
    unmixing : ndarray of shape (source_count, dimension_count)
        The W at which the models are first fitted.
    family : {"density", "variance", "any"}
        The candidate models.
    frame_length : int or None
        Of the MDCT. With None, every source has the density model.
    variance_floor : float
    density_indices : collection of int
        Sources that have the density model regardless of their entropy.
    last_refit_iteration : int
    """

    def __init__(
        self,
        whitened: Signal,
        unmixing: Array,
        family: ModelFamily,
        frame_length: int | None,
        variance_floor: float = MIN_VARIANCE_FLOOR,
        density_indices: Collection[int] = (),
        last_refit_iteration: int = REFIT_SETTINGS.last_iteration,
    ) -> None:
        self.whitened = whitened
        self.initial_unmixing = unmixing
        self.family = family
        self.frame_length = None if family == "density" else frame_length
        self.variance_floor = variance_floor
        self.density_indices = density_indices
        self.coefficients = None
        if self.frame_length:
            self.coefficients = InMemorySignal(read_all(MdctSignal(whitened, self.frame_length), np.float32))
        self._last_refit_iteration = last_refit_iteration
        self._iteration = self._iterations_since_fit = self._refit_count = 0
        self._are_models_final = False
        self._fit_models(unmixing)

    def update_model(self, unmixing: Array, change: float) -> bool:
        self._iteration += 1
        self._iterations_since_fit += 1
        if not self._is_refit_due(change) or self._is_move_unresolved(unmixing):
            return False
        if self._refit_count and self._iterations_since_fit == 1:
            # W converged straight after a refit, so another would change nothing.
            self._are_models_final = True
            return False
        self._refit_count += 1
        self._iterations_since_fit = 0
        self._are_models_final = self._refit_count >= REFIT_SETTINGS.max_refit_count
        self._fit_models(unmixing)
        return True

    def _is_refit_due(self, change: float) -> bool:
        if self._are_models_final or self._iteration > self._last_refit_iteration:
            return False
        tol = REFIT_SETTINGS.convergence_standard_errors / np.sqrt(self.whitened.sample_count)
        return bool(change < tol) or self._iterations_since_fit >= REFIT_SETTINGS.max_interval

    def _is_move_unresolved(self, unmixing: Array) -> bool:
        """Test whether W has moved by less than the crosstalk that smooths the densities of many outputs."""
        if not select_schedule(len(unmixing)).skips_small_refits or self.family != "density":
            return False
        distance = compute_cosine_distance(unmixing, self._fitted_unmixing)
        return distance < len(unmixing) / self.whitened.sample_count

    def _fit_models(self, unmixing: Array) -> None:
        w = unmixing.astype(np.float32)
        outputs = read_all(LinearTransformSignal(self.whitened, w), np.float32)
        correlation_time = 1.0
        if not self._refit_count:
            # An autocorrelated signal has few independent samples, so the initial W is less accurate.
            times = estimate_correlation_time(outputs[:CORRELATION_OUTPUT_COUNT, :CORRELATION_SAMPLES])[0]
            correlation_time = float(np.median(times))

        self._fitted_unmixing = unmixing
        if not (self.coefficients and self.frame_length):
            self.model_set = SourceModelSet.fit(
                [None] * len(w), outputs, None, None, unmixing, correlation_time=correlation_time
            )
            return
        coefficients = w @ self.coefficients.read(0, self.coefficients.sample_count)
        if self._is_selection_due(unmixing):
            models = self._select_models(outputs, coefficients, self.frame_length)
        else:
            models = self.model_set.models
        self.model_set = SourceModelSet.fit(
            models, outputs, coefficients, self.frame_length, unmixing, self.variance_floor, correlation_time
        )

    def _is_selection_due(self, unmixing: Array) -> bool:
        if self._refit_count and set(self.model_set.kinds) == {"time-frequency"}:
            distance = compute_cosine_distance(unmixing, self.initial_unmixing)
            if distance < REFIT_SETTINGS.min_reselection_distance:
                return False
        return self._refit_count < REFIT_SETTINGS.first_fixed_refit

    def _select_models(self, outputs: Array, coefficients: Array, frame_length: int) -> list[SourceModel]:
        models = select_source_models(
            outputs, coefficients, frame_length, include_density=self.family == "any"
        )
        return [None if index in self.density_indices else model for index, model in enumerate(models)]
