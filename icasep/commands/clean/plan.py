"""Translation of a `RemovalRequest` into the sources to remove, with a reason for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from icasep.biosignal.back_projection import FoundSource, SourceCombination, SourceSelection
from icasep.biosignal.classification import (
    MIN_MUSCLE_SAMPLE_RATE_HZ,
    find_unmet_requirement,
    has_required_channels,
)
from icasep.biosignal.montage import Montage
from icasep.biosignal.reference_correlation import (
    REFERENCE,
    ReferenceMatch,
    match_reference,
    select_matching_sources,
)
from icasep.biosignal.source_removal import Decomposition
from icasep.commands.clean.references import Reference
from icasep.commands.clean.request import RemovalRequest
from icasep.dsp.channels import make_source_names
from icasep.dsp.masking import find_gaps
from icasep.dsp.signal import StackedSignal
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_option
from icasep.report.document import Report
lazy from icasep.biosignal.beat_tracking import ADULT, find_beats

MIN_REFERENCE_SAMPLES = 16


@dataclass
class RemovalPlan(SourceSelection):
    """A selection of sources, with the messages that arose while it was made."""

    warnings: list[WarningRecord] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """Notes on artefacts that were searched for and are absent, which is not an error."""

    def select_by_number(self, request: RemovalRequest, source_count: int) -> None:
        indices = request.resolve_removed_indices(source_count)
        if request.keep is None:
            reason = f"named by {format_option('remove')}"
        else:
            reason = f"not named by {format_option('keep')}"
        self.explicit_sources |= dict.fromkeys(indices, reason)

    def select_by_reference(self, reference: Reference, decomposition: Decomposition, report: Report) -> None:
        name, is_scalp = reference.name, reference.is_scalp
        valid_intervals = decomposition.data.scan.valid_intervals - find_gaps(reference.signal)
        if valid_intervals.sample_count < MIN_REFERENCE_SAMPLES:
            raise InputError(
                f"{name} has fewer than {MIN_REFERENCE_SAMPLES} valid samples, so it cannot be a reference."
            )
        match = match_reference(
            StackedSignal([decomposition.sources, reference.signal]),
            valid_intervals,
            decomposition.biosignal_rate,
            report["options"].get("highpass") if decomposition.sample_rate else None,
            is_scalp=is_scalp,
        )
        # Without its hum, a line noise source may be any activity.
        ignored_label = "line" if reference.excludes_hum else None
        labels = [None if item["label"] == ignored_label else item["label"] for item in report["sources"]]
        is_artifact = np.array([label is not None for label in labels])
        is_selected, combination_weights, is_eeg = select_matching_sources(
            match, is_artifact, decomposition.montage, name, is_scalp=is_scalp
        )
        self.is_eeg |= is_eeg
        indices = np.flatnonzero(is_selected).tolist()
        beat_seconds = _find_reference_beats(reference, indices, decomposition, report)
        for index in indices:
            self._add_found_source(
                index, _describe_match(match, index, name), labels[index], report, beat_seconds
            )
        if combination_weights is not None:
            self.combinations.append(SourceCombination(name, combination_weights))
        elif not is_selected.any():
            self._report_no_match(match, name)

    def select_by_label(self, labels: Sequence[str], decomposition: Decomposition, report: Report) -> None:
        """Select the sources that have any of `labels`, except `line`, which needs no sources."""
        labels = [label for label in labels if label != "line"]
        if not labels:
            return
        sample_rate, sample_count = decomposition.sample_rate or 0, decomposition.sources.sample_count
        has_transform = decomposition.model.transform is not None
        if requirement := find_unmet_requirement(sample_rate, sample_count, has_transform):
            self._warn_of_requirement(labels, requirement)
            return
        if "muscle" in labels and sample_rate < MIN_MUSCLE_SAMPLE_RATE_HZ:
            labels.remove("muscle")
            requirement = f"at least {MIN_MUSCLE_SAMPLE_RATE_HZ} samples per second for that"
            self._warn_of_requirement(["muscle"], requirement)

        for index, source in enumerate(report["sources"]):
            if source["label"] in labels:
                self._add_found_source(
                    index, f"{source['label']}: {source['reason']}", source["label"], report
                )
        present_labels = {source["label"] for source in report["sources"]}
        missing_labels = [label for label in labels if label not in present_labels]
        self._report_missing_labels(missing_labels, decomposition.montage)

    def _add_found_source(
        self,
        index: int,
        reason: str,
        label: str | None,
        report: Report,
        reference_beats: Sequence[float] = (),
    ) -> None:
        beat_seconds = _get_beats(report["sources"][index]) if label else reference_beats
        if index not in self.explicit_sources:
            self.found_sources.setdefault(index, FoundSource(reason, label, beat_seconds))

    def _report_no_match(self, match: ReferenceMatch, reference_name: str) -> None:
        strengths = np.abs(match.correlations)
        # A matching source ranks above every other.
        closest_index = int((strengths + match.is_match).argmax())
        closest_name = make_source_names(closest_index + 1)[-1]
        if match.is_match.any():
            self.findings.append(
                f"Kept {closest_name}: it matches {reference_name}, but resembles brain activity"
            )
            return
        message = (
            f"No source matches {reference_name}. The closest is {closest_name}, with a correlation of "
            f"{strengths.max():.2f}; to remove it, name it in {format_option('remove')}."
        )
        self.warnings.append(WarningRecord("nothing_alike", message))

    def _warn_of_requirement(self, labels: list[str], requirement: str) -> None:
        message = (
            f"Could not look for {_format_alternatives(labels)}: labels need {requirement}. "
            f"Use {format_option('like')} or {format_option('remove')}."
        )
        self.warnings.append(WarningRecord("no_labels", message))

    def _report_missing_labels(self, labels: list[str], montage: Montage) -> None:
        if undetectable := [label for label in labels if not has_required_channels(label, montage)]:
            message = (
                f"Could not look for {_format_alternatives(undetectable)}: the necessary channels are "
                f"missing, or their names give no positions. Give {format_option('positions')}, or name a "
                f"channel in {format_option('like')}."
            )
            self.warnings.append(WarningRecord("no_positions", message))
        if absent := [label for label in labels if label not in undetectable]:
            self.findings.append(f"No source is labelled {_format_alternatives(absent)}")


def build_removal_plan(
    request: RemovalRequest, references: Sequence[Reference], decomposition: Decomposition, report: Report
) -> RemovalPlan:
    """Apply each criterion of `request`. A source that meets several gets the reason of the first."""
    plan = RemovalPlan(is_eeg=bool(decomposition.montage.is_scalp.any()))
    plan.select_by_number(request, decomposition.sources.channel_count)
    for reference in references:
        plan.select_by_reference(reference, decomposition, report)
    plan.select_by_label(request.labels, decomposition, report)
    return plan


def _get_beats(source: dict[str, Any]) -> Sequence[float]:
    return (source["label"] == "heart" and source.get("event_times")) or ()


def _find_reference_beats(
    reference: Reference, matching_indices: list[int], decomposition: Decomposition, report: Report
) -> Sequence[float]:
    """Return the beats of a matching heart source or else of an ECG reference, in seconds; otherwise none."""
    for index in matching_indices:
        if beat_seconds := _get_beats(report["sources"][index]):
            return beat_seconds
    if matching_indices and reference.is_ecg and decomposition.sample_rate and decomposition.biosignal_rate:
        return tuple(find_beats(reference.signal, decomposition.sample_rate, ADULT))
    return ()


def _describe_match(match: ReferenceMatch, index: int, reference_name: str) -> str:
    strength = abs(match.correlations[index])
    if match.event_fractions is not None and strength < REFERENCE.min_correlation:
        return f"coincides with events in {reference_name} ({match.event_fractions[index]:.0%} of its power)"
    return f"matches {reference_name} (correlation {strength:.2f})"


def _format_alternatives(labels: list[str]) -> str:
    """Join as in `eye, heart or muscle`."""
    return labels[0] if len(labels) == 1 else f"{', '.join(labels[:-1])} or {labels[-1]}"
