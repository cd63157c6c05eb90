"""JADE's cumulant operator."""

import numpy as np
from helpers.equations import to_float32_signal

from icasep.ica.methods.jade import compute_cumulant_operator


def test_cumulant_operator_has_eigenvalues_of_cumulant_tensor(whitened):
    z, identity = whitened, np.eye(3)
    moments = np.einsum("it,jt,kt,lt->ijkl", z, z, z, z) / z.shape[1]
    pairings = ("ij,kl", "ik,jl", "il,jk")
    cumulants = moments - sum(np.einsum(f"{pairing}->ijkl", identity, identity) for pairing in pairings)
    expected = np.linalg.eigvalsh(cumulants.reshape(9, 9))

    eigenvalues = np.linalg.eigvalsh(compute_cumulant_operator(to_float32_signal(z)))

    np.testing.assert_allclose(eigenvalues, expected[np.abs(expected) > 1e-9], atol=1e-4)
