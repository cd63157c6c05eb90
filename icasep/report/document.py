"""Construction of the JSON report. `report.schema.json` describes its keys."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from icasep import __version__
from icasep.biosignal.classification import classify_sources
from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel, make_source_names
from icasep.dsp.signal import Signal
from icasep.dsp.statistics import compute_non_gaussianity
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import WarningRecord
from icasep.ica.audit.segments import UnreliableSegment
from icasep.ica.audit.separation import audit_separation
from icasep.ica.data import PreprocessedData
from icasep.ica.model import Model
from icasep.ica.quality.assessment_input import AssessmentInput
from icasep.ica.quality.verdict import Assessment
from icasep.pipeline.fit import FitResult
from icasep.report.data_warnings import (
    find_bad_channels,
    generate_data_warnings,
    generate_exclusion_warnings,
)
from icasep.report.fit_warnings import (
    build_convergence_warning,
    build_maternal_warning,
    generate_relocation_warnings,
    select_fit_warning,
)
from icasep.report.speaker_activity import add_active_segments
from icasep.report.storage import select_format_version
lazy from icasep.biosignal.event_times import find_event_times

type Report = dict[str, Any]

UNDERDETERMINED_WARNING_CODES = ("fewer_channels", "blurred_directions", "fewer_microphones")
MAX_LISTED_RANGE_COUNT = 100
# These describe the run that wrote a report, so they are dropped when its model is applied.
RUN_SPECIFIC_KEYS = ("fingerprint", "checksum", "output_checksums", "matched")


@limit_blas_threads()
def build_report(fit: FitResult, input_warnings: Sequence[WarningRecord] = ()) -> Report:
    """Assess a fit and build its report. A command then adds the file names and the gains of the outputs."""
    data, model, result, runner = fit.data, fit.model, fit.method_result, fit.runner
    assessment_input = fit.assessment_input
    warnings = [
        *input_warnings,
        *result.input_warnings,
        *generate_data_warnings(data, [channel.name for channel in fit.channels]),
        *generate_exclusion_warnings(fit.options["exclude"], data),
        *generate_relocation_warnings(fit),
    ]
    sources = _describe_sources(
        assessment_input, model, data, fit.channels, [1.0] * assessment_input.source_count
    )
    assessment = audit_separation(
        assessment_input, data.scan, is_count_requested=fit.options["n_components"] == 1
    )
    for source, speaker in zip(sources, result.details.get("speakers", ()), strict=False):
        source["speaker"] = speaker
    add_active_segments(sources, model, fit.sources, data, assessment)
    fit_warning = build_convergence_warning(fit.method, result.status, runner) or select_fit_warning(
        assessment_input, assessment, fit.method, result.warnings
    )
    return {
        "format_version": select_format_version(model),
        "icasep_version": __version__,
        "method": fit.method,
        "options": {
            name: value for name, value in fit.options.items() if name not in ("seed", "sample_rate")
        },
        "seed": runner.seed,
        "details": result.details,
        **_describe_assessment(assessment_input, assessment, sources, [*warnings, fit_warning], data),
        "input": _describe_input(fit.channels, data, find_bad_channels(data)),
        "outputs": [],
        "model": model.kind,
        "mean": model.mean.tolist(),
        "eigenvalues": data.whitening.eigenvalues.tolist(),
        "eigenvectors": data.whitening.eigenvectors.tolist(),
        "whitened_unmixing": None if fit.whitened_unmixing is None else fit.whitened_unmixing.tolist(),
        "unmixing": model.unmixing.tolist() if model.transform is None else None,
        "mixing": model.mixing.tolist(),
        "converged": result.status == "converged",
        "iterations": len(runner.history),
        "history": runner.history,
    }


def build_applied_report(
    saved_report: Report,
    model: Model,
    channels: list[Channel],
    data: PreprocessedData,
    assessment_input: AssessmentInput,
    input_warnings: Sequence[WarningRecord],
    source_signal: Signal,
) -> Report:
    """Copy `saved_report`, with the input, verdict, warnings and sources of another recording."""
    is_channel_used = model.is_channel_used
    warnings = [
        *input_warnings,
        *generate_data_warnings(data, [channel.name for channel in channels], is_channel_used),
    ]
    gains = [source["gain"] for source in saved_report["sources"]]
    sources = _describe_sources(assessment_input, model, data, channels, gains)
    is_count_requested = saved_report["options"].get("n_components") == 1
    assessment = audit_separation(assessment_input, data.scan, is_count_requested=is_count_requested)
    add_active_segments(sources, model, source_signal, data, assessment)
    method_warnings: list[WarningRecord] = []
    if assessment_input.source_count > is_channel_used.sum():
        assessment, method_warnings = _limit_to_saved_sir(assessment, saved_report)
    fit_warning = select_fit_warning(assessment_input, assessment, None, method_warnings)
    return {
        **{key: value for key, value in saved_report.items() if key not in RUN_SPECIFIC_KEYS},
        **_describe_assessment(assessment_input, assessment, sources, [*warnings, fit_warning], data),
        "input": _describe_input(channels, data, ~is_channel_used),
    }


def parse_channels(report: Report) -> list[Channel]:
    """Reconstruct the input's channels. Metadata that the report lacks is None."""
    metadata = report["input"]
    bad_names = metadata.get("bad_channels", ())
    columns = [chain(metadata.get(key, ()), repeat(None)) for key in ("units", "kinds", "positions")]
    return [
        Channel(name, unit, kind, position and tuple(position), name in bad_names)
        for name, unit, kind, position in zip(metadata["channels"], *columns, strict=False)
    ]


