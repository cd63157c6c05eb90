"""The models of `sparse`: more sources than channels, each with a fixed real direction."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from icasep.acoustics.local_gaussian.model import FeatureExponents, LocalGaussianModel, LocalGaussianSettings
from icasep.acoustics.local_gaussian.separation import SeparatedSignal
from icasep.acoustics.transforms.validation import require_shape
from icasep.dsp.arrays import Array
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.ica.model import Transform

MAX_SOURCE_COUNT = 12
MIN_FRAME_SAMPLES = 16
MAX_FRAME_SAMPLES = 16_384


@dataclass(frozen=True)
class DirectionalTransform(Transform):
    """Separation by the local Gaussian model. No method fits this base kind; it exists to apply saved models.

    Attributes
    ----------
    whitening : ndarray of shape (dimension_count, channel_count)
    directions : ndarray of shape (dimension_count, source_count)
        Columns of unit norm, in the whitened space.
    mixing : ndarray of shape (channel_count, source_count)
        The same directions in the channels.
    frame_length : ndarray of shape ()
        In samples.
    """

    kind = "sparse"
    settings: ClassVar = LocalGaussianSettings(
        neighborhood_iterations=4,
        refinement_count=2,
        bin_iterations=3,
        context_frames=32,
        max_context_samples=1 << 16,
        prior_exponents=FeatureExponents(local=0.4, band=0.4, context=0.4),
        final_exponents=FeatureExponents(local=0.75, band=0.3, context=0.25),
    )

    whitening: Array = field(metadata={"key": "front_whitening"})
    directions: Array = field(metadata={"key": "front_directions"})
    mixing: Array = field(metadata={"key": "front_mixing"})
    frame_length: Array = field(metadata={"key": "front_frame"})

    def __post_init__(self) -> None:
        require_shape("whitening", self.whitening, None, None)
        dimension_count, channel_count = self.whitening.shape
        require_shape("directions", self.directions, dimension_count, None)
        source_count = self.directions.shape[1]
        if not dimension_count < source_count <= MAX_SOURCE_COUNT:
            raise ValueError(f"directions must have {dimension_count + 1} to {MAX_SOURCE_COUNT} columns")
        require_shape("mixing", self.mixing, channel_count, source_count)
        if self.frame_length.shape or not MIN_FRAME_SAMPLES <= self.frame_length <= MAX_FRAME_SAMPLES:
            raise ValueError(f"frame must be a number from {MIN_FRAME_SAMPLES} to {MAX_FRAME_SAMPLES}")

    @property
    def model(self) -> LocalGaussianModel:
        return LocalGaussianModel(
            self.directions, self.directions[:, :0], int(self.frame_length), self.settings
        )

    def apply(self, centered: Signal) -> Signal:
        return SeparatedSignal(LinearTransformSignal(centered, self.whitening, dtype=np.float32), self.model)

    def inverse_transform(self, outputs: Signal) -> Signal:
        return LinearTransformSignal(outputs, self.mixing)


@dataclass(frozen=True)
class PannedTransform(DirectionalTransform):
    """A mix without reverberation. Its variance prior also uses transients and repetition."""

    kind = "panned"
    settings = LocalGaussianSettings(
        neighborhood_iterations=2,
        refinement_count=2,
        bin_iterations=2,
        context_frames=128,
        max_context_samples=1 << 18,
        prior_exponents=FeatureExponents(band=0.3, context=0.3, transient=0.6, repetition=0.4),
        final_exponents=FeatureExponents(band=0.15, context=0.15, repetition=0.85),
    )


@dataclass(frozen=True)
class ReverberantPannedTransform(PannedTransform):
    """A mix with diffuse reverberation, which is excluded from the sources.

    Attributes
    ----------
    diffuse_factor : ndarray of shape (dimension_count, column_count)
        As in `LocalGaussianModel`.
    """

    kind = "panned_with_reverb"
    suppresses_noise = True
    # Reverberation makes a single time-frequency bin weak evidence.
    settings = PannedTransform.settings._replace(
        refinement_count=3,
        bin_iterations=1,
        prior_exponents=FeatureExponents(local=0.25, band=0.15, context=0.25, transient=0.8),
        final_exponents=FeatureExponents(band=0.1, context=0.15, repetition=0.6),
    )

    diffuse_factor: Array = field(metadata={"key": "front_diffuse"})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_shape("diffuse", self.diffuse_factor, len(self.directions), None)

    @property
    def model(self) -> LocalGaussianModel:
        return super().model._replace(diffuse_factor=self.diffuse_factor)
