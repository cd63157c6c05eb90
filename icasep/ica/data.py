"""A mixture after centring, and after whitening. Both are immutable, and hold no copy of the samples."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.cache import SignalCache
from icasep.dsp.signal import LinearTransformSignal, MappedSignal, Signal, subtract_offset
from icasep.ica.scan.audio_detection import is_audio_by_content
from icasep.ica.scan.data_scan import DataScan
from icasep.ica.scan.nonstationarity import detrend_scan, find_outlier_segments
from icasep.ica.whitening import Whitening, compute_whitening, select_precision

# Assumed for audio whose sample rate is not given.
DEFAULT_AUDIO_RATE_HZ = 16_000


@dataclass(frozen=True)
class CenteredData:
    """A mixture x with its mean and covariance over the valid samples."""

    scan: DataScan
    """The signal that is fitted, after any high-pass filter, and its valid samples."""
    raw_scan: DataScan
    """The same before the filter. Its values show the quantisation step."""
    highpass_cutoff: float | None
    """In cycles per sample."""
    sample_rate: float | None
    declared_audio: bool | None
    """Whether the sample rate and channel kinds identify audio; None if they leave it open."""
    channel_kinds: Sequence[Hashable]

    @property
    def mean(self) -> Array:
        return self.scan.mean

    @property
    def covariance(self) -> Array:
        return self.scan.covariance

    @property
    def sample_count(self) -> int:
        """The number of valid samples."""
        return self.scan.valid_intervals.sample_count

    @property
    def centered(self) -> Signal:
        """x - E{x} for the valid samples."""
        return MappedSignal(self.scan.valid_signal, lambda block: subtract_offset(block, self.mean))

    @property
    def contiguous_centered(self) -> Signal:
        """x - E{x} with short gaps interpolated, for lags and frames."""
        return LinearTransformSignal(self.scan.make_contiguous(), np.eye(len(self.mean)), self.mean)


@dataclass(frozen=True)
class PreprocessedData(CenteredData):
    """What a method is given. The whitened signals are computed when read; `SignalCache` stores them."""

    whitening: Whitening
    whitened: Signal
    """z = V (x - E{x}) in float32 for the valid samples, concatenated."""
    contiguous_whitened: Signal
    """z with short gaps interpolated, for lags and frames."""
    max_dimensions: int | None
    is_symmetric: bool

    @property
    def dimension_count(self) -> int:
        return len(self.whitening.matrix)


def whiten(data: CenteredData, max_dimensions: int | None, *, is_symmetric: bool) -> PreprocessedData:
    """Whiten a centred mixture: z = V (x - E{x}), so that E{z zᵀ} = I.

    Parameters
    ----------
    data : CenteredData
        A mixture of shape (channel_count, sample_count).
    max_dimensions : int or None
        The number of principal components to keep; None keeps the numerical rank.
    is_symmetric : bool
        Whether V is U D^-1/2 Uᵀ instead of D^-1/2 Uᵀ.

    Returns
    -------
    PreprocessedData
        With V of shape (dimension_count, channel_count), and z of shape (dimension_count, sample_count).
    """
    whitening = compute_whitening(
        data.covariance,
        data.raw_scan.estimate_quantization_variance,
        max_dimensions=max_dimensions,
        is_symmetric=is_symmetric,
        channel_kinds=data.channel_kinds,
    )
    matrix = whitening.matrix.astype(select_precision(whitening.matrix, whitening.condition))
    whitened = contiguous = LinearTransformSignal(data.scan.valid_signal, matrix, data.mean, np.float32)
    if data.sample_count < data.scan.signal.sample_count:
        contiguous = LinearTransformSignal(data.scan.make_contiguous(), matrix, data.mean, np.float32)
    return PreprocessedData(
        **{field.name: getattr(data, field.name) for field in fields(CenteredData)},
        whitening=whitening,
        whitened=whitened,
        contiguous_whitened=contiguous,
        max_dimensions=max_dimensions,
        is_symmetric=is_symmetric,
    )


def whiten_all_dimensions(data: PreprocessedData) -> PreprocessedData:
    """Undo the PCA reduction of `data`."""
    return whiten(data, None, is_symmetric=data.is_symmetric)


def detrend(data: PreprocessedData, cache: SignalCache) -> PreprocessedData | None:
    """Remove steps and drift and whiten again. Return None if there are none, or `data` is filtered."""
    if data.highpass_cutoff:
        return None
    detrended = detrend_scan(cache.load(data.whitened), data.scan, data.sample_rate)
    return detrended and _replace_scan(data, *detrended)


def exclude_outlier_segments(
    data: PreprocessedData, outputs: Signal, *, include_single_output: bool
) -> PreprocessedData | None:
    """Exclude the segments in which `outputs` surge and whiten again. Return None if there are none."""
    segments = find_outlier_segments(
        outputs, data.scan, data.sample_rate, include_single_output=include_single_output
    )
    if segments is None:
        return None
    return _replace_scan(data, data.scan.exclude_intervals("wild", segments), data.highpass_cutoff)


def detect_audio(data: PreprocessedData, cache: SignalCache) -> bool:
    """Decide whether `data` is audio: from its metadata if that suffices, otherwise from its content."""
    if data.declared_audio is not None:
        return data.declared_audio
    return is_audio_by_content(cache.load(data.contiguous_whitened))


def _replace_scan(data: PreprocessedData, scan: DataScan, highpass_cutoff: float | None) -> PreprocessedData:
    centered = replace(data, scan=scan, highpass_cutoff=highpass_cutoff)
    return whiten(centered, data.max_dimensions, is_symmetric=data.is_symmetric)
