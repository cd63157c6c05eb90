"""Moving sums and averages along the axes of an array."""

import math

import numpy as np

from icasep.dsp.arrays import Array


def compute_moving_sum(values: Array, axis: int, width: int, *, mirrored: bool = False) -> Array:
    """Sum a window of `width` elements centred on each element along `axis`. The shape is unchanged.

    The ends are padded with zeros or, if `mirrored`, by symmetric reflection. The window is built by repeated
    doubling, because the rounding error of a cumulative sum would exceed the smallest values.
    """
    length = values.shape[axis]
    if width == 3 and length > 1:
        return _compute_three_point_sum(np.ascontiguousarray(values), axis, mirrored)
    values = values.swapaxes(0, axis)
    padded = np.zeros_like(values, shape=(length + width - 1, *values.shape[1:]))
    padded[width // 2 :][:length] = values
    if mirrored:
        indices = np.pad(np.arange(length), (width // 2, (width - 1) // 2), "symmetric")
        for padding in (slice(width // 2), slice(width // 2 + length, None)):
            padded[padding] = values[indices[padding]]
    sums, summed_width = padded, 1
    for bit in f"{width:b}"[1:]:
        sums, summed_width = sums[:-summed_width] + sums[summed_width:], 2 * summed_width
        if bit == "1":
            sums = sums[:-1]
            sums += padded[summed_width:]
            summed_width += 1
    return sums.swapaxes(0, axis)


def _compute_three_point_sum(values: Array, axis: int, mirrored: bool) -> Array:
    """Sum over the flattened array, which is fast however short its rows are, then recompute the edges."""
    stride = math.prod(values.shape[axis:][1:])
    sums = np.empty_like(values)
    flat, interior = values.ravel(), sums.ravel()[stride:-stride]
    np.add(flat[: -2 * stride], flat[2 * stride :], out=interior)
    interior += flat[stride:-stride]
    inputs, outputs = values.swapaxes(0, axis), sums.swapaxes(0, axis)
    edge_weight = 2 if mirrored else 1
    outputs[0] = edge_weight * inputs[0] + inputs[1]
    outputs[-1] = edge_weight * inputs[-1] + inputs[-2]
    return sums


def compute_moving_average(values: Array, half_width: int, axes: tuple[int, ...] = (-2,)) -> Array:
    """Average 2 · half_width + 1 elements along each of `axes`, by default the frequency axis of spectra.

    The ends are reflected, which makes the smoothing operator symmetric.
    """
    if not half_width:
        return values
    width = 2 * half_width + 1
    for axis in axes:
        values = compute_moving_sum(values, axis, width, mirrored=True)
    values *= np.float32(1 / width ** len(axes))
    return values
