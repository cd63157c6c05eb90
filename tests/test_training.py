import numpy as np
from scipy.special import expit

from training.optimization import Example, TrainingSettings, train_network


def test_train_network_learns_nonlinear_boundary(rng):
    features = rng.normal(size=(100, 8, 2))
    examples = [Example(rows, rows.prod(1) > 0) for rows in features]
    network = train_network(
        examples, lambda logits, _: expit(logits), TrainingSettings(2, (16, 8), 15, 4, 0, 0)
    )
    rows = rng.normal(size=(200, 2))
    assert np.mean((network.compute_logits(rows) > 0) == (rows.prod(1) > 0)) > 0.9
