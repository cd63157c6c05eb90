"""Orthogonal joint diagonalisation."""

from itertools import islice, pairwise

import numpy as np

from icasep.dsp.arrays import orthogonalize_symmetric
from icasep.ica.optimize.joint_diagonalization import OffDiagonalLoss
from icasep.ica.optimize.lbfgs import iterate_lbfgs


def test_joint_diagonalization_descends_monotonically_to_common_eigenvectors(rng):
    eigenvectors, initial_unmixing = (orthogonalize_symmetric(rng.normal(size=(6, 6))) for _ in range(2))
    loss = OffDiagonalLoss(eigenvectors.T * rng.normal(size=(5, 1, 6)) @ eigenvectors)

    iterates = list(islice(iterate_lbfgs(loss, initial_unmixing), 25))

    assert all(later.objective <= earlier.objective + 1e-12 for earlier, later in pairwise(iterates))
    np.testing.assert_allclose(np.abs(iterates[-1].state @ eigenvectors.T).max(1), 1, atol=1e-9)
