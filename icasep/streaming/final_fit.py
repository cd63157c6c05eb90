"""Conversion of a stream's separator to an ordinary fit, which can be saved and applied to files."""

from dataclasses import replace

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import read_all
from icasep.dsp.channels import Channel
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.ica.model import Model, estimate_mixing
from icasep.ica.quality.assessment_input import build_assessment_input
from icasep.pipeline.fit import FitResult, fit_mixture
from icasep.streaming.instantaneous import MatrixSeparator, Passthrough
from icasep.streaming.matching import Separator, compute_outputs, match_outputs
from icasep.streaming.refit import make_numbered_channels


def fit_final_model(
    history: Array, channels: list[Channel] | None, sample_rate: float | None, separator: Separator
) -> FitResult:
    """Fit `history`, of shape (channel_count, sample_count), with the sources in `separator`'s order."""
    channel_count = len(history)
    mixture = Mixture(InMemorySignal(history), channels or make_numbered_channels(channel_count), sample_rate)
    if isinstance(separator, Passthrough):
        requested_count = separator.output_count if separator.output_count < channel_count else None
        return fit_mixture(mixture, "auto", {"n_components": requested_count})
    options = {"n_components": len(separator.assigned_outputs)}
    if isinstance(separator, MatrixSeparator):
        return _replace_unmixing(fit_mixture(mixture, "adaptive", options), separator)

    # A file has no latency limit, so it gets the long frames that the subband filters only approximate.
    fit = fit_mixture(mixture, "room", options)
    output_indices, _ = match_outputs(
        replace_nonfinite(read_all(fit.sources)),
        compute_outputs(separator, history)[separator.assigned_outputs],
    )
    return fit.reorder_sources(output_indices.argsort(), np.ones(len(output_indices)))


def _replace_unmixing(fit: FitResult, separator: MatrixSeparator) -> FitResult:
    """Substitute the tracked matrix, which suits the latest mixture, for the average over the history."""
    data = fit.data
    w = separator.unmixing[separator.assigned_outputs]
    w = w / np.sqrt(np.vecdot(w @ data.covariance, w))[:, None]
    cross_covariance = data.covariance @ w.T
    model = Model(separator.mean, w, estimate_mixing(w @ cross_covariance, cross_covariance))
    whitened_unmixing: Array = w @ np.linalg.pinv(data.whitening.matrix)
    return replace(
        fit,
        method_result=replace(fit.method_result, details={"followed_live": True}),
        model=model,
        sources=model.unmix(data.raw_scan.input_signal),
        assessment_input=build_assessment_input(data, model, None, fit.runner.cache),
        whitened_unmixing=whitened_unmixing,
    )
