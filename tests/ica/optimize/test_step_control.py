"""Momentum in a fixed-point iteration."""

import numpy as np
import pytest

from icasep.dsp.arrays import normalize_rows
from icasep.ica.optimize.orthogonalization import OrthogonalityConstraint
from icasep.ica.optimize.step_control import StepControl


@pytest.mark.parametrize(("contraction", "expects_momentum"), [(0.3, False), (0.9, True)])
def test_step_control_adds_momentum_only_to_slow_convergence(contraction, expects_momentum):
    constraint, w = OrthogonalityConstraint(np.empty((0, 2)), normalize_rows), np.array([[0.8, 0.6]])
    step_control = StepControl(constraint, w, sample_count=1000)

    for _ in range(8):
        w_new = constraint.enforce(step_control.damp_update(w, w * [1, contraction]))
        w = step_control.extrapolate_step(w, w_new)

    plain_tangent = 0.75 * contraction**8
    assert (w_new[0, 1] / w_new[0, 0] != pytest.approx(plain_tangent)) == expects_momentum
