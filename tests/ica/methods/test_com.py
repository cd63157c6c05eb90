"""The closed-form rotation angles of CoM1 and CoM2, and their sweeps."""

import numpy as np
import pytest
from helpers.equations import to_float32_signal

import icasep
from icasep.ica.methods import com1, com2
from icasep.ica.optimize.jacobi import PairCumulants, compute_pair_cumulants

METHODS = [pytest.param(com1, 1, id="com1"), pytest.param(com2, 2, id="com2")]
GRID_ANGLES = np.linspace(0, np.pi / 2, 200)


@pytest.mark.parametrize(("method", "exponent"), METHODS)
def test_optimal_angle_matches_grid_search_on_samples(method, exponent, whitened, unmixing):
    def compute_contrast(angle):
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        y = rotation @ unmixing[:2] @ whitened
        return np.sum(np.abs(np.mean(y**4, axis=1) - 3) ** exponent)

    _, pairs = compute_pair_cumulants(to_float32_signal(whitened), unmixing)
    angle = method.compute_optimal_angles(pairs)[0]

    assert compute_contrast(angle) >= max(map(compute_contrast, GRID_ANGLES)) - 1e-6


@pytest.mark.parametrize(("method", "exponent"), METHODS)
def test_optimal_angle_matches_grid_search_on_arbitrary_cumulants(method, exponent, rng):
    values = rng.normal(size=(5, 3000)) * rng.choice([0, 1e-3, 1, 1, 1, 30], (5, 3000))
    pairs = PairCumulants(m=values[0], s=values[1] + 1j * values[2], d=values[3] + 1j * values[4])

    def compute_contrasts(angles):
        return np.sum(np.abs(pairs.predict_kurtoses(angles)) ** exponent, axis=0)

    grid_maxima = compute_contrasts(GRID_ANGLES[:, None]).max(0)

    assert (compute_contrasts(method.compute_optimal_angles(pairs)) >= grid_maxima * (1 - 1e-6)).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["com1", "com2"])
def test_sweeps_never_lower_contrast(method):
    for seed in range(8):
        result = icasep.separate(np.random.default_rng(seed).standard_t(30, size=(400, 8)), method)

        assert result.converged
        assert (np.diff([entry["objective"] for entry in result.report["history"]]) > -1e-5).all()
