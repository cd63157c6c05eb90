"""The models of `room`, preceded by WPE dereverberation."""

from dataclasses import dataclass, field

import numpy as np

from icasep.acoustics import wpe
from icasep.acoustics.transforms.postfilter import PostfilterTransform
from icasep.acoustics.transforms.source_image import SourceImageTransform
from icasep.acoustics.transforms.spatial_wiener import SpatialWienerTransform
from icasep.acoustics.transforms.validation import (
    require_decimation_factor,
    require_shape,
    validate_frame_length,
)
from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.ica.model import Transform


@dataclass(frozen=True)
class _DereverberatedTransform(SourceImageTransform):
    """Removes late reverberation from the microphones before they are separated.

    Attributes
    ----------
    prediction_filters : ndarray of shape (wpe_bin_count, microphone_count, microphone_count * tap_count)
    prediction_decimation_factor : ndarray of shape ()
        The input's sample rate over that at which the prediction filters were fitted.
    """

    preserves_reverberation = False

    prediction_filters: Array = field(metadata={"key": "front_prediction"})
    prediction_decimation_factor: Array = field(metadata={"key": "front_prediction_step"})

    def __post_init__(self) -> None:
        super().__post_init__()
        microphone_count = len(self.selection)
        require_shape("prediction", self.prediction_filters, None, microphone_count, None)
        require_decimation_factor("prediction_step", self.prediction_decimation_factor)
        bin_count, _, predictor_count = self.prediction_filters.shape
        validate_frame_length("the frame length of prediction", np.array(2 * bin_count - 2))
        if predictor_count % microphone_count:
            raise ValueError(
                f"prediction must have a multiple of {microphone_count} columns, not {predictor_count}"
            )

    def _extract_microphones(self, centered: Signal) -> Signal:
        microphones = super()._extract_microphones(centered)
        return wpe.apply_wpe(microphones, self.prediction_filters, int(self.prediction_decimation_factor))


@dataclass(frozen=True)
class DereverberatedPostfilterTransform(_DereverberatedTransform, PostfilterTransform):
    kind = "dry_voices"


@dataclass(frozen=True)
class DereverberatedSpatialWienerTransform(_DereverberatedTransform, SpatialWienerTransform):
    kind = "dry_crowd"


def prepend_dereverberation(
    transform: Transform | None, prediction_filters: Array, decimation_factor: int
) -> SourceImageTransform:
    """Extend a transform that was fitted to dereverberated microphones, so that it applies to the input."""
    transform_class = (
        DereverberatedPostfilterTransform
        if isinstance(transform, PostfilterTransform)
        else DereverberatedSpatialWienerTransform
    )
    return transform_class(
        **vars(transform),
        prediction_filters=prediction_filters,
        prediction_decimation_factor=np.array(decimation_factor),
    )
