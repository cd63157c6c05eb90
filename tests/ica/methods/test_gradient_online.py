"""The online gradient rule."""

import numpy as np
from helpers import synthetic
from helpers.equations import to_float32_signal

from icasep.dsp.arrays import normalize_rows
from icasep.dsp.signal import InMemorySignal
from icasep.ica.methods.gradient_online import GAMMA_TIME_CONSTANT_SAMPLES, iterate_batches
from icasep.ica.optimize.contrasts import KurtosisContrast, LogCoshContrast


def test_online_update_matches_equation_for_one_sample(whitened, unmixing):
    w, z, gamma, learning_rate = unmixing[:1], whitened[:, 0], np.array([0.3]), 1e-4
    y = w[0] @ z

    batches = iterate_batches(
        KurtosisContrast(), InMemorySignal(whitened), w, gamma, learning_rate, batch_size=1
    )
    new_w, new_gamma = next(batches)

    np.testing.assert_allclose(new_w, normalize_rows(w + learning_rate * z * y**3), atol=1e-6)
    np.testing.assert_allclose(new_gamma, gamma + ((y**4 - 3) / 4 - gamma) / GAMMA_TIME_CONSTANT_SAMPLES)


def test_online_update_tracks_rotating_mixture(rng):
    first, second = synthetic.generate_laplacian(rng, 2, 100_000).T
    angles = np.linspace(0, 1.2, 100_000)
    cos, sin = np.cos(angles), np.sin(angles)
    mixture = to_float32_signal(np.array([cos * first - sin * second, sin * first + cos * second]))

    batches = iterate_batches(
        LogCoshContrast(), mixture, np.eye(2), np.zeros(2), learning_rate=0.3, batch_size=100
    )
    estimated_angles = np.array([np.arctan2(w[0, 1], w[0, 0]) for w, _ in batches])

    assert np.abs(estimated_angles - angles[99::100])[100:].mean() < 0.07
