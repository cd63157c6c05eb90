"""Memoryless separators: each output sample depends on one sample of the channels."""

from dataclasses import dataclass

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal


def multiply_per_sample(matrix: Array, samples: Array) -> Array:
    """Compute `matrix @ samples`, bit-identically for any division of the samples into blocks.

    The summation order of a BLAS matrix product depends on the shapes.
    """
    product: Array = np.vecdot(np.ascontiguousarray(matrix)[:, None], np.ascontiguousarray(samples.T))
    return product


@dataclass(frozen=True)
class Passthrough:
    """Copies the first `output_count` channels."""

    output_count: int

    def read_outputs(self, mixture: Signal, start: int, stop: int) -> Array:
        return mixture.read(start, stop)[: self.output_count].copy()


class MatrixSeparator:
    """y = W (x - mean), with W of shape (output_count, channel_count). Unassigned outputs have zero rows."""

    def __init__(self, unmixing: Array, mean: Array) -> None:
        self.unmixing = unmixing
        self.mean = mean
        self.is_channel_used = np.asarray(unmixing.any(0))
        self.assigned_outputs = np.flatnonzero(unmixing.any(1))
        """The indices of the outputs that contain a source."""
        self._used_unmixing = unmixing[:, self.is_channel_used].copy()
        self._used_mean = mean[self.is_channel_used, None]

    def read_outputs(self, mixture: Signal, start: int, stop: int) -> Array:
        centered = mixture.read(start, stop)[self.is_channel_used] - self._used_mean
        return multiply_per_sample(self._used_unmixing, centered)
