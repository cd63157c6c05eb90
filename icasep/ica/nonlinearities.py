"""The transform of a post-nonlinear model: one increasing curve per channel that undoes its distortion."""

from dataclasses import dataclass, field

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.signal import MappedSignal, Signal
from icasep.ica.model import Transform

# The curves are extended on each side by this many times the range of their knots.
EXTRAPOLATION_RATIO = 1e3


@dataclass(frozen=True)
class InverseNonlinearities(Transform):
    """Piecewise linear inverses of the sensors' nonlinearities.

    Attributes
    ----------
    channel_indices : ndarray of shape (used_count,)
        The channels that are used. Any others are constant, or linear combinations of these.
    knots : ndarray of shape (used_count, knot_count)
        Strictly increasing sensor values.
    values : ndarray of shape (used_count, knot_count)
        The undistorted value at each knot, also strictly increasing.
    expansion : ndarray of shape (channel_count, used_count)
        Every channel as a combination of the used ones.
    """

    kind = "pnl"
    has_memory = False
    commutes_with_filter = False

    channel_indices: Array = field(metadata={"key": "front_channels"})
    knots: Array = field(metadata={"key": "front_knots"})
    values: Array = field(metadata={"key": "front_values"})
    expansion: Array = field(metadata={"key": "front_expansion"})

    def __post_init__(self) -> None:
        if not (self._has_valid_layout() and _is_increasing(self.knots) and _is_increasing(self.values)):
            raise ValueError(
                "the sensor curves must be strictly increasing tables, one for each channel used"
            )

    def apply(self, centered: Signal) -> Signal:
        knots, values = self._extrapolate_curves()
        return MappedSignal(
            centered, lambda x: interpolate_curves(x[self.channel_indices], knots, values), len(knots)
        )

    def inverse_transform(self, outputs: Signal) -> Signal:
        knots, values = self._extrapolate_curves()
        return MappedSignal(
            outputs, lambda y: self.expansion @ interpolate_curves(y, values, knots), len(self.expansion)
        )

    def _has_valid_layout(self) -> bool:
        indices = self.channel_indices
        return bool(
            self.knots.ndim == self.expansion.ndim == 2
            and self.knots.shape == self.values.shape
            and indices.shape == self.knots.shape[:1] == self.expansion.shape[1:]
            and indices.dtype.kind in "iu"
            and np.all((indices >= 0) & (indices < len(self.expansion)))
            and self.knots.shape[1] > 1
        )

    def _extrapolate_curves(self) -> tuple[Array, Array]:
        """Return the knots and values with a distant point added at each end.

        The slope there is at most the curve's mean slope, since the inverse of a saturation ends steeply.
        """
        knot_range = np.ptp(self.knots, axis=1, keepdims=True)
        mean_slopes = np.ptp(self.values, axis=1, keepdims=True) / knot_range
        end_slopes = np.minimum((np.diff(self.values) / np.diff(self.knots))[:, [0, -1]], mean_slopes)
        extensions = EXTRAPOLATION_RATIO * knot_range * [-1, 1]
        end_knots = self.knots[:, [0, -1]] + extensions
        end_values = self.values[:, [0, -1]] + extensions * end_slopes
        return (
            np.c_[end_knots[:, 0], self.knots, end_knots[:, 1]],
            np.c_[end_values[:, 0], self.values, end_values[:, 1]],
        )


def interpolate_curves(samples: Array, knots: Array, values: Array) -> Array:
    """Map each row of `samples` through the piecewise linear curve in that row of `knots` and `values`."""
    return np.array([np.interp(*rows) for rows in zip(samples, knots, values, strict=True)])


def _is_increasing(table: Array) -> bool:
    return bool(np.isfinite(table).all() and np.all(np.diff(table) > 0))
