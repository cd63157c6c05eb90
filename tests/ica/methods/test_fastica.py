"""FastICA against its equation and against scikit-learn."""

import numpy as np
import pytest
from helpers import synthetic
from helpers.equations import CONTRAST_EQUATIONS, to_float32_signal, whiten_mixture
from sklearn.decomposition import FastICA

import icasep
from icasep.ica.methods.fastica import compute_fastica_update, iterate_fastica
from icasep.ica.optimize.contrasts import create_contrast
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.optimize.projection_pursuit import run_projection_pursuit


def run_fastica(whitened, unmixing, runner, contrast="logcosh", orthogonalization="symmetric"):
    signal = to_float32_signal(whitened)
    return run_projection_pursuit(
        iterate_fastica, create_contrast(contrast), signal, unmixing, runner, orthogonalization
    )


@pytest.mark.parametrize(("name", "alpha"), CONTRAST_EQUATIONS)
def test_fastica_update_matches_equation(name, alpha, whitened, unmixing):
    z, (_, g, g_prime) = whitened, CONTRAST_EQUATIONS[name, alpha]
    expected = [np.mean(z * g(w @ z), axis=1) - np.mean(g_prime(w @ z)) * w for w in unmixing]

    update = compute_fastica_update(create_contrast(name, alpha), to_float32_signal(z), unmixing)

    np.testing.assert_allclose(update, expected, atol=1e-5)


@pytest.mark.parametrize(("contrast", "fun"), [("logcosh", "logcosh"), ("exp", "exp"), ("kurtosis", "cube")])
@pytest.mark.parametrize(
    ("orthogonalization", "algorithm"), [("symmetric", "parallel"), ("deflation", "deflation")]
)
def test_fastica_matches_scikit_learn_from_same_start(
    contrast, fun, orthogonalization, algorithm, whitened, unmixing
):
    result = run_fastica(whitened, unmixing, IterationRunner(1e-10, 100), contrast, orthogonalization)
    reference = FastICA(algorithm=algorithm, fun=fun, whiten=False, w_init=unmixing, tol=1e-10).fit(
        whitened.T
    )

    np.testing.assert_allclose(np.abs(result.state @ reference.components_.T), np.eye(3), atol=1e-4)


def test_fastica_escapes_saddle_point(rng):
    # With these symmetries, the rotation by 45° is an exact fixed point.
    sources = synthetic.generate_laplacian(rng, 2, 3000)
    swapped = sources[:, ::-1]
    whitened = whiten_mixture(np.vstack([sources, swapped, sources * [1, -1], swapped * [1, -1]]))
    saddle_point = np.array([[1, 1], [1, -1]]) / np.sqrt(2)

    result = run_fastica(whitened, saddle_point, IterationRunner(1e-4, 50))

    assert np.abs(result.state).max(1).min() > 0.999


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fastica_damping_converges_where_plain_iteration_oscillates():
    oscillating_count = converged_count = 0
    for seed in range(30):
        whitened = whiten_mixture(np.random.default_rng(seed).standard_t(12, size=(150, 3)))
        if FastICA(whiten=False, w_init=np.eye(3), max_iter=500).fit(whitened.T).n_iter_ == 500:
            oscillating_count += 1
            converged_count += run_fastica(whitened, np.eye(3), IterationRunner(1e-4, 500)).converged

    assert converged_count == oscillating_count > 0


def test_fastica_reaches_fixed_point_with_correlated_envelopes(rng):
    envelope = np.exp(0.4 * rng.normal(size=(400, 1))).repeat(1000, axis=0)
    mixture = synthetic.mix_sources(rng, envelope * synthetic.generate_nonstationary(rng, 4, len(envelope)))

    default, exact = (icasep.separate(mixture, "fastica", tol=tol).sources for tol in (None, 1e-11))

    assert synthetic.compute_sdr(exact, default).min() > 70
