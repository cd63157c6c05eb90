"""Frequency-domain ICA (FDICA) with permutation alignment, for sources that are all active at once.

No diarisation can initialise such sources. Long frames separate them best and short frames align the
frequency bins best, so the fit alternates between the two.

References
----------
N. Murata, S. Ikeda and A. Ziehe, "An approach to blind source separation based on temporal structure of
speech signals", Neurocomputing 41, 2001.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from icasep.acoustics.auxiva import iterate_auxiva
from icasep.acoustics.permutation_alignment.activity import align_by_activity, realign_outputs
from icasep.acoustics.permutation_alignment.direction import align_by_direction
from icasep.acoustics.projection_back import ImageEstimate, project_back
from icasep.acoustics.recording import ArrayRecording
from icasep.acoustics.sir_estimation import SirCause, compute_overlap, estimate_sir_by_cause
from icasep.acoustics.variance_models import (
    SPEECH_VARIANCE_FLOOR,
    VarianceModel,
    compute_smoothing_half_width,
    create_local_variance_model,
    estimate_shared_variance,
)
from icasep.acoustics.whitened_stft import WhitenedStft
from icasep.dsp.arrays import Array
from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_average
from icasep.dsp.stft import Stft
from icasep.dsp.subsampling import select_segments
from icasep.ica.optimize.iteration import IterationRunner, OptimizeResult

INITIAL_FRAME_SECONDS = 0.384
MIN_INITIAL_FRAME_COUNT = 24
# One refit at each of these, followed by permutation alignment in short frames.
REFIT_FRAME_SECONDS = (0.768, 1.024)
ALIGNMENT_FRAME_SECONDS = 0.128
# The candidates for the final frame length, in the order in which they are tried.
SHORTER_FRAME_SECONDS = (0.512, 0.256, 0.128, 0.064)
LONGER_FRAME_SECONDS = (1.536, 2.048)
# A longer frame helps only if the recording holds this many of them.
MIN_LONGER_FRAME_COUNT = 10
DIRECTION_HALF_WIDTH_HZ = 250
REFIT_ITERATIONS = 5
MAX_INITIAL_SWEEPS = 3


class SeparabilityThresholds(NamedTuple):
    """One speaker cannot give well separated outputs, unless one is much weaker and holds the noise."""

    subsample_seconds: float = 6
    min_sir_db: float = 18
    min_power_ratio: float = 0.05
    """The weakest output's power over that of the strongest."""


SEPARABILITY_THRESHOLDS = SeparabilityThresholds()


def fit_fdica(
    recording: ArrayRecording, runner: IterationRunner, frame: int | str
) -> tuple[ImageEstimate, dict[str, Any]]:
    """Fit demixing filters of `frame` samples, and return them with the details of any length search."""
    alignment_stft = recording.select_stft(ALIGNMENT_FRAME_SECONDS)
    requested_stft = None if frame == "auto" else recording.select_stft(0, frame)
    sources = _fit_initial_filters(recording, runner).outputs
    for seconds in REFIT_FRAME_SECONDS:
        stft = recording.select_stft(seconds, min_frame_count=1)
        sources = realign_outputs(_refit_filters(recording, runner, stft, sources).outputs, alignment_stft)
    if requested_stft:
        return _refit_filters(recording, runner, requested_stft, sources), {}
    return _search_frame_length(recording, runner, sources)


def is_separable(recording: ArrayRecording, runner: IterationRunner) -> bool:
    """Whether an initial fit to a few seconds already gives outputs with little crosstalk."""
    thresholds = SEPARABILITY_THRESHOLDS
    segment_length = int(thresholds.subsample_seconds / 2 * recording.sample_rate)
    subsample = replace(recording, signal=select_segments(recording.signal, 2, segment_length))
    estimate = _fit_initial_filters(subsample, runner)
    power = estimate.power_spectra.sum(1)
    sir_db = estimate_sir_by_cause(subsample, estimate.outputs, has_postfilter=True)[SirCause.CROSSTALK]
    return bool(
        sir_db.min() > thresholds.min_sir_db and power.min() > thresholds.min_power_ratio * power.max()
    )


