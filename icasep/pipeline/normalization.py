"""Resolving the ambiguities of ICA: the order, sign and scale of the sources."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import compute_block_mean
from icasep.dsp.masking import select_intervals
from icasep.dsp.signal import LinearTransformSignal, Signal, StackedSignal
from icasep.ica.data import PreprocessedData
from icasep.ica.model import Model, estimate_mixing
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.quality.assessment_input import AssessmentInput, build_assessment_input
from icasep.ica.result import MethodResult
from icasep.ica.scan.data_scan import DataScan
from icasep.ica.whitening import select_precision
from icasep.pipeline.sources import compute_sources, compute_transform_outputs


class NormalizedSources(NamedTuple):
    """The fields of `FitResult` that depend on the order, sign and scale of the sources."""

    model: Model
    sources: Signal
    assessment_input: AssessmentInput
    whitened_unmixing: Array | None


class _OutputMoments(NamedTuple):
    mean: Array
    """The channel means that the model subtracts."""
    mixing: Array
    std: Array
    """Of each output, including silent samples."""
    fitted_variance: Array
    """Of each output, over the fitted samples."""


def normalize_sources(
    unmixing: Array, result: MethodResult, data: PreprocessedData, runner: IterationRunner
) -> NormalizedSources:
    """Sort the sources by power, scale them to unit variance, and make each positive in its own channel.

    Parameters
    ----------
    unmixing : ndarray of shape (source_count, input_count)
        W, which acts on the centred channels or on the outputs of `result.transform`.
    result : MethodResult
        The method's estimate.
    data : PreprocessedData
        The data that was fitted.
    runner : IterationRunner
        The runner of the fit, for its cache and progress callback.
    """
    scan, transform, transform_outputs = data.raw_scan, result.transform, None
    if transform is None:
        moments = _compute_linear_moments(unmixing, data)
    else:
        runner.cache.clear()
        transform_outputs = result.transform_outputs or compute_transform_outputs(
            transform, scan, scan.mean, runner
        )
        moments = _regress_channels(LinearTransformSignal(transform_outputs, unmixing), scan)

    mixing = moments.mixing if result.mixing is None else result.mixing
    reference_channels = np.abs(mixing).argmax(0)
    if transform is not None and (gains := transform.reference_gains) is not None:
        mixing, reference_channels = np.where(gains != 0, gains, mixing), np.abs(gains).argmax(0)
    order = np.argsort(-np.vecdot(mixing.T, mixing.T) * moments.fitted_variance, kind="stable")
    if result.transform_outputs:
        order = np.arange(len(unmixing))
    std = np.where(moments.std > 0, moments.std, 1)
    signs = np.copysign(1, mixing[reference_channels, np.arange(len(unmixing))])
    normalization = np.diag(signs / std)[order]
    model = Model(moments.mean, normalization @ unmixing, (mixing * std * signs)[:, order], transform)

    precision = select_precision(model.unmixing, data.whitening.condition)
    dtype = np.result_type(scan.input_signal.read(0, 1), precision)
    sir_db = None if result.sir_db is None else result.sir_db[order]
    return NormalizedSources(
        model,
        compute_sources(model, scan, transform_outputs, dtype),
        build_assessment_input(data, model, transform_outputs, runner.cache, sir_db),
        None if transform else normalization @ result.unmixing @ data.whitening.rotation,
    )


def _compute_linear_moments(unmixing: Array, data: PreprocessedData) -> _OutputMoments:
    mean, covariance = data.raw_scan.compute_moments_with_silence()
    cross_covariance = data.covariance @ unmixing.T
    return _OutputMoments(
        mean,
        estimate_mixing(unmixing @ cross_covariance, cross_covariance),
        np.sqrt(np.vecdot(unmixing @ covariance, unmixing)),
        np.vecdot(unmixing, cross_covariance.T),
    )


def _regress_channels(outputs: Signal, scan: DataScan) -> _OutputMoments:
    """Measure the moments of a transform's outputs in one pass over the valid samples."""
    outputs, output_count = select_intervals(outputs, scan.valid_intervals), outputs.channel_count
    centered = LinearTransformSignal(scan.valid_signal, np.eye(len(scan.mean)), scan.mean)
    (moments,) = compute_block_mean(
        StackedSignal([outputs, centered]), lambda block: [block @ block[:output_count].T]
    )
    covariance, cross_covariance = moments[:output_count], moments[output_count:]
    is_active = np.diag(scan.covariance)[:, None] > 0
    std = np.sqrt(np.diag(covariance))
    # A transform is valid only for the mean that it was fitted with.
    return _OutputMoments(scan.mean, estimate_mixing(covariance, cross_covariance) * is_active, std, std**2)
