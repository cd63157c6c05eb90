"""Simultaneous rotations of pairs of outputs."""

import numpy as np

from icasep.ica.optimize.jacobi import rotate_pairs, select_disjoint_pairs


def test_disjoint_pairs_get_givens_rotations():
    angles, gains = np.array([0.1, 0.7, 0.2, 0.3, -0.4, 0.5]), np.array([1, 9, 2, 3, 8, 7])
    expected = np.zeros((4, 4))
    for pair, angle in (([0, 2], 0.7), ([1, 3], -0.4)):
        expected[np.ix_(pair, pair)] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]

    rotation = rotate_pairs(np.eye(4), angles * select_disjoint_pairs(gains, 4))

    np.testing.assert_allclose(rotation, expected, atol=1e-12)
