"""The iteration loop."""

import numpy as np
import pytest

from icasep.ica.optimize.iteration import Iterate, IterationRunner, StalledError


def iterate_until_stalled():
    yield Iterate(np.ones(1), 1, 0)
    raise StalledError


@pytest.mark.parametrize(
    ("iterates", "status", "iteration_count"),
    [
        ([Iterate(np.ones(1), 1e-9, 0), Iterate(np.zeros(1), 0, 0)], "converged", 1),
        ([Iterate(np.ones(1), 1, 0)] * 9, "iteration_limit", 3),
        ([Iterate(np.ones(1), 1, 0), Iterate(np.full(1, np.nan), 0, 0)], "diverged", 1),
        (iterate_until_stalled(), "stalled", 1),
    ],
)
def test_runner_returns_last_finite_state_and_status(iterates, status, iteration_count):
    runner = IterationRunner(tol=1e-6, max_iter=3)

    assert runner.run(iter(iterates), np.zeros(1), sample_count=10) == (1, status)
    assert len(runner.history) == iteration_count
