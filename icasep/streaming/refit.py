"""The background refit: run `auto` on a stream's history, and propose a separator if it is an improvement."""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import read_all
from icasep.dsp.channels import Channel, make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.stft import decimate_signal
from icasep.ica.optimize.iteration import ProgressCallback
from icasep.ica.quality.verdict import assess_separation
from icasep.ica.scan.data_scan import scan_data
from icasep.pipeline.fit import fit_mixture
from icasep.streaming.candidate import THRESHOLDS, CandidateFit
from icasep.streaming.filter_update import propose_filters
from icasep.streaming.instantaneous import MatrixSeparator
from icasep.streaming.kalman_tracker import KalmanTracker
from icasep.streaming.matching import Separator
from icasep.streaming.matrix_update import propose_matrix
from icasep.streaming.schedule import StreamSchedule
from icasep.streaming.subband_filters import SubbandFilterSeparator


class RefitResult(NamedTuple):
    is_separated: bool = False
    """Whether the fit's verdict is `separated`."""
    replacement: KalmanTracker | MatrixSeparator | SubbandFilterSeparator | None = None
    """None if the current separator should stay."""


def refit_separator(
    mixture: Array,
    current_separator: Separator,
    schedule: StreamSchedule,
    output_count: int,
    is_recent_window: bool,
    progress: ProgressCallback,
) -> RefitResult:
    """Fit `mixture` and compare the result with `current_separator`.

    `mixture` is whole update blocks, of shape (channel_count, sample_count). `is_recent_window` says that
    they are only the latest part of the history. `progress` may raise an exception to cancel the fit.
    """
    if schedule.is_audio:
        # Filters would spread a gap or a spike over all the frames that contain it.
        mixture = read_all(scan_data(InMemorySignal(mixture)).repaired_signal, np.float32)
    channel_count, sample_count = mixture.shape
    decimation_factor = schedule.decimation_factor
    decimated = mixture
    if decimation_factor > 1:
        decimated = read_all(decimate_signal(InMemorySignal(mixture), decimation_factor), mixture.dtype)
    fit_rate = schedule.timing_rate and schedule.timing_rate / decimation_factor

    fit = fit_mixture(
        Mixture(InMemorySignal(decimated), make_numbered_channels(channel_count), fit_rate),
        "auto",
        {"n_components": output_count if output_count < channel_count else None},
        progress,
    )
    if not min(2, output_count) <= fit.sources.channel_count <= output_count:
        return RefitResult()

    assessment = assess_separation(fit.assessment_input)
    candidate = CandidateFit(
        mixture, decimated, fit, assessment, current_separator, schedule, output_count, is_recent_window
    )
    min_audio_length = THRESHOLDS.min_audio_block_count * schedule.block_length
    is_short = is_recent_window or (schedule.is_audio and sample_count < min_audio_length)
    if assessment.verdict == "failed" or (is_short and not candidate.is_separated):
        return RefitResult()
    if fit.model.transform is None:
        return RefitResult(candidate.is_separated, propose_matrix(candidate))
    stft = schedule.select_stft()
    return RefitResult(candidate.is_separated, propose_filters(candidate, stft) if stft else None)


def make_numbered_channels(channel_count: int) -> list[Channel]:
    return make_channels([f"channel_{index + 1}" for index in range(channel_count)])