def _describe_sources(
    assessment_input: AssessmentInput,
    model: Model,
    data: PreprocessedData,
    channels: list[Channel],
    gains: list[float],
) -> list[dict[str, Any]]:
    """Start each entry of `sources`, with the keys that do not depend on the assessment."""
    names = make_source_names(assessment_input.source_count)
    labels = classify_sources(assessment_input, channels)
    sources: list[dict[str, Any]] = [
        {"name": name, "gain": gain, "channel": channels[channel_index].name, **label.to_dict()}
        for name, gain, channel_index, label in zip(
            names, gains, model.reference_channels, labels, strict=True
        )
    ]
    if data.sample_rate and any(label.label for label in labels):
        for index, seconds in find_event_times(labels, model, data.raw_scan, data.sample_rate).items():
            sources[index]["event_times"] = seconds
    return sources


def _describe_assessment(
    assessment_input: AssessmentInput,
    assessment: Assessment,
    sources: list[dict[str, Any]],
    warnings: Sequence[WarningRecord | None],
    data: PreprocessedData,
) -> Report:
    kurtosis, negentropy = compute_non_gaussianity(assessment_input.outputs)
    statistics = {
        "variance_explained": assessment_input.variance_explained.tolist(),
        "kurtosis": kurtosis.tolist(),
        "negentropy": negentropy.tolist(),
        "estimated_sir_db": np.round(assessment.sir_db, 1).tolist(),
        "reliable": assessment.is_reliable.tolist(),
        "stability": assessment.stability.astype(float).round(3).tolist(),
    }
    return {
        "verdict": assessment.verdict,
        "overlapping": assessment.has_dependent_sources,
        "unreliable_segments": _describe_segments(assessment, data),
        "warnings": [
            warning.to_dict() for warning in [*warnings, build_maternal_warning(sources)] if warning
        ],
        "sources": [
            source | {key: values[index] for key, values in statistics.items()}
            for index, source in enumerate(sources)
        ],
    }


def _describe_segments(assessment: Assessment, data: PreprocessedData) -> list[dict[str, Any]]:
    """List the local faults, after one entry for any sources that are unreliable throughout."""
    segments = list(assessment.segments)
    unreliable = np.flatnonzero(~assessment.is_reliable_outside_segments).tolist()
    if unreliable and not assessment.has_dependent_sources:
        segments.insert(0, UnreliableSegment(0, data.scan.signal.sample_count, "throughout", unreliable))
    names = make_source_names(len(assessment.sir_db))
    return [
        segment.to_dict(data.sample_rate) | {"sources": [names[index] for index in segment.indices]}
        for segment in segments
    ]


def _limit_to_saved_sir(
    assessment: Assessment, saved_report: Report
) -> tuple[Assessment, list[WarningRecord]]:
    """Cap an underdetermined model's SIR at that of its fit, and select the saved warnings that still apply.

    Its outputs appear independent even if they contain interference, which only its method can estimate.
    """
    saved_sources = saved_report["sources"]
    saved_sir_db = np.array([source.get("estimated_sir_db", np.inf) for source in saved_sources], float)
    # If the model suits this recording as well as the original one, a new fit would not help.
    is_model_suitable = np.median(assessment.sir_db - saved_sir_db) >= 0
    warnings = [
        WarningRecord.from_dict(warning)
        for warning in saved_report["warnings"]
        if is_model_suitable and warning["code"] in UNDERDETERMINED_WARNING_CODES
    ]
    return assessment._replace(sir_db=np.fmin(assessment.sir_db, saved_sir_db), unmixed_sir_db=None), warnings


def _describe_input(channels: list[Channel], data: PreprocessedData, is_channel_bad: Array) -> dict[str, Any]:
    return {
        "files": [],
        "channels": [channel.name for channel in channels],
        "units": [channel.unit for channel in channels],
        "kinds": [channel.kind for channel in channels],
        "positions": [channel.position and list(channel.position) for channel in channels],
        "bad_channels": [
            channel.name for channel, is_bad in zip(channels, is_channel_bad, strict=True) if is_bad
        ],
        "samples": data.raw_scan.input_signal.sample_count,
        "sample_rate": data.sample_rate,
        "skipped": [],
        "highpass": data.highpass_cutoff and data.highpass_cutoff * (data.sample_rate or 1),
        "rank": data.whitening.rank,
        "left_out": {
            cause: {
                "samples": intervals.sample_count,
                # The report's ranges count from 1 and include both ends.
                "ranges": (intervals.ranges[:MAX_LISTED_RANGE_COUNT] + np.array([1, 0])).tolist(),
            }
            for cause, intervals in data.scan.exclusions.items()
        },
    }
