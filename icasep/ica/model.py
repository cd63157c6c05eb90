"""A fitted model: sources = unmixing · transform(x - mean). A linear model has no transform."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, MappedSignal, Signal, StackedSignal
from icasep.registry import SPEAKER_MODEL_KINDS

PROBE_SAMPLE_COUNT = 16


class Transform(ABC):
    """The part of a model that is not a matrix: demixing filters, masks or inverse nonlinearities.

    A subclass is a dataclass that is listed in `registry.TRANSFORM_CLASSES`. Each of its fields is a numeric
    array, saved in `model.npz` under the `key` in the field's metadata.
    """

    kind: ClassVar[str]
    """The report's `model`."""
    requires_sample_rate: ClassVar[bool] = False
    """Whether it is valid only at the sample rate of its fit."""
    has_memory: ClassVar[bool] = True
    """Whether an output sample depends on input samples at other times."""
    commutes_with_filter: ClassVar[bool] = True
    """Whether a fit to filtered channels is valid for the unfiltered ones."""
    preserves_reverberation: ClassVar[bool] = True
    """Whether `inverse_transform` restores a source's whole image, including its reverberation."""
    suppresses_noise: ClassVar[bool] = False
    """Whether it leaves a residual, however many outputs it has."""

    @property
    def reference_gains(self) -> Array | None:
        """The gain from each output to its reference channel, of shape (channel_count, output_count).

        None unless each output is the image of its source at one channel.
        """
        return None

    @abstractmethod
    def apply(self, centered: Signal) -> Signal:
        """Map gap-free centred channels to outputs of the same length, in bounded memory."""

    def count_outputs(self, channel_count: int) -> int:
        """Run the transform on zeros, which also validates its arrays against `channel_count`."""
        probe = InMemorySignal(np.zeros((channel_count, PROBE_SAMPLE_COUNT)))
        return len(self.apply(probe).read(0, PROBE_SAMPLE_COUNT))

    @abstractmethod
    def inverse_transform(self, outputs: Signal) -> Signal:
        """Map outputs back to centred channels."""

    def inverse_transform_channel(self, outputs: Signal, channel: int) -> Signal:
        """Compute only the row `channel` of `inverse_transform`."""
        return MappedSignal(self.inverse_transform(outputs), lambda block: block[[channel]], 1)


@dataclass(frozen=True)
class Model:
    """A separation model, which gives unit-variance sources.

    Attributes
    ----------
    mean : ndarray of shape (channel_count,)
    unmixing : ndarray of shape (source_count, input_count)
        W. Its inputs are the centred channels, or the outputs of `transform`.
    mixing : ndarray of shape (channel_count, source_count)
        A.
    transform : Transform, optional
    """

    mean: Array
    unmixing: Array
    mixing: Array
    transform: Transform | None = None

    @property
    def kind(self) -> str:
        return "linear" if self.transform is None else self.transform.kind

    @property
    def has_speakers(self) -> bool:
        return self.kind in SPEAKER_MODEL_KINDS

    @property
    def requires_sample_rate(self) -> bool:
        return self.transform is not None and self.transform.requires_sample_rate

    @property
    def is_channel_used(self) -> Array:
        return np.asarray(self.mixing.any(1))

    @property
    def reference_channels(self) -> Array:
        """For each source, the index of the channel whose level and spectrum it has."""
        gains = None if self.transform is None else self.transform.reference_gains
        return np.asarray(np.abs(self.mixing if gains is None else gains @ self.unmixing.T).argmax(0))

    def unmix(self, mixture: Signal, dtype: DTypeLike = np.float64, *, may_have_gaps: bool = True) -> Signal:
        """Map a mixture of shape (channel_count, sample_count) to sources (source_count, sample_count).

        With `may_have_gaps`, a non-finite value in any used channel is NaN in every source.
        """
        if self.transform is not None:
            return self.unmix_transform_outputs(apply_transform(self.transform, mixture, self.mean), mixture)
        is_used = np.any(self.unmixing != 0, axis=0)
        sources = LinearTransformSignal(
            _select_channels(mixture, is_used), self.unmixing[:, is_used].astype(dtype), self.mean[is_used]
        )
        return MappedSignal(sources, _replace_infinities) if may_have_gaps else sources

    def unmix_transform_outputs(self, outputs: Signal, mixture: Signal) -> Signal:
        """Like `unmix`, given the transform's `outputs` for `mixture`."""
        sources = LinearTransformSignal(outputs, self.unmixing)
        return _GapPropagatingSignal(sources, _select_channels(mixture, self.is_channel_used))

    def remix(self, sources: Signal) -> Signal:
        """Map sources back to channels, with the mean restored."""
        if self.transform is None:
            centered: Signal = LinearTransformSignal(sources, self.mixing)
        else:
            centered = self.transform.inverse_transform(self._invert_unmixing(sources))
            centered = _GapPropagatingSignal(centered, sources)
        return MappedSignal(centered, lambda block: block + self.mean[:, None])

    def compute_residual(self, mixture: Signal, sources: Signal) -> Signal:
        """Subtract every source's image from the first source's reference channel."""
        channel = int(self.reference_channels[0])
        if self.transform is None:
            images: Signal = LinearTransformSignal(sources, self.mixing[[channel]])
        else:
            images = self.transform.inverse_transform_channel(self._invert_unmixing(sources), channel)
        centered = MappedSignal(mixture, lambda block: block[[channel]] - self.mean[channel], 1)
        return LinearTransformSignal(StackedSignal([centered, images]), np.array([[1.0, -1.0]]))

    def _invert_unmixing(self, sources: Signal) -> Signal:
        return LinearTransformSignal(MappedSignal(sources, replace_nonfinite), np.linalg.pinv(self.unmixing))


def estimate_mixing(source_covariance: Array, cross_covariance: Array) -> Array:
    """Regress the channels on the sources: A = E{x sᵀ} E{s sᵀ}⁺, of shape (channel_count, source_count)."""
    mixing: Array = np.linalg.lstsq(source_covariance, cross_covariance.T)[0].T
    return mixing


def apply_transform(transform: Transform, mixture: Signal, mean: Array) -> Signal:
    """Apply `transform` to the centred mixture, with zeros in its gaps."""
    return transform.apply(MappedSignal(mixture, lambda block: replace_nonfinite(block - mean[:, None])))


def _select_channels(signal: Signal, is_used: Array) -> Signal:
    """Drop the unused channels: one may be all NaN, and a zero weight does not remove NaN."""
    return signal if is_used.all() else MappedSignal(signal, lambda block: block[is_used], int(is_used.sum()))


def _replace_infinities(sources: Array) -> Array:
    is_finite = np.isfinite(sources[0])
    return sources if is_finite.all() else np.where(is_finite, sources, np.nan)


class _GapPropagatingSignal(Signal):
    """A signal that is NaN wherever any channel of `reference` is not finite."""

    def __init__(self, base: Signal, reference: Signal) -> None:
        self._base, self._reference = base, reference
        self.channel_count, self.sample_count = base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        is_finite = np.isfinite(self._reference.read(start, stop))
        block = self._base.read(start, stop)
        return block if is_finite.all() else np.where(is_finite.all(0), block, np.nan)
