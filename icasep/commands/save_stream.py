"""Saving an adaptive stream's model as an ordinary result directory."""

from pathlib import Path

import numpy as np

from icasep.commands import output, staging
from icasep.dsp.channels import Channel
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import IcasepError, InputError
from icasep.report import storage
from icasep.report.document import build_report
from icasep.streaming.adaptive_engine import AdaptiveEngine
from icasep.streaming.final_fit import fit_final_model
from icasep.streaming.instantaneous import Passthrough


@limit_blas_threads()
def save_stream_model(
    engine: AdaptiveEngine, channels: list[Channel] | None, output_directory: Path, overwrite: bool
) -> None:
    """Save a model whose sources are in the order of the outputs, with the verdict on the history."""
    separator = engine.separator
    is_channel_required = None if isinstance(separator, Passthrough) else separator.is_channel_used
    if not (blocks := engine.history.select_training_blocks(is_channel_required)):
        raise InputError("The stream was too short or silent to fit, so no model was saved.")
    try:
        fit = fit_final_model(np.hstack(blocks), channels, engine.schedule.sample_rate, separator)
        report = build_report(fit)
        gains = output.compute_gains("input", "wav", fit.sources, fit.model)
    except (IcasepError, ValueError) as error:
        # The original message refers to files and options that a stream does not have.
        raise InputError(
            "No model was saved, since the end of the stream cannot be fitted. "
            "Check for channels that are silent, duplicated or dominated by outliers."
        ) from error
    output.record_gains(report, gains)
    with staging.stage_directory(output_directory, overwrite=overwrite, inputs=[]) as staging_directory:
        storage.save_result(staging_directory, report, fit.model)