def _fit_initial_filters(recording: ArrayRecording, runner: IterationRunner) -> ImageEstimate:
    """Run AuxIVA, then ICA in each bin independently, then couple adjacent bins again."""
    stft = recording.select_stft(INITIAL_FRAME_SECONDS, min_frame_count=MIN_INITIAL_FRAME_COUNT)
    whitened = WhitenedStft(stft.compute_stft(recording.signal), recording.dimension_count)

    def run_auxiva(
        unmixing: Array, model: VarianceModel, stage: str, iteration_count: int
    ) -> OptimizeResult[Array]:
        iterates = iterate_auxiva(whitened, unmixing, model)
        return recording.run_stage(runner, iterates, unmixing, stage, iteration_count)

    independent_model = create_local_variance_model(half_width=0, floor=1e-2)
    coupled_model = create_local_variance_model(half_width=1, floor=1e-3)
    unmixing = whitened.create_identity_unmixing()
    unmixing = run_auxiva(unmixing, estimate_shared_variance, "start", iteration_count=5).state
    unmixing = run_auxiva(unmixing, independent_model, "free", iteration_count=4).state
    unmixing = align_by_activity(whitened, unmixing)
    unmixing, status = run_auxiva(unmixing, coupled_model, "link", iteration_count=3)
    unmixing = align_by_activity(whitened, unmixing, global_search=False)
    return project_back(recording, stft, whitened, unmixing, status)


def _refit_filters(
    recording: ArrayRecording, runner: IterationRunner, stft: Stft, sources: Signal
) -> ImageEstimate:
    """Fit filters for `stft`, starting from the variances of earlier `sources`, whose order they inherit."""
    whitened = WhitenedStft(stft.compute_stft(recording.signal), recording.dimension_count)
    variance = compute_moving_average(compute_power(stft.compute_stft(sources)), 1)
    weights = 1 / (variance / (variance.mean(2, keepdims=True) + np.float32(1e-30)) + np.float32(1e-3))
    unmixing = whitened.create_identity_unmixing()
    for _ in range(min(whitened.dimension_count - 1, MAX_INITIAL_SWEEPS)):
        unmixing = whitened.run_iterative_projection(unmixing, weights)
    del variance, weights
    model = create_local_variance_model(
        compute_smoothing_half_width(stft, recording.sample_rate), SPEECH_VARIANCE_FLOOR
    )
    unmixing, status = recording.run_stage(
        runner,
        iterate_auxiva(whitened, unmixing, model),
        unmixing,
        f"frame {stft.frame_length}",
        REFIT_ITERATIONS,
    )
    half_width = max(2, round(DIRECTION_HALF_WIDTH_HZ * stft.frame_length / recording.sample_rate))
    unmixing = align_by_direction(whitened, unmixing, half_width)
    return project_back(recording, stft, whitened, unmixing, status)


def _search_frame_length(
    recording: ArrayRecording, runner: IterationRunner, sources: Signal
) -> tuple[ImageEstimate, dict[str, Any]]:
    """Shorten the frame, or else lengthen it, while the overlap of the outputs falls.

    Short frames truncate the room's impulse response, and long ones are too few to estimate the filters.
    """
    overlaps: dict[int, float] = {}

    def evaluate_stft(stft: Stft) -> ImageEstimate:
        estimate = _refit_filters(recording, runner, stft, sources)
        overlaps[stft.frame_length] = compute_overlap(recording, estimate.outputs)
        return estimate

    longer_seconds = [
        seconds
        for seconds in LONGER_FRAME_SECONDS
        if MIN_LONGER_FRAME_COUNT * seconds * recording.sample_rate <= recording.sample_count
    ]
    best = evaluate_stft(recording.select_stft(REFIT_FRAME_SECONDS[-1], min_frame_count=1))
    has_improved = False
    for candidate_seconds in (SHORTER_FRAME_SECONDS, longer_seconds):
        for seconds in candidate_seconds:
            stft = recording.select_stft(seconds, min_frame_count=1)
            if stft.frame_length in overlaps:
                continue
            candidate = evaluate_stft(stft)
            if overlaps[stft.frame_length] >= overlaps[best.stft.frame_length]:
                break
            best, has_improved = candidate, True
        if has_improved:
            break
    return best, {"overlap_by_frame": {str(length): overlaps[length] for length in sorted(overlaps)}}
