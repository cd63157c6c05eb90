"""Training of a `Network` by AdamW with a linear decay of the learning rate."""

from collections.abc import Callable, Sequence
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np

from icasep.acoustics.detection.network import Network
from icasep.dsp.arrays import Array

LEARNING_RATE = 4e-3


class Example(NamedTuple):
    """One scene, with one row per candidate."""

    features: Array
    targets: Array


class TrainingSettings(NamedTuple):
    member_count: int
    layer_sizes: tuple[int, int]
    epoch_count: int
    batch_size: int
    weight_decay: float
    input_noise: float
    """The standard deviation of noise that is added to the standardised features."""


def train_network(
    examples: Sequence[Example], activate: Callable[[Array, Array], Array], settings: TrainingSettings
) -> Network:
    """Minimise the cross-entropy. `activate` maps logits, and each example's row count, to probabilities."""
    rng = np.random.default_rng(0)
    features = np.vstack([example.features for example in examples])
    parameters = []
    for input_size, output_size in pairwise((features.shape[1], *settings.layer_sizes, 1)):
        weights = rng.standard_normal((settings.member_count, input_size, output_size), np.float32)
        parameters += [weights / input_size**0.5, np.zeros_like(weights[:, :1])]
    network = Network(features.mean(0), features.std(0) + 1e-3, *parameters)
    moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(settings.epoch_count)])
    batches = list(batched(order, settings.batch_size, strict=False))
    noise = (
        settings.input_noise
        * network.feature_std
        * rng.standard_normal((8192, features.shape[1]), np.float32)
    )
    for step, indices in enumerate(batches, 1):
        features, targets = map(np.concatenate, zip(*(examples[index] for index in indices), strict=True))
        *layers, logits = network.compute_layers(
            features + noise[rng.integers(len(noise), size=len(features))]
        )
        row_counts = np.array([len(examples[index].targets) for index in indices])
        errors = (activate(logits, row_counts) - targets).astype(np.float32)
        rate = LEARNING_RATE * (1 - step / len(batches))
        gradients = _backpropagate(layers, parameters[::2], errors[..., None])
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            direction = mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step) + 1e-12)
            parameter -= rate * (direction + settings.weight_decay * parameter)
    return network


def _backpropagate(layers: list[Array], weights: list[Array], errors: Array) -> list[Array]:
    """Compute the gradients of each layer's weights and bias, from the input of each and the output error."""
    gradients: list[Array] = []
    for index in reversed(range(len(layers))):
        gradients = [layers[index].mT @ errors, errors.sum(1, keepdims=True), *gradients]
        if index:
            errors = errors @ weights[index].mT * (layers[index] > 0)
    return gradients
