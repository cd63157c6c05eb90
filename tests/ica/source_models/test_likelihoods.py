"""The source models, and the gradients of their likelihoods."""

import numpy as np
import pytest
from helpers import synthetic
from helpers.equations import to_float32_signal

from icasep.dsp.arrays import normalize_rows
from icasep.ica.methods.infomax import ExtendedInfomaxLoss
from icasep.ica.source_models.adaptive_likelihood import AdaptiveLikelihood
from icasep.ica.source_models.density import ScoreFunctions
from icasep.ica.source_models.spacing_entropy import estimate_entropy


@pytest.mark.parametrize(
    ("distribution", "fisher_information", "entropy"),
    [("normal", 1, 1.4189), ("logistic", np.pi**2 / 9, 1.4046), ("laplace", 2, 1.3466)],
)
def test_density_model_matches_analytic_information_and_entropy(
    distribution, fisher_information, entropy, rng
):
    outputs = synthetic.standardize(getattr(rng, distribution)(size=(100_000, 1))).T.astype(np.float32)

    score = ScoreFunctions(outputs).compute_terms(outputs).score

    assert np.mean(score**2) == pytest.approx(fisher_information, rel=0.06)
    assert estimate_entropy(outputs)[0] == pytest.approx(entropy, abs=0.01)


@pytest.mark.parametrize("family", ["infomax", "density", "variance"])
def test_likelihood_gradient_matches_finite_differences(family, rng):
    sources = synthetic.load_audio_sources()
    noise = 0.05 * rng.normal(size=sources.shape) @ synthetic.generate_mixing_matrix(rng, 3)
    signal = to_float32_signal((sources + noise).T)
    unmixing = normalize_rows(np.eye(3) + 0.1 * rng.normal(size=(3, 3)))
    step = 1e-3 * rng.normal(size=(3, 3))
    if family == "infomax":
        loss = ExtendedInfomaxLoss(signal, unmixing)
    else:
        loss = AdaptiveLikelihood(signal, unmixing, family, frame_length=256)

    forward = loss.evaluate(loss.apply_step(unmixing, step)).loss
    backward = loss.evaluate(loss.apply_step(unmixing, -step)).loss

    assert (forward - backward) / 2 == pytest.approx(
        np.vdot(loss.evaluate(unmixing).gradient, step), rel=0.01
    )
