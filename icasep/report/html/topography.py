"""The sources' spatial patterns: mixing weights in comparable units, and scalp maps.

The maps are interpolated with the thin-plate spline of F. L. Bookstein, "Principal Warps: Thin-Plate Splines
and the Decomposition of Deformations", IEEE Transactions on Pattern Analysis and Machine Intelligence, 1989.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel, compute_unit_factor

MAP_PIXELS = 128
MIN_ELECTRODE_COUNT = 4
# The map's radius, relative to that of the outermost electrode.
RADIUS_MARGIN = 1.04
# Keeps the spline's system nonsingular if two sensors have the same position.
REGULARIZATION = 1e-4


class ScalpMaps(NamedTuple):
    """Azimuthal equidistant projections from above, nose up. The ears and brow lie on the unit circle."""

    electrodes: list[tuple[str, float, float]]
    """The name, x and y of each."""
    radius: float
    fields: Array
    """Of shape (source_count, MAP_PIXELS, MAP_PIXELS), spanning ±`radius`. The strongest electrode is ±1."""


def normalize_channel_units(mixing: Array, channels: list[Channel]) -> Array:
    """Make the rows of `mixing`, of shape (channel_count, source_count), comparable.

    The channels of each physical quantity are converted to one unit, and scaled to a median row norm of 1.
    """
    groups, unit_factors = _group_by_quantity(channels)
    weights: Array = mixing * unit_factors[:, None]
    norms = np.linalg.norm(weights, axis=1)
    for group in set(groups[norms > 0]):
        weights[groups == group] /= np.median(norms[(groups == group) & (norms > 0)])
    return weights


def interpolate_scalp_maps(weights: Array, channels: list[Channel], positions: Array) -> ScalpMaps | None:
    """Interpolate each source's weights over the channels of the commonest quantity.

    Parameters
    ----------
    weights : ndarray of shape (channel_count, source_count)
    channels : list of Channel
    positions : ndarray of shape (channel_count, 3)
        Unit vectors, or NaN for a channel with no position.

    Returns
    -------
    ScalpMaps or None
        None if too few channels have a position.
    """
    groups, _ = _group_by_quantity(channels)
    is_used = np.isfinite(positions).all(1) & weights.any(1)
    is_used &= groups == np.bincount(groups[is_used], minlength=1).argmax()
    if is_used.sum() < MIN_ELECTRODE_COUNT:
        return None
    x, y, z = positions[is_used].T
    points = np.arccos(z.clip(-1, 1)) / (np.pi / 2) * np.exp(1j * np.arctan2(y, x))
    radius = max(1, RADIUS_MARGIN * float(np.abs(points).max()))

    coefficients = _fit_spline(points, weights[is_used] / np.abs(weights[is_used]).max(0).clip(1e-300))
    axis = np.linspace(-radius, radius, MAP_PIXELS)
    rows = [_compute_spline_basis(axis + 1j * row_y, points) @ coefficients for row_y in axis]
    names = [channel.name for channel in compress(channels, is_used)]
    electrodes = list(zip(names, points.real.tolist(), points.imag.tolist(), strict=True))
    return ScalpMaps(electrodes, radius, np.stack(rows).transpose(2, 0, 1))


def _group_by_quantity(channels: list[Channel]) -> tuple[Array, Array]:
    """For each channel, return the index of the first with a convertible unit, and the conversion factor."""
    channel_by_unit = {channel.unit: channel for channel in channels}
    conversion_by_unit = {
        unit: next(
            (index, factor)
            for index, other in enumerate(channels)
            if bool(other.unit) == bool(unit) and (factor := compute_unit_factor(channel, other))
        )
        for unit, channel in channel_by_unit.items()
    }
    indices, factors = zip(*(conversion_by_unit[channel.unit] for channel in channels), strict=True)
    return np.array(indices), np.array(factors)


def _compute_spline_basis(points: Array, knots: Array) -> Array:
    """Evaluate r² log r for each knot, then 1, x and y. Points in the plane are complex numbers."""
    r = np.abs(points[:, None] - knots).clip(1e-12)
    return np.asarray(np.c_[r**2 * np.log(r), np.ones(len(points)), points.real, points.imag])


def _fit_spline(knots: Array, values: Array) -> Array:
    """Solve for one column of coefficients per column of `values`."""
    knot_count = len(knots)
    basis = _compute_spline_basis(knots, knots) + REGULARIZATION * np.eye(knot_count, knot_count + 3)
    # The last three equations make the radial coefficients orthogonal to the affine terms.
    system = np.r_[basis, np.c_[basis[:, -3:].T, np.zeros((3, 3))]]
    coefficients: Array = np.linalg.lstsq(system, np.pad(values, ((0, 3), (0, 0))))[0]
    return coefficients
