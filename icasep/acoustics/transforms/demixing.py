"""Linear demixing filters in the STFT domain: the model of `auxiva` and `ilrma`."""

from dataclasses import dataclass, field

import numpy as np

from icasep.acoustics.frame_lengths import create_stft
from icasep.acoustics.transforms.source_image import SourceImageTransform, apply_filters
from icasep.acoustics.transforms.validation import require_shape, validate_frame_length
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import apply_bin_matrices, compute_power, multiply_batched
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import StftFilteredSignal


@dataclass(frozen=True)
class DemixingTransform(SourceImageTransform):
    """y(f, t) = W(f) x(f, t).

    Attributes
    ----------
    filters : ndarray of shape (output_count, microphone_count, bin_count)
        W. Outputs beyond the source count hold the residual.
    """

    kind = "filters"

    filters: Array = field(metadata={"key": "front_filters"})

    def __post_init__(self) -> None:
        super().__post_init__()
        microphone_count, source_count, bin_count = self.responses.shape
        require_shape("filters", self.filters, None, microphone_count, bin_count)
        if len(self.filters) < source_count:
            raise ValueError(
                f"filters must have a row for each of {source_count} sources, not {len(self.filters)}"
            )

    def _separate_sources(self, microphones: Signal) -> Signal:
        return apply_filters(microphones, create_stft(self.frame_length), self.filters[: self.source_count])


@dataclass(frozen=True)
class LegacyWienerTransform(DemixingTransform):
    """Demixing filters with a Wiener stage. No method fits this kind; it exists to apply saved models.

    Attributes
    ----------
    wiener_frame_length : ndarray of shape ()
        In samples.
    leakage : ndarray of shape (output_count, output_count, wiener_bin_count)
        G_mn, the power in output m per unit power of source n.
    reference_indices : ndarray of shape (output_count,)
        The reference microphone of each output.
    """

    kind = "room"

    wiener_frame_length: Array = field(metadata={"key": "front_wiener_frame"})
    leakage: Array = field(metadata={"key": "front_leakage"})
    reference_indices: Array = field(metadata={"key": "front_references"})

    def __post_init__(self) -> None:
        super().__post_init__()
        output_count = len(self.filters)
        bin_count = validate_frame_length("wiener_frame", self.wiener_frame_length)
        require_shape("leakage", self.leakage, output_count, output_count, bin_count)
        require_shape("references", self.reference_indices, output_count)

    def _separate_sources(self, microphones: Signal) -> Signal:
        outputs = apply_filters(microphones, create_stft(self.frame_length), self.filters)
        stft = create_stft(self.wiener_frame_length)
        return StftFilteredSignal(outputs, stft, self._apply_wiener_filter, self.source_count)

    def _apply_wiener_filter(self, outputs: Array) -> Array:
        """s_n = Σ_m (G_mn v_n / Σ_k G_mk v_k) y_m, which returns leakage to its source."""
        variances = compute_moving_average(compute_power(outputs), 1) + np.float32(1e-20)
        normalized = outputs * (1 / multiply_batched(self.leakage[..., None], variances[:, None])[:, 0])
        has_same_reference = self.reference_indices[:, None] == self.reference_indices
        weights = (self.leakage * has_same_reference[..., None]).swapaxes(0, 1)
        images: Array = variances[: self.source_count] * apply_bin_matrices(
            weights[: self.source_count], normalized
        )
        return images
