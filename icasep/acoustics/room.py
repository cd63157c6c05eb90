"""The `room` method: count the speakers, select a separation algorithm, and add a Wiener post-filter.

One speaker gets a multichannel Wiener filter, speakers who take turns OverIVA, simultaneous sources FDICA,
and more speakers than microphones a full-rank spatial covariance model. WPE dereverberation can precede them
all.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from icasep.acoustics.channel_screening import exclude_inconsistent_channels
from icasep.acoustics.detection.diarization import Diarization, diarize_speakers
from icasep.acoustics.detection.source_count import MISCOUNT_SIR_DB
from icasep.acoustics.fdica import fit_fdica, is_separable
from icasep.acoustics.multichannel_wiener import fit_multichannel_wiener
from icasep.acoustics.overiva import fit_overiva
from icasep.acoustics.projection_back import ImageEstimate
from icasep.acoustics.recording import ArrayRecording, load_recording
from icasep.acoustics.residuals import estimate_leakage_and_noise
from icasep.acoustics.sir_estimation import SirByCause, SirCause, compute_overlap, estimate_sir_by_cause
from icasep.acoustics.transforms.dereverberated import prepend_dereverberation
from icasep.acoustics.transforms.postfilter import PostfilterTransform
from icasep.acoustics.transforms.source_image import apply_filters
from icasep.acoustics.underdetermined import fit_underdetermined
from icasep.acoustics.wpe import WPE_FRAME_SECONDS, fit_wpe
from icasep.dsp.signal import MappedSignal
from icasep.errors import OptionError
from icasep.formatting import format_option
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.quality.verdict import MIN_RELIABLE_SIR_DB
from icasep.ica.result import MethodResult

OVERIVA_FRAME_SECONDS = 1.024
MIN_OVERIVA_FRAME_COUNT = 9
# A room is dry if filters of this fraction of the length leave at most this many times the overlap.
DRY_ROOM_FRAME_FRACTION = 3 / 8
MAX_DRY_OVERLAP_RATIO = 1.01
# Speakers overlap much if the dominant one in each frame has less than this fraction of all activity.
MIN_DOMINANT_ACTIVITY_FRACTION = 0.9
WIENER_FRAME_SECONDS = 0.256
UNDERDETERMINED_FRAME_SECONDS = 0.192
POSTFILTER_FRAME_SECONDS = 0.064
MAX_SOURCES_PER_MICROPHONE = 4
# Leakage is measured at its minimum, and heads move. Overestimating it costs little if speakers take turns.
TURN_TAKING_LEAKAGE_FACTOR = 3
# A single speaker's filter is fitted to the pauses in which the noise is measured, which biases that low.
SINGLE_SPEAKER_NOISE_FACTOR = 2
# An output of only noise and reverberation has less than this fraction of the strongest's power.
MAX_RESIDUAL_POWER_RATIO = 0.05


def solve(
    data: PreprocessedData,
    runner: IterationRunner,
    *,
    source_count: int | None,
    frame: int | str,
    dereverb: bool,
) -> MethodResult:
    """Separate the speakers in a room.

    Parameters
    ----------
    source_count : int or None
        None counts the speakers.
    frame : int or "auto"
        The STFT frame length of the filters, in samples.
    dereverb : bool
        Whether to remove late reverberation by WPE first.
    """
    screened = exclude_inconsistent_channels(data)
    if screened is None or screened.whitening.rank < max(source_count or 0, 2):
        return _fit_room(data, runner, source_count, frame, dereverb=dereverb)
    result = _fit_room(screened, runner, source_count, frame, dereverb=dereverb)
    if len(result.unmixing) > screened.whitening.rank:
        # Too few microphones cost more than a fault that is too small to be counted as a source.
        unscreened_result = _fit_room(data, runner, source_count, frame, dereverb=dereverb)
        if len(unscreened_result.unmixing) == len(result.unmixing) <= data.whitening.rank:
            return unscreened_result
    return replace(result, data=screened)


def _fit_room(
    data: PreprocessedData,
    runner: IterationRunner,
    source_count: int | None,
    frame: int | str,
    *,
    dereverb: bool,
) -> MethodResult:
    recording = load_recording(data, runner, source_count, is_speech=True)
    max_source_count = MAX_SOURCES_PER_MICROPHONE * recording.microphone_count
    if recording.source_count > max_source_count:
        raise OptionError(
            f"room finds at most {max_source_count} sources with {recording.microphone_count} independent "
            f"channels, not {recording.source_count}. Request fewer with {format_option('n_components')}."
        )
    if not dereverb:
        return _separate_speakers(recording, runner, source_count, frame)
    prediction_filters = fit_wpe(recording.signal, recording.select_stft(WPE_FRAME_SECONDS))
    result = _separate_speakers(
        recording.remove_reverberation(prediction_filters), runner, source_count, frame
    )
    transform = prepend_dereverberation(result.transform, prediction_filters, recording.decimation_factor)
    return replace(result, transform=transform)


def _separate_speakers(
    recording: ArrayRecording, runner: IterationRunner, requested_count: int | None, frame: int | str
) -> MethodResult:
    """Count the speakers, separate them, and report a count that is in doubt."""
    diarization = diarize_speakers(recording.signal, recording.sample_rate, requested_count)
    if diarization is None or requested_count:
        return _run_separation(recording, runner, diarization, frame)
    source_count = min(diarization.speaker_count, MAX_SOURCES_PER_MICROPHONE * recording.microphone_count)
    if result := _verify_speaker_count(recording, runner, diarization, source_count, frame):
        return result
    result = _run_separation(replace(recording, source_count=source_count), runner, diarization, frame)
    return diarization.count_distribution.flag_doubtful_count(result)


def _run_separation(
    recording: ArrayRecording, runner: IterationRunner, diarization: Diarization | None, frame: int | str
) -> MethodResult:
    """Run the algorithm that suits the number of speakers and their overlap."""
    if recording.source_count > recording.microphone_count:
        if recording.decimation_factor > 1:
            recording = recording.restore_sample_rate()
            diarization = diarize_speakers(recording.signal, recording.sample_rate, recording.source_count)
        stft = recording.select_stft(UNDERDETERMINED_FRAME_SECONDS, frame)
        initial_sources = diarization.apply_masks(recording.signal) if diarization else None
        return fit_underdetermined(recording, runner, stft, initial_sources)
    if recording.source_count == 1:
        estimate = fit_multichannel_wiener(recording, recording.select_stft(WIENER_FRAME_SECONDS, frame))
        return _build_diarized_result(estimate, diarization, leakage_factor=1)
    if diarization and diarization.has_turn_taking:
        estimate, leakage_factor = _fit_turn_taking(recording, runner, diarization, frame)
        return _build_diarized_result(estimate, diarization, leakage_factor)
    return _build_fdica_result(*fit_fdica(recording.limit_memory(), runner, frame), diarization)


def _verify_speaker_count(
    recording: ArrayRecording,
    runner: IterationRunner,
    diarization: Diarization,
    speaker_count: int,
    frame: int | str,
) -> MethodResult | None:
    """Verify an uncertain speaker count with FDICA, and return its result if it shows another count.

    Speakers who never pause blur each other's spatial features, but well separated outputs are conclusive.
    `recording` has one source per microphone.
    """
    microphone_count, has_turn_taking = recording.microphone_count, diarization.has_turn_taking
    may_be_too_high = speaker_count > microphone_count and not has_turn_taking
    may_be_too_low = speaker_count == 1 and microphone_count == 2 and is_separable(recording, runner)
    if may_be_too_high or may_be_too_low:
        result = _build_fdica_result(*fit_fdica(recording.limit_memory(), runner, frame))
        if result.sir_db is not None and result.sir_db.min() >= MIN_RELIABLE_SIR_DB:
            return result
    return None


def _fit_turn_taking(
    recording: ArrayRecording, runner: IterationRunner, diarization: Diarization, frame: int | str
) -> tuple[ImageEstimate, int]:
    """Fit OverIVA and, where it may do better, FDICA. Return the better estimate and its leakage factor.

    Without a spare microphone, FDICA and its choice of frame length repay their time if the speakers overlap
    much, or if the room is so dry that shorter filters separate as well.
    """
    stft = recording.select_stft(OVERIVA_FRAME_SECONDS, frame, MIN_OVERIVA_FRAME_COUNT)
    estimate = fit_overiva(recording, runner, stft, diarization.apply_masks(recording.signal))
    if recording.source_count < recording.microphone_count or frame != "auto":
        return estimate, TURN_TAKING_LEAKAGE_FACTOR

    def measure_overlap(candidate: ImageEstimate) -> float:
        if candidate.recording is recording:
            return compute_overlap(recording, candidate.outputs)
        return compute_overlap(recording, apply_filters(recording.signal, candidate.stft, candidate.filters))

    short_stft = recording.select_stft(DRY_ROOM_FRAME_FRACTION * stft.frame_length / recording.sample_rate)
    short_estimate = fit_overiva(recording, runner, short_stft, estimate.outputs)
    is_dry = measure_overlap(short_estimate) < MAX_DRY_OVERLAP_RATIO * measure_overlap(estimate)
    activity = diarization.activity
    if is_dry or activity.max(0).sum() < MIN_DOMINANT_ACTIVITY_FRACTION * activity.sum():
        fdica_estimate, _ = fit_fdica(recording.limit_memory(), runner, frame)
        estimate = min(short_estimate if is_dry else estimate, fdica_estimate, key=measure_overlap)
    return estimate, 1 if is_dry else TURN_TAKING_LEAKAGE_FACTOR


def _build_diarized_result(
    estimate: ImageEstimate, diarization: Diarization | None, leakage_factor: int
) -> MethodResult:
    source_count = estimate.recording.source_count
    sir_by_cause = estimate_sir_by_cause(
        estimate.recording, estimate.outputs, has_postfilter=True, is_diarized=True
    )
    if diarization:
        sir_by_cause |= _estimate_surplus_output_sir(estimate, diarization)
        if diarization.count_distribution.is_confidently_above(source_count):
            sir_by_cause[SirCause.MORE_SPEAKERS] = np.full(source_count, MISCOUNT_SIR_DB)
    return estimate.build_result(_fit_postfilter(estimate, leakage_factor), sir_by_cause)


def _build_fdica_result(
    estimate: ImageEstimate, details: dict[str, Any], diarization: Diarization | None = None
) -> MethodResult:
    sir_by_cause = estimate_sir_by_cause(estimate.recording, estimate.outputs, has_postfilter=True)
    if diarization:
        sir_by_cause |= _estimate_surplus_output_sir(estimate, diarization)
    return estimate.build_result(_fit_postfilter(estimate, leakage_factor=1), sir_by_cause, **details)


def _estimate_surplus_output_sir(estimate: ImageEstimate, diarization: Diarization) -> SirByCause:
    """Assign a low SIR to weak outputs beyond the estimated speaker count.

    The residual is incoherent with the speakers, so it would otherwise be rated as a well separated source.
    """
    power = estimate.power_spectra[: diarization.speaker_count].sum(1)
    is_weak = power < MAX_RESIDUAL_POWER_RATIO * power.max()
    is_surplus = (np.arange(diarization.speaker_count) >= diarization.estimated_count) & is_weak
    return {SirCause.FEWER_SPEAKERS: np.where(is_surplus, MISCOUNT_SIR_DB, np.inf)}


def _fit_postfilter(estimate: ImageEstimate, leakage_factor: int) -> PostfilterTransform:
    recording, source_count = estimate.recording, estimate.recording.source_count
    reference_indices = estimate.reference_indices[:source_count]
    outputs = MappedSignal(estimate.outputs, lambda block: block[:source_count], source_count)
    references = MappedSignal(recording.signal, lambda block: block[reference_indices], source_count)
    stft = recording.select_stft(POSTFILTER_FRAME_SECONDS)
    stft = replace(stft, hop_length=stft.frame_length // 2)
    leakage, noise_power = estimate_leakage_and_noise(
        stft.compute_stft(outputs), stft.compute_stft(references)
    )
    return PostfilterTransform(
        **estimate.build_transform_fields(),
        reference_indices=reference_indices,
        decimation_factor=np.array(recording.decimation_factor),
        filters=estimate.filters[:source_count],
        postfilter_frame_length=np.array(stft.frame_length),
        leakage=leakage_factor * leakage,
        noise_power=noise_power * (SINGLE_SPEAKER_NOISE_FACTOR if source_count == 1 else 1),
    )
