"""The base of the transforms whose outputs are source images: each source as one microphone recorded it."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from icasep.acoustics.frame_lengths import create_stft
from icasep.acoustics.transforms.validation import require_shape, validate_frame_length
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import apply_bin_matrices
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.stft import Stft, StftFilteredSignal
from icasep.ica.model import Transform


def apply_filters(signal: Signal, stft: Stft, filters: Array) -> Signal:
    """Multiply the STFT of a signal by `filters`, of shape (output_count, channel_count, bin_count)."""
    return StftFilteredSignal(signal, stft, partial(apply_bin_matrices, filters), len(filters))


@dataclass(frozen=True)
class SourceImageTransform(Transform):
    """Selects the linearly independent channels ("microphones"), and separates them in the STFT domain.

    Attributes
    ----------
    selection : ndarray of shape (microphone_count, channel_count)
    expansion : ndarray of shape (channel_count, microphone_count)
    frame_length : ndarray of shape ()
        In samples.
    responses : ndarray of shape (microphone_count, source_count, bin_count)
        The relative transfer function from each output to each microphone.
    """

    requires_sample_rate = True

    selection: Array = field(metadata={"key": "front_selection"})
    expansion: Array = field(metadata={"key": "front_placement"})
    frame_length: Array = field(metadata={"key": "front_frame"})
    responses: Array = field(metadata={"key": "front_responses"})

    def __post_init__(self) -> None:
        require_shape("selection", self.selection, None, None)
        require_shape("placement", self.expansion, *self.selection.shape[::-1])
        bin_count = validate_frame_length("frame", self.frame_length)
        require_shape("responses", self.responses, len(self.selection), None, bin_count)

    @property
    def source_count(self) -> int:
        return int(self.responses.shape[1])

    @property
    def reference_microphones(self) -> Array:
        """The index of the microphone at which each output's response is 1."""
        return np.asarray(np.median(np.abs(self.responses - 1), axis=2).argmin(0))

    @property
    def reference_gains(self) -> Array:
        indices = self.reference_microphones
        return np.asarray(self.expansion[:, indices] * (self.selection[indices].T != 0))

    def apply(self, centered: Signal) -> Signal:
        return self._separate_sources(self._extract_microphones(centered))

    def inverse_transform(self, outputs: Signal) -> Signal:
        return LinearTransformSignal(self._apply_responses(outputs, slice(None)), self.expansion)

    def inverse_transform_channel(self, outputs: Signal, channel: int) -> Signal:
        index = int(np.abs(self.expansion[channel]).argmax())
        microphone = slice(index, index + 1)
        return LinearTransformSignal(
            self._apply_responses(outputs, microphone), self.expansion[[channel], microphone]
        )

    def _extract_microphones(self, centered: Signal) -> Signal:
        return LinearTransformSignal(centered, self.selection)

    @abstractmethod
    def _separate_sources(self, microphones: Signal) -> Signal: ...

    def _apply_responses(self, outputs: Signal, microphones: slice) -> Signal:
        """Sum the images of the outputs at these microphones."""
        return apply_filters(outputs, create_stft(self.frame_length), self.responses[microphones])
