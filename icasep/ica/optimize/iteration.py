"""The iteration loop of every method: tolerance, iteration limit, divergence, history and progress.

An algorithm is a generator of `Iterate`s with no stopping rule. `IterationRunner` decides when to stop.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from icasep.dsp.arrays import Array, orthogonalize_symmetric
from icasep.dsp.cache import SignalCache
from icasep.dsp.signal import Signal
from icasep.dsp.subsampling import select_subsample
from icasep.ica.optimize.subsample_sizes import list_subsample_sizes
from icasep.ica.schedule import select_schedule
from icasep.ica.whitening import rewhiten_subsample

type OptimizeStatus = Literal["converged", "iteration_limit", "stalled", "diverged"]
type ProgressCallback = Callable[[dict[str, Any]], None]


class WarmStartLimits(NamedTuple):
    """When a warm start stops. It need not be exact, and among Gaussian sources it never converges."""

    max_tol: float = 5e-4
    base_iterations: int = 40
    """For all stages together. Each source adds one more."""
    subsample_fraction: float = 0.5
    """The fraction of the remaining iterations that one subsample may use."""
    plateau_gain: float = 0.25
    """The gain in the objective that counts as progress, as a fraction of the objective per source."""
    max_plateau_sources: int = 64
    """The objective is divided among at most this many sources."""


WARM_START = WarmStartLimits()


class Iterate[State](NamedTuple):
    """What an algorithm yields after each iteration."""

    state: State
    change: float
    """The convergence measure, which is compared with the tolerance."""
    objective: float


class OptimizeResult[State](NamedTuple):
    """The last finite state of a run, and why the run stopped."""

    state: State
    status: OptimizeStatus

    @property
    def converged(self) -> bool:
        return self.status == "converged"


class StalledError(Exception):
    """Raised by an algorithm that has not converged but finds no step that improves the objective."""


@dataclass
class IterationRunner:
    """Runs all the stages of one fit, and holds their shared iteration budget, history and random state."""

    tol: float
    max_iter: int
    """For all stages together; under deflation, for each component."""
    progress: ProgressCallback | None = None
    is_tol_explicit: bool = True
    """False if `tol` was derived from the sample count, which lets a method apply its own stopping rule."""
    seed: int = 0
    cache: SignalCache = field(default_factory=SignalCache)
    """Working copies of the whitened signals."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """One entry per iteration, as stored in the report."""
    _iterations_by_component: Counter[int | str | None] = field(default_factory=Counter)
    _subsamples: WeakKeyDictionary[Signal, list[Signal]] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def draw_rotation(self, size: int) -> Array:
        """Draw a random orthogonal matrix of shape (size, size)."""
        return orthogonalize_symmetric(self.rng.standard_normal((size, size)))

    def run[State](
        self,
        iterates: Iterator[Iterate[State]],
        initial_state: State,
        sample_count: int,
        *,
        max_iter: int | None = None,
        tol: float | None = None,
        is_warm_start: bool = False,
        **labels: int | str,
    ) -> OptimizeResult[State]:
        """Consume `iterates` until they converge, stall, diverge or reach the iteration limit.

        Parameters
        ----------
        iterates : iterator of Iterate
            An iterator that ends has met its own stopping rule, and counts as converged.
        initial_state : State
            Returned if there is no finite iterate.
        sample_count : int
            The number of samples that each iteration reads, for the history.
        max_iter : int, optional
            A limit for this run, in addition to the runner's.
        tol : float, optional
            Replaces the runner's tolerance in this run.
        is_warm_start : bool
            Whether a later run follows, for which half of the remaining iterations are reserved.
        **labels
            Added to each history entry, such as `stage` or `component`.
        """
        tol = self.tol if tol is None else tol
        budget = self.max_iter - self._iterations_by_component[labels.get("component")]
        if is_warm_start:
            budget //= 2
        if max_iter is not None:
            budget = min(budget, max_iter)

        state = initial_state
        try:
            for _ in range(budget):
                iterate = next(iterates)
                if not _is_finite(iterate):
                    return OptimizeResult(state, "diverged")
                state = iterate.state
                self._record_iterate(iterate, sample_count, labels)
                if iterate.change < tol:
                    return OptimizeResult(state, "converged")
        except StopIteration:
            return OptimizeResult(state, "converged")
        except StalledError:
            return OptimizeResult(state, "stalled")
        except np.linalg.LinAlgError:
            return OptimizeResult(state, "diverged")
        return OptimizeResult(state, "iteration_limit")

    def run_coarse_to_fine[State](
        self,
        algorithm: Callable[[Signal, State], Iterator[Iterate[State]]],
        whitened: Signal,
        initial_state: State,
        *,
        is_warm_start: bool = False,
        is_near_optimum: bool = False,
        **labels: int | str,
    ) -> OptimizeResult[State]:
        """Converge on subsamples of increasing size, where iterations are cheap, then on all the samples.

        Parameters
        ----------
        algorithm : callable
            Returns the iterates for a white signal and an initial state.
        whitened : Signal of shape (dimension_count, sample_count)
        initial_state : State
        is_warm_start : bool
            Whether the result only initialises another method, so that `WarmStartLimits` apply.
        is_near_optimum : bool
            Whether to skip the smallest subsample, whose optimum is less accurate than `initial_state`.
        **labels
            Added to each history entry.
        """
        source_count, first_iteration = whitened.channel_count, len(self.history)
        final_tol = min(self.tol, WARM_START.max_tol) if is_warm_start else self.tol

        def compute_min_gain(objective: float) -> float:
            return (
                WARM_START.plateau_gain * abs(objective) / min(source_count, WARM_START.max_plateau_sources)
            )

        def run_stage(signal: Signal, state: State, tol: float, *, is_final: bool) -> OptimizeResult[State]:
            iterates, max_iter = algorithm(signal, state), None
            if is_warm_start:
                remaining = WARM_START.base_iterations + source_count - (len(self.history) - first_iteration)
                max_iter = remaining if is_final else int(WARM_START.subsample_fraction * remaining)
                # Among many sources some are nearly Gaussian, so the largest change stays above `tol`.
                if select_schedule(source_count).stops_on_plateau:
                    iterates = stop_on_plateau(iterates, compute_min_gain)
            return self.run(
                iterates,
                state,
                signal.sample_count,
                max_iter=max_iter,
                tol=tol,
                is_warm_start=is_warm_start or not is_final,
                **labels,
            )

        state, subsamples = initial_state, self._load_subsamples(whitened)
        for subsample in subsamples[1:] if is_near_optimum else subsamples:
            # The expected distance between the optima of the subsample and of the whole signal.
            sampling_error = source_count / subsample.sample_count / 2
            state = run_stage(subsample, state, max(final_tol, sampling_error), is_final=False).state
        return run_stage(whitened, state, final_tol, is_final=True)

    def report_progress(self, stage: str, **details: Any) -> None:
        """Report progress in work that is not an iteration. It is not added to the history."""
        if self.progress:
            self.progress({"stage": stage, **details})

    def _load_subsamples(self, whitened: Signal) -> list[Signal]:
        """Return the exactly white subsamples of `whitened`, computed on first use."""
        if whitened not in self._subsamples:
            self._subsamples[whitened] = [
                rewhiten_subsample(select_subsample(whitened, size))[0]
                for size in list_subsample_sizes(whitened)
            ]
        return self._subsamples[whitened]

    def _record_iterate(self, iterate: Iterate[Any], sample_count: int, labels: dict[str, int | str]) -> None:
        entry = {
            "iteration": len(self.history) + 1,
            "change": float(iterate.change),
            "objective": float(iterate.objective),
            "samples": sample_count,
            **labels,
        }
        self.history.append(entry)
        self._iterations_by_component[labels.get("component")] += 1
        if self.progress:
            self.progress(entry)


def stop_on_plateau[State](
    iterates: Iterator[Iterate[State]], compute_min_gain: Callable[[float], float], window_length: int = 2
) -> Iterator[Iterate[State]]:
    """End once `window_length` iterations change the objective by less than `compute_min_gain(objective)`."""
    objectives: deque[float] = deque(maxlen=window_length + 1)
    for iterate in iterates:
        yield iterate
        objectives.append(iterate.objective)
        is_window_full = len(objectives) > window_length
        if is_window_full and max(objectives) - min(objectives) < compute_min_gain(iterate.objective):
            return


def _is_finite(iterate: Iterate[Any]) -> bool:
    is_state_finite = not isinstance(iterate.state, np.ndarray) or bool(np.isfinite(iterate.state).all())
    return is_state_finite and math.isfinite(iterate.change) and math.isfinite(iterate.objective)
