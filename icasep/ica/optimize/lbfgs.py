"""L-BFGS over relative steps W ← (I + E) W, preconditioned with the loss's approximate Hessian.

References
----------
P. Ablin, J.-F. Cardoso and A. Gramfort, "Faster independent component analysis by preconditioning with
Hessian approximations", IEEE Transactions on Signal Processing 66(15), 2018.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.optimize.iteration import Iterate, StalledError
from icasep.ica.optimize.line_search import estimate_rounding_error, limit_step_size
from icasep.ica.optimize.loss import Loss, LossDerivatives

MAX_CORRECTION_PAIRS = 10
# The Hessian changes slowly and only preconditions the steps, so most iterations reuse it.
HESSIAN_UPDATE_INTERVAL = 5
LBFGS_LINE_SEARCH_TRIALS = 3
NEWTON_LINE_SEARCH_TRIALS = 16
MIN_BACKTRACKING_FACTOR = 0.1
MAX_BACKTRACKING_FACTOR = 0.5
# Caps the convergence measure, since float32 resolves no step below about 1e-6 however sharp the loss is.
MAX_DECREMENT_PER_STEP = 50

type _CorrectionPairs = deque[tuple[Array, Array]]
"""Recent steps s, each with the change y in the gradient that it caused."""


class _AcceptedStep(NamedTuple):
    step: Array
    unmixing: Array
    derivatives: LossDerivatives


def iterate_lbfgs(loss: Loss, unmixing: Array, *, is_near_optimum: bool = False) -> Iterator[Iterate[Array]]:
    """Minimise `loss`, falling back on a Newton step whenever the L-BFGS direction fails.

    Each iterate's change is the largest Newton decrement of a pair of outputs. Its standard error is about
    1/√N for N samples.

    Parameters
    ----------
    loss : Loss
    unmixing : ndarray of shape (source_count, source_count)
        The initial W.
    is_near_optimum : bool
        Whether the first iterations and the Newton steps may reuse the Hessian too.
    """
    corrections: _CorrectionPairs = deque(maxlen=MAX_CORRECTION_PAIRS)
    current = loss.evaluate(unmixing)
    for iteration in count():
        if iteration < HESSIAN_UPDATE_INTERVAL:
            reuses_hessian = is_near_optimum
        else:
            reuses_hessian = iteration % HESSIAN_UPDATE_INTERVAL != 0
        hessian = current.hessian if reuses_hessian else None

        accepted = None
        if corrections:
            direction = _compute_lbfgs_direction(loss, current, corrections)
            accepted = _search_line(loss, unmixing, current, direction, LBFGS_LINE_SEARCH_TRIALS, hessian)
        if accepted is None:
            corrections.clear()
            direction = -loss.solve_newton_system(current.hessian, current.gradient)
            hessian = hessian if is_near_optimum else None
            accepted = _search_line(loss, unmixing, current, direction, NEWTON_LINE_SEARCH_TRIALS, hessian)
        if accepted is not None:
            gradient_change = accepted.derivatives.gradient - current.gradient
            step, unmixing, current = accepted
            if np.vdot(step, gradient_change) > 0:
                corrections.append((step, gradient_change))

        has_new_model = loss.update_model(
            unmixing, _compute_newton_decrement(loss, current) if accepted else 0
        )
        if has_new_model:
            current = loss.evaluate(unmixing)
        yield Iterate(unmixing, _compute_newton_decrement(loss, current), current.loss)
        if accepted is None and not has_new_model:
            raise StalledError


def _compute_newton_decrement(loss: Loss, current: LossDerivatives) -> float:
    step = np.abs(loss.solve_newton_system(current.hessian, current.gradient))
    return float(np.minimum(np.sqrt(step * np.abs(current.gradient)), MAX_DECREMENT_PER_STEP * step).max())


def _compute_lbfgs_direction(loss: Loss, current: LossDerivatives, corrections: _CorrectionPairs) -> Array:
    """Run the two-loop recursion, with the approximate Hessian in place of a multiple of the identity."""
    q, alphas = current.gradient, []
    for s, y in reversed(corrections):
        alphas.append(np.vdot(s, q) / np.vdot(s, y))
        q = q - alphas[-1] * y
    r = loss.solve_newton_system(current.hessian, q)
    for (s, y), alpha in zip(corrections, reversed(alphas), strict=True):
        beta = np.vdot(y, r) / np.vdot(s, y)
        r = r + (alpha - beta) * s
    return -r


def _search_line(
    loss: Loss,
    unmixing: Array,
    current: LossDerivatives,
    direction: Array,
    max_trials: int,
    hessian: Array | None,
) -> _AcceptedStep | None:
    """Backtrack along `direction` until the loss does not increase. Return None after `max_trials`."""
    step = direction * limit_step_size(1, direction)
    for _ in range(max_trials):
        trial_unmixing = loss.apply_step(unmixing, step)
        trial = loss.evaluate(trial_unmixing, hessian)
        if trial.loss <= current.loss + estimate_rounding_error(current.loss):
            return _AcceptedStep(step, trial_unmixing, trial)
        # Quadratic interpolation: the minimum of the parabola through both losses and the initial slope.
        predicted_decrease = -np.vdot(current.gradient, step)
        factor = np.nan_to_num(predicted_decrease / (2 * (trial.loss - current.loss + predicted_decrease)))
        step = step * np.clip(factor, MIN_BACKTRACKING_FACTOR, MAX_BACKTRACKING_FACTOR)
    return None
