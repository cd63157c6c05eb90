"""Small trained networks, whose weights are in `networks/`. `python -m training` writes them."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array

WEIGHTS_DIRECTORY = Path(__file__).with_name("networks")


class Network(NamedTuple):
    """An ensemble of perceptrons with two hidden layers. Weights have shape (member, input, output)."""

    feature_mean: Array
    feature_std: Array
    input_weights: Array
    input_bias: Array
    hidden_weights: Array
    hidden_bias: Array
    output_weights: Array
    output_bias: Array

    def compute_layers(self, features: Array) -> tuple[Array, Array, Array, Array]:
        """Compute the standardised input, both hidden layers, and the logits (member_count, row_count)."""
        inputs = ((features - self.feature_mean) / self.feature_std).clip(-5, 5).astype(np.float32)
        first = np.maximum(inputs @ self.input_weights + self.input_bias, 0)
        second = np.maximum(first @ self.hidden_weights + self.hidden_bias, 0)
        return inputs, first, second, (second @ self.output_weights + self.output_bias)[..., 0]

    def compute_logits(self, features: Array) -> Array:
        """Compute the members' mean logit for each row of `features`."""
        return np.asarray(self.compute_layers(features)[-1].mean(0))


@cache
def load_network(name: str) -> Network:
    with np.load(WEIGHTS_DIRECTORY / f"{name}.npz") as arrays:
        return Network(*(arrays[field].astype(np.float32) for field in Network._fields))
