"""The Hérault-Jutten rule."""

import numpy as np
from helpers.equations import to_float32_signal

from icasep.ica.methods.hj import ODD_FUNCTIONS, compute_feedback_update


def test_feedback_update_matches_equation(whitened):
    feedback = np.array([[0, 0.2, -0.1], [0.3, 0, 0.1], [0.1, -0.2, 0]])
    y = np.linalg.solve(np.eye(3) + feedback, whitened)
    expected = [[0 if i == j else np.mean(y[i] ** 3 * np.arctan(y[j])) for j in range(3)] for i in range(3)]

    f, g = ODD_FUNCTIONS["cube"], ODD_FUNCTIONS["arctan"]
    update = compute_feedback_update(f, g, to_float32_signal(whitened), feedback)

    np.testing.assert_allclose(update, expected, atol=1e-5)
