"""The input to the verdict: a model's outputs on a recording, which need not be the one it was fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.cache import SignalCache
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.masking import MaskedSignal
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, Signal
from icasep.ica.data import PreprocessedData, whiten_all_dimensions
from icasep.ica.model import Model
from icasep.ica.scan.audio_detection import is_audio_by_content
from icasep.ica.statistics.metrics import compute_joint_covariance
from icasep.ica.whitening import Whitening, compute_whitening, select_precision

MAX_RESIDUAL_DIMENSIONS = 16


@dataclass(frozen=True)
class AssessmentInput:
    """What the verdict needs. It copies an in-memory recording, so the caller may modify that afterwards."""

    outputs: Signal
    """The sources at unit variance, followed by residual dimensions, which may contain part of a source."""
    mixing: Array
    """Of shape (channel_count, source_count), scaled for those sources."""
    channel_power: Array
    """The variance of each channel."""
    sample_count: int
    sample_rate: float | None
    declared_audio: bool | None
    """Whether the metadata identifies audio; None if it leaves that open."""
    has_transform: bool
    is_instantaneous: bool
    """Whether each sample of the outputs depends only on the same sample of the channels."""
    method_sir_db: Array | None
    """The method's own estimate for each source, if it makes one."""
    discarded_power_ratio: float = 0
    """The variance of the strongest discarded principal component over that of the weakest retained one."""
    excluded_sources: Signal | None = None
    """The sources in the outlier segments that the fit excluded, concatenated. `outputs` omits them."""

    @property
    def source_count(self) -> int:
        return int(self.mixing.shape[1])

    @property
    def is_audio(self) -> bool:
        return is_audio_by_content(self.outputs) if self.declared_audio is None else self.declared_audio

    @property
    def max_channel_fraction(self) -> Array:
        """Each source's largest fraction of a channel's power, which does not depend on the units."""
        is_active = self.channel_power > 0
        fractions: Array = (self.mixing[is_active] ** 2 / self.channel_power[is_active, None]).max(0)
        return fractions

    @property
    def variance_explained(self) -> Array:
        """Each source's fraction of the total variance. The sum is at most 1, even for correlated sources."""
        source_power = np.vecdot(self.mixing.T, self.mixing.T)
        fractions: Array = source_power / max(self.channel_power.sum(), source_power.sum())
        return fractions

    def reorder_sources(self, order: Array) -> AssessmentInput:
        """Permute the sources. The residual dimensions stay last."""
        output_count = self.outputs.channel_count
        permutation = np.eye(output_count, dtype=np.float32)[np.r_[order, len(order) : output_count]]
        return replace(
            self,
            outputs=LinearTransformSignal(self.outputs, permutation),
            excluded_sources=self.excluded_sources and select_channels(self.excluded_sources, order.tolist()),
            mixing=self.mixing[:, order],
            method_sir_db=None if self.method_sir_db is None else self.method_sir_db[order],
        )


def build_assessment_input(
    data: PreprocessedData,
    model: Model,
    transform_outputs: Signal | None,
    cache: SignalCache,
    method_sir_db: Array | None = None,
) -> AssessmentInput:
    """Apply `model` to `data` and scale its outputs to unit variance.

    Parameters
    ----------
    data : PreprocessedData
    model : Model
    transform_outputs : Signal or None
        The result of `model.transform` on the recording. None for a linear model.
    cache : SignalCache
        Its copy of the whitened signal is reused if possible. Otherwise it is cleared to store the outputs.
    method_sir_db : ndarray of shape (source_count,), optional
    """
    is_instantaneous = model.transform is None or not model.transform.has_memory
    inputs = data.scan.make_contiguous(transform_outputs)
    covariance = data.covariance if transform_outputs is None else compute_joint_covariance([inputs])
    output_power = np.vecdot(model.unmixing @ covariance, model.unmixing)
    unmixing = model.unmixing / np.sqrt(np.where(output_power > 0, output_power, 1))[:, None]

    excluded_sources = None
    if transform_outputs is None:
        if outlier_segments := data.scan.exclusions.get("wild"):
            excluded = MaskedSignal(data.scan.signal, outlier_segments)
            excluded_sources = cache.load(LinearTransformSignal(excluded, unmixing, data.mean))
        outputs, discarded_power_ratio = _compute_linear_outputs(data, inputs, unmixing, cache)
    else:
        if is_instantaneous:
            unmixing = _append_residual_dimensions(unmixing, covariance, compute_whitening(covariance))
        outputs, discarded_power_ratio = LinearTransformSignal(inputs, unmixing.astype(np.float32)), 0.0
    return AssessmentInput(
        outputs=outputs,
        mixing=model.mixing * np.sqrt(output_power),
        channel_power=np.diag(data.covariance),
        sample_count=data.sample_count,
        sample_rate=data.sample_rate,
        declared_audio=data.declared_audio,
        has_transform=model.transform is not None,
        is_instantaneous=is_instantaneous,
        method_sir_db=method_sir_db,
        discarded_power_ratio=discarded_power_ratio,
        excluded_sources=excluded_sources,
    )


def _compute_linear_outputs(
    data: PreprocessedData, inputs: Signal, unmixing: Array, cache: SignalCache
) -> tuple[Signal, float]:
    """Return the outputs of a linear model with their residual dimensions, and `discarded_power_ratio`."""
    source_count = len(unmixing)
    is_full_rank = source_count == data.dimension_count == data.whitening.rank
    if is_full_rank and isinstance(cache.load(data.contiguous_whitened), InMemorySignal):
        whitened_unmixing = (unmixing @ data.covariance @ data.whitening.matrix.T).astype(np.float32)
        return LinearTransformSignal(cache.load(data.contiguous_whitened), whitened_unmixing), 0.0

    cache.clear()
    whitening = whiten_all_dimensions(data).whitening
    matrix = _append_residual_dimensions(unmixing, data.covariance, whitening)
    discarded_power_ratio = 0.0
    if source_count < len(eigenvalues := whitening.eigenvalues):
        discarded_power_ratio = float(eigenvalues[source_count] / eigenvalues[source_count - 1])
    matrix = matrix.astype(select_precision(matrix, whitening.condition))
    return cache.load(LinearTransformSignal(inputs, matrix, data.mean)), discarded_power_ratio


def _append_residual_dimensions(unmixing: Array, covariance: Array, whitening: Whitening) -> Array:
    """Append rows to `unmixing` for the strongest directions that are uncorrelated with its outputs."""
    residual_count = min(max(whitening.rank - len(unmixing), 0), MAX_RESIDUAL_DIMENSIONS)
    source_basis = np.linalg.qr((unmixing @ covariance @ whitening.matrix.T).T)[0]
    projector = np.eye(len(source_basis)) - source_basis @ source_basis.T
    directions = np.linalg.svd(projector @ whitening.rotation * whitening.eigenvalues**0.25)[0]
    return np.vstack([unmixing, directions[:, :residual_count].T @ whitening.matrix])
