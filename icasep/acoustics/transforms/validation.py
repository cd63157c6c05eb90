"""Checks of a saved transform. Errors name an array by its key in `model.npz`, without the prefix."""

import numpy as np

from icasep.acoustics.frame_lengths import FRAME_LENGTHS
from icasep.dsp.arrays import Array

MAX_DECIMATION_FACTOR = 255


def require_shape(name: str, array: Array, *shape: int | None) -> None:
    """Require a finite array of this shape, in which None stands for any positive size."""
    has_shape = array.ndim == len(shape) and all(
        expected in (None, size) for size, expected in zip(array.shape, shape, strict=True)
    )
    if not (has_shape and array.size and np.isfinite(array).all()):
        raise ValueError(f"{name} must be finite and of shape {shape}, not {array.shape}")


def validate_frame_length(name: str, frame_length: Array) -> int:
    """Require a supported frame length, and return its number of frequency bins."""
    min_length, max_length = FRAME_LENGTHS[0], FRAME_LENGTHS[-1]
    if (
        frame_length.shape
        or frame_length.dtype.kind not in "iu"
        or not min_length <= frame_length <= max_length
    ):
        raise ValueError(f"{name} must be an integer from {min_length} to {max_length}")
    return int(frame_length) // 2 + 1


def require_decimation_factor(name: str, factor: Array) -> None:
    require_shape(name, factor)
    if factor not in range(1, MAX_DECIMATION_FACTOR + 1):
        raise ValueError(f"{name} must be an integer from 1 to {MAX_DECIMATION_FACTOR}, not {factor}")
