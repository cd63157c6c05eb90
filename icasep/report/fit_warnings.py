"""Warnings about a fit: the main cause of a poor result, and its remedy."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite, to_decibels, zero_diagonal
from icasep.dsp.signal import InMemorySignal, MappedSignal
from icasep.errors import WarningRecord
from icasep.formatting import format_count, format_numbers, format_option
from icasep.ica.audit.lagged_crosstalk import estimate_lagged_crosstalk
from icasep.ica.optimize.iteration import IterationRunner, OptimizeStatus
from icasep.ica.quality.assessment_input import AssessmentInput
from icasep.ica.quality.verdict import MAX_RELIABLE_ISR, MIN_RELIABLE_SIR_DB, Assessment, IsrCause
from icasep.ica.scan.nonstationarity import has_drift
from icasep.pipeline.fit import FitResult
from icasep.registry import MIN_STABILITY
lazy from icasep.acoustics.detection.delays import DELAY_Z_SCORE_THRESHOLD, compute_delay_z_score
lazy from icasep.acoustics.detection.directions import count_directions
lazy from icasep.acoustics.detection.relocation import detect_relocations
lazy from icasep.acoustics.detection.speech_band import decimate_to_speech_band

# With fewer samples per entry of W, unidentifiable sources are attributed to the sample count.
MIN_SAMPLES_PER_WEIGHT = 50
# The recommended duration is this multiple of the one that would just reach a reliable SIR.
DURATION_MARGIN = 1.5
# The fraction of an output's power that another explains at a nonzero lag.
MIN_LATE_CHANNEL_CROSSTALK = 0.1


def build_convergence_warning(
    method: str, status: OptimizeStatus, runner: IterationRunner
) -> WarningRecord | None:
    """Explain why the iteration stopped, or return None if it converged."""
    match status:
        case "iteration_limit":
            limit = format_count(runner.max_iter, "iteration")
            return WarningRecord(
                "not_converged", f"{method} did not converge in {limit}. Raise {format_option('max_iter')}."
            )
        case "stalled":
            return WarningRecord(
                "not_converged",
                f"{method} stalled before reaching {runner.tol:g}. Raise {format_option('tol')}.",
            )
        case "diverged":
            return WarningRecord(
                "diverged", f"{method} diverged; the result is its last finite step. Try another method."
            )
    return None


def generate_relocation_warnings(fit: FitResult) -> Iterator[WarningRecord]:
    """Warn of speakers who may have moved. They are identified by position, so they change source."""
    sample_rate, transform = fit.data.sample_rate, fit.model.transform
    if not (sample_rate and fit.data.declared_audio and transform and transform.reference_gains is not None):
        return
    if "speakers" in fit.method_result.details:
        return
    for relocation in detect_relocations(MappedSignal(fit.sources, replace_nonfinite), sample_rate):
        yield WarningRecord(
            "change_of_seat",
            f"Source {relocation.old_source_index + 1} is last heard at {relocation.old_end_seconds:.0f} s, "
            f"and source {relocation.new_source_index + 1} first at {relocation.new_start_seconds:.0f} s, "
            "from another position. If a speaker moved then, sum the two sources to get all their speech, "
            f"or give each speaker's turns as {format_option('diarization')}.",
        )


def select_fit_warning(
    assessment_input: AssessmentInput,
    assessment: Assessment,
    method: str | None,
    method_warnings: Sequence[WarningRecord],
) -> WarningRecord | None:
    """Select at most one warning, for the main cause of unreliable sources.

    `method` is None for a model that was fitted to another recording. `method_warnings` take precedence.
    """
    if assessment.is_input.any():
        return WarningRecord(
            "nearly_mono",
            "The channels differ only by faint noise, so source 1 is the input and nothing was separated. "
            "Separation needs microphones that each pick up a different mixture. If there is only one "
            f"source, give {format_option('n_components', 1)}.",
        )
    if assessment.is_fragment.any():
        sources = format_numbers("source", np.ravel(assessment.is_fragment))
        remedy = format_option("n_components", assessment_input.source_count - 1)
        return WarningRecord(
            "split_source",
            f"One voice seems to be split by frequency between {sources}. Sum them, or give {remedy}.",
        )
    if method_warnings:
        return method_warnings[0]
    is_mixed = ~assessment.is_reliable_outside_segments & ~assessment.is_noise
    if not is_mixed.any():
        return _build_segment_warning(assessment, method) or _build_noise_warning(assessment.is_noise)
    mixed_sources = format_numbers("source", is_mixed)
    is_linear = not assessment_input.has_transform

    is_biased = assessment.isr_terms.bias[is_mixed].max() > MAX_RELIABLE_ISR
    if method is None and is_biased and not assessment.has_dependent_sources:
        return _build_model_mismatch_warning(assessment, mixed_sources)
    if (
        method not in ("auto", None)
        and is_linear
        and has_drift(assessment_input.outputs, assessment_input.sample_rate)
    ):
        return WarningRecord(
            "drift",
            f"Drift in the channels may have biased {mixed_sources}. "
            f"{format_option('method', 'auto')} excludes it from the fit.",
        )
    if not assessment_input.is_instantaneous and method is not None:
        return WarningRecord(
            "crosstalk",
            f"There is crosstalk between {mixed_sources} and the rest: the reverberation is long, or "
            "something moved. Put the microphones nearer the sources.",
        )
    if assessment.has_dependent_sources and (assessment.stability >= MIN_STABILITY).any():
        return None
    if (
        assessment.statistics.is_audio
        and is_linear
        and (warning := _explain_acoustic_mismatch(assessment.statistics.subsample, assessment_input))
    ):
        return warning
    return _explain_largest_isr_term(assessment_input, assessment, method, is_mixed)


def _explain_largest_isr_term(
    assessment_input: AssessmentInput, assessment: Assessment, method: str | None, is_mixed: Array
) -> WarningRecord:
    mixed_sources = format_numbers("source", is_mixed)
    sample_count, source_count = assessment_input.sample_count, assessment_input.source_count
    match IsrCause(np.argmax(np.array(assessment.isr_terms)[:, is_mixed].clip(0, 1).sum(1))):
        case IsrCause.UNIDENTIFIABLE if sample_count < MIN_SAMPLES_PER_WEIGHT * source_count**2:
            return WarningRecord(
                "too_few_samples",
                f"{sample_count:,} samples are too few to separate {mixed_sources}. Record for longer.",
            )
        case IsrCause.UNIDENTIFIABLE if np.count_nonzero(assessment.isr_terms.unidentifiable) == 1:
            return WarningRecord(
                "gaussian_sources",
                f"No statistic distinguishes {mixed_sources} from the dimensions that "
                f"{format_option('n_components')} discarded. If it is noise, ignore it.",
            )
        case IsrCause.UNIDENTIFIABLE:
            unidentifiable_sources = format_numbers("source", assessment.isr_terms.unidentifiable > 0)
            return WarningRecord(
                "gaussian_sources",
                f"No statistic distinguishes {unidentifiable_sources}, so each is an arbitrary mixture of "
                "them. If they are noise, ignore them.",
            )
        case IsrCause.SAMPLING:
            # The sampling ISR is inversely proportional to the duration.
            deficit_db = MIN_RELIABLE_SIR_DB + np.median(to_decibels(assessment.isr_terms.sampling[is_mixed]))
            duration_factor = max(np.ceil(DURATION_MARGIN * 10 ** (deficit_db / 10)), 2)
            return WarningRecord(
                "too_few_samples",
                f"{sample_count:,} samples are too few to separate {mixed_sources} cleanly. "
                f"Record about {duration_factor:.0f} times as long.",
            )
        case IsrCause.BIAS if method is None:
            return _build_model_mismatch_warning(assessment, mixed_sources)
        case IsrCause.BIAS if method != "auto" and not _needs_discarded_dimensions(assessment):
            return WarningRecord(
                "poor_fit",
                f"{method} left {mixed_sources} mixed, according to statistics that it does not use. "
                f"Try {format_option('method', 'auto')}.",
            )
    if method is None:
        return WarningRecord(
            "dependent_sources",
            f"The model leaves {mixed_sources} dependent on the rest. Fit a new model to this recording.",
        )
    if source_count < assessment_input.outputs.channel_count:
        return WarningRecord(
            "dependent_sources",
            "The channels contain more sources than were requested, and the others leak into "
            f"{mixed_sources}. Give a larger {format_option('n_components')}.",
        )
    return WarningRecord(
        "dependent_sources",
        f"No matrix makes {mixed_sources} independent of the rest. There are more sources than channels, or "
        "the mixing varies over time. Record more channels, or omit the segment that differs with "
        f"{format_option('exclude')}.",
    )


def _needs_discarded_dimensions(assessment: Assessment) -> bool:
    """Whether the correction to W lies mostly in dimensions that PCA discarded, for any method alike."""
    source_count = len(assessment.is_reliable)
    power = zero_diagonal(assessment.statistics.optimum.correction)[:source_count] ** 2
    return bool(power[:, source_count:].sum() > power[:, :source_count].sum())


def _build_model_mismatch_warning(assessment: Assessment, mixed_sources: str) -> WarningRecord:
    remedy = "Fit a new model to it"
    if _needs_discarded_dimensions(assessment):
        remedy += f", with a larger {format_option('n_components')}"
    return WarningRecord("poor_fit", f"The model leaves {mixed_sources} mixed in this recording. {remedy}.")


def _build_segment_warning(assessment: Assessment, method: str | None) -> WarningRecord | None:
    segment_count = len(assessment.segments)
    if not segment_count:
        return None
    remedy = f"Give its times to {format_option('exclude')}, so that it does not bias the fit of the rest."
    if method is None:
        remedy = "Fit a new model to that part alone."
    return WarningRecord(
        "mixed_segments",
        f"The sources are mixed in part of the recording ({format_count(segment_count, 'segment')}): the "
        f"mixing differs there, or there is another source or a disturbance. {remedy}",
    )


def _build_noise_warning(is_noise: Array) -> WarningRecord | None:
    if not is_noise.any():
        return None
    return WarningRecord(
        "only_noise",
        f"There is only faint noise in {format_numbers('source', is_noise)}. "
        f"To leave it out, give {format_option('n_components', int(np.sum(~is_noise)))}.",
    )


def _explain_acoustic_mismatch(subsample: Array, assessment_input: AssessmentInput) -> WarningRecord | None:
    """Test the outputs of a linear model for delays, more directions than channels, and a late channel."""
    outputs = decimate_to_speech_band(InMemorySignal(subsample), assessment_input.sample_rate)
    if compute_delay_z_score(outputs) > DELAY_Z_SCORE_THRESHOLD:
        return WarningRecord(
            "delays",
            "The sources reach the channels at different times, by delay or reverberation, which one matrix "
            f"cannot invert. Fit a model with {format_option('method', 'room')}.",
        )
    if (direction_count := count_directions(outputs)) > outputs.channel_count:
        return WarningRecord(
            "more_sources",
            f"There are {direction_count} sources in {outputs.channel_count} channels. "
            f"Fit a model with {format_option('method', 'sparse')}.",
        )
    crosstalk = estimate_lagged_crosstalk(assessment_input.outputs, is_audio=True)
    is_lagged = crosstalk[: assessment_input.source_count] > MIN_LATE_CHANNEL_CROSSTALK
    if is_lagged.sum() > 1:
        return WarningRecord(
            "late_channel",
            f"The same sound is in {format_numbers('source', is_lagged)} at different times, so a channel "
            "may be late. Give each channel as a separate file, and they will be aligned.",
        )
    return None


def build_maternal_warning(sources: list[dict[str, Any]]) -> WarningRecord | None:
    """Name the next step if the entries of `sources` have a mother's heart, but no foetus's."""
    if {source["subject"] for source in sources} - {None} != {"maternal"}:
        return None
    return WarningRecord(
        "only_maternal",
        "Found only the mother's heartbeat. To look for the foetus's, run clean with "
        f"{format_option('artefacts', 'maternal')}, and separate its output.",
    )
