"""Damping and momentum for a fixed-point iteration on unit vectors. Neither changes the fixed points."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.optimize.orthogonalization import OrthogonalityConstraint
from icasep.ica.optimize.subsample_sizes import compute_min_search_samples
from icasep.ica.schedule import select_schedule


class StepControlSettings(NamedTuple):
    """When a fixed-point step is shortened or lengthened."""

    plain_iterations: int = 5
    """Independent sources are found within these, so they have no damping and no momentum."""
    search_iterations: int = 24
    """Until then, a W that is far from any source jumps at random, which is not an oscillation."""
    search_squared_move: float = 0.1
    """A row that moves further than this shows that W is still far from the sources."""
    damping_growth: float = 1.5
    """Multiplies a row's damping factor if its step reverses more than half of its previous move."""
    damping_decay: float = 0.95
    """Multiplies the factor otherwise, down to one."""
    min_step_cotangent: float = 0.45
    """With few samples per source, noise would otherwise rotate a row by 90°, and away from its source."""
    slow_cosine: float = 0.3
    """In slow convergence, the cosine between the step and the previous move exceeds this."""
    slow_length_ratio: float = 0.5
    """In slow convergence, the step also keeps more than this fraction of the previous step length."""
    momentum: float = 0.5
    """The fraction of the previous move that is added to a slow step, after doubling it."""


SETTINGS = StepControlSettings()


class StepControl:
    """Damps the rows of W that oscillate, and adds momentum while W converges slowly.

    Each iteration calls `damp_update`, enforces the constraint, and then calls `extrapolate_step`.
    All matrices have shape (source_count, dimension_count).
    """

    def __init__(self, constraint: OrthogonalityConstraint, unmixing: Array, sample_count: int) -> None:
        source_count = len(unmixing)
        has_few_samples = sample_count < compute_min_search_samples(source_count)
        self._limits_angle = has_few_samples and select_schedule(source_count).limits_fixed_point_step
        self._constraint = constraint
        self._iteration = 1
        self._damping = np.ones(source_count)
        self._previous_move = np.zeros_like(unmixing)
        self._previous_step_length = 0.0

    def damp_update(self, unmixing: Array, update: Array) -> Array:
        """Shorten each row's step by adding a multiple of w to its update, and give it the sign of w."""
        w = unmixing
        parallel = np.vecdot(update, w)
        if self._limits_angle:
            perpendicular = np.linalg.norm(update - parallel[:, None] * w, axis=1)
            deficit = np.maximum(SETTINGS.min_step_cotangent * perpendicular - np.abs(parallel), 0)
            update = update + np.copysign(deficit, parallel)[:, None] * w
        if self._iteration > SETTINGS.plain_iterations:
            update = update + ((self._damping - 1) * np.vecdot(update, w))[:, None] * w
        aligned: Array = np.copysign(1, parallel)[:, None] * update
        return aligned

    def measure_change(self, unmixing: Array, updated: Array) -> float:
        """Compute the largest 1 - cos by which a row would have moved without damping."""
        step = updated - unmixing
        return float((np.vecdot(step, step) / 2 * self._damping**2).max())

    def extrapolate_step(self, unmixing: Array, updated: Array) -> Array:
        """Adapt the damping to this step, and return the next W: `updated`, plus any momentum."""
        step, previous_move = updated - unmixing, self._previous_move
        step_length = np.vdot(step, step) ** 0.5
        if self._iteration >= SETTINGS.plain_iterations:
            squared_moves = np.vecdot(previous_move, previous_move)
            projections = np.vecdot(step, previous_move)
            self._adapt_damping(squared_moves, projections)
            keeps_direction = (
                projections.sum() > SETTINGS.slow_cosine * step_length * squared_moves.sum() ** 0.5
            )
            keeps_length = step_length > SETTINGS.slow_length_ratio * self._previous_step_length
            if keeps_direction and keeps_length:
                updated = self._constraint.enforce(updated + step + SETTINGS.momentum * previous_move)
        self._previous_move, self._previous_step_length = updated - unmixing, step_length
        self._iteration += 1
        return updated

    def _adapt_damping(self, squared_moves: Array, projections: Array) -> None:
        is_early = self._iteration < SETTINGS.search_iterations
        is_searching = is_early and squared_moves.max() > SETTINGS.search_squared_move
        is_oscillating = (projections < -squared_moves / 2) & (not is_searching)
        decayed = np.maximum(SETTINGS.damping_decay * self._damping, 1)
        self._damping = np.where(is_oscillating, SETTINGS.damping_growth * self._damping, decayed)
