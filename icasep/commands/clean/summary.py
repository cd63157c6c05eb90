"""The summary that `clean --json` prints and `icasep.clean` returns: what was removed, and why."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from icasep.biosignal.source_removal import Decomposition, RemovalResult
from icasep.commands.clean.plan import RemovalPlan
from icasep.commands.clean.request import RemovalRequest
from icasep.dsp.arrays import to_decibels
from icasep.errors import WarningRecord
from icasep.formatting import format_count, format_list, format_option
from icasep.ica.audit.band_power import BandAudit
from icasep.ica.scan.data_scan import FAULT_CAUSES
from icasep.io.recording import Recording
from icasep.report.document import Report
from icasep.report.summary_text import is_usable_source

type CleaningSummary = dict[str, Any]

COPIED_REPORT_KEYS = ("method", "verdict", "converged", "unreliable_segments")
COPIED_SOURCE_KEYS = ("name", "label", "variance_explained", "reliable", "stability")


def build_cleaning_summary(
    request: RemovalRequest,
    plan: RemovalPlan,
    decomposition: Decomposition,
    result: RemovalResult,
    report: Report,
) -> CleaningSummary:
    names = decomposition.montage.names
    removed: list[dict[str, Any]] = [
        {"number": index + 1, "part": part, "why": _get_reason(plan, index), "share": power_fraction}
        | {key: report["sources"][index][key] for key in COPIED_SOURCE_KEYS}
        for index, (part, power_fraction) in sorted(result.removed_parts.items())
    ]
    warnings = [
        # The warning `interpolated` replaces those about faulty samples.
        *(WarningRecord.from_dict(item) for item in report["warnings"] if item["code"] not in FAULT_CAUSES),
        *plan.warnings,
        *_iterate_removal_warnings(request, plan, decomposition, result, report),
    ]
    return {
        **{key: report[key] for key in COPIED_REPORT_KEYS},
        "highpass": report["input"]["highpass"] if decomposition.sample_rate else None,
        "source_count": decomposition.sources.channel_count,
        "removed": removed,
        "findings": [*plan.findings, *_describe_kept_sources(plan, result, report)],
        "spared": list(compress(names, result.is_protected)),
        "limited": list(compress(names, result.is_limited)),
        **describe_power_change(names, result.audit, has_bands=decomposition.sample_rate is not None),
        "variance_removed": sum(item["variance_explained"] * item["share"] for item in removed),
        "warnings": [warning.to_dict() for warning in warnings],
    }


def build_unfitted_summary(recording: Recording, audit: BandAudit) -> CleaningSummary:
    """Build the summary, with the same keys, of a cleaning that needed no model."""
    return {
        **dict.fromkeys(("method", "verdict", "highpass")),
        **{key: [] for key in ("unreliable_segments", "removed", "findings", "spared", "limited")},
        "converged": True,
        "source_count": 0,
        **describe_power_change(recording.channel_names, audit, has_bands=True),
        "variance_removed": 0.0,
        "warnings": [warning.to_dict() for warning in recording.warnings],
    }


def describe_power_change(names: list[str], audit: BandAudit, *, has_bands: bool) -> CleaningSummary:
    """Give each channel's change in power in dB. Without a sample rate there are no bands."""
    power = np.concatenate([audit.band_power.sum(2, keepdims=True), audit.band_power], axis=2)
    changes_db = np.nan_to_num(to_decibels(power[1] / power[0])).round(2).tolist()
    return {
        "band_edges_hz": audit.band_edges_hz.tolist() if has_bands else [],
        "power_change": [
            {"channel": name, "total_db": total_db, "bands_db": bands_db if has_bands else []}
            for name, (total_db, *bands_db) in zip(names, changes_db, strict=True)
        ],
    }


def _get_reason(plan: RemovalPlan, index: int) -> str:
    if index in plan.explicit_sources:
        return plan.explicit_sources[index]
    if index in plan.found_sources:
        return plan.found_sources[index].reason
    name, weights = next(combination for combination in plan.combinations if combination.weights[index])
    return f"part of a weighted sum that matches {name} (correlation {np.linalg.norm(weights):.2f})"


def _describe_kept_sources(plan: RemovalPlan, result: RemovalResult, report: Report) -> Iterator[str]:
    """Describe the sources that found an artefact, but of which nothing was subtracted."""
    for index in sorted(plan.found_sources.keys() - result.removed_parts.keys()):
        name, reason = report["sources"][index]["name"], plan.found_sources[index].reason
        yield f"Kept {name} ({reason}): its artefact is negligible, or subtracting it would amplify a channel"


def _iterate_removal_warnings(
    request: RemovalRequest,
    plan: RemovalPlan,
    decomposition: Decomposition,
    result: RemovalResult,
    report: Report,
) -> Iterator[WarningRecord]:
    if request == RemovalRequest():
        options = ", ".join(map(format_option, ("remove", "keep", "like", "artefacts")))
        yield WarningRecord(
            "nothing_named", f"Nothing was named for removal. Give {options} or {format_option('mains')}."
        )
    sources = [
        report["sources"][index] for index, item in sorted(result.removed_parts.items()) if item.part == "all"
    ]
    if names := [source["name"] for source in sources if not is_usable_source(report, source)]:
        yield WarningRecord(
            "unreliable_removed",
            f"Not cleanly separated: {format_list(names)}. Other activity may have been removed too. "
            "Compare the result with the input.",
        )
    faulty_count = decomposition.data.raw_scan.faulty_intervals.sample_count
    if faulty_count and result.removed_parts:
        yield WarningRecord(
            "interpolated",
            f"Some channel has a gap, a glitch or a clipped value in {format_count(faulty_count, 'sample')}. "
            "What was removed there is estimated from the other channels and the neighbouring samples.",
        )
    if names := list(compress(decomposition.montage.names, result.audit.is_variance_amplified)):
        yield WarningRecord(
            "channels_grew",
            f"Cleaning increased the power of {format_list(names)}: the removed sources contain activity "
            "that was not fitted, such as slow drift. High-pass the result, or fit again on this recording.",
        )
