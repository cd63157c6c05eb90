"""Gradient ascent with the Barzilai-Borwein step size and a non-monotone line search.

References
----------
J. Barzilai and J. M. Borwein, "Two-point step size gradient methods", IMA Journal of Numerical Analysis 8(1),
1988.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from icasep.dsp.arrays import Array
from icasep.ica.optimize.iteration import Iterate, StalledError
from icasep.ica.optimize.line_search import estimate_rounding_error, limit_step_size

# Long steps speed convergence although some overshoot, so a step need only beat the worst recent objective.
NONMONOTONE_WINDOW_LENGTH = 50
MAX_LINE_SEARCH_TRIALS = 30


def iterate_gradient_ascent(
    evaluate_objective: Callable[[Array], tuple[float, Array]],
    apply_step: Callable[[Array, Array], Array],
    unmixing: Array,
    compute_initial_step_size: Callable[[float], float] = lambda _: 1,
) -> Iterator[Iterate[Array]]:
    """Maximise an objective over W. Each iterate's change is the largest entry of the gradient.

    Parameters
    ----------
    evaluate_objective : callable
        Returns the objective and its gradient at W.
    apply_step : callable
        Returns the new W, given W and a step.
    unmixing : ndarray of shape (source_count, dimension_count)
        The initial W.
    compute_initial_step_size : callable, optional
        Returns the first step size, given the initial objective.
    """
    objective, gradient = evaluate_objective(unmixing)
    recent_objectives = deque([objective], maxlen=NONMONOTONE_WINDOW_LENGTH)
    step_size = compute_initial_step_size(objective)
    while True:
        step_size = limit_step_size(step_size, gradient)
        for _ in range(MAX_LINE_SEARCH_TRIALS):
            trial = apply_step(unmixing, step_size * gradient)
            objective, trial_gradient = evaluate_objective(trial)
            if objective >= min(recent_objectives) - estimate_rounding_error(objective):
                break
            step_size /= 2
        else:
            raise StalledError
        # The secant estimate of the inverse curvature. If the objective is not concave, the step doubles.
        slope_decrease = np.vdot(gradient, gradient - trial_gradient)
        step_size *= np.vdot(gradient, gradient) / slope_decrease if slope_decrease > 0 else 2
        unmixing, gradient = trial, trial_gradient
        recent_objectives.append(objective)
        yield Iterate(unmixing, np.abs(gradient).max(), objective)
