"""Sentences that summarise a report, shared by the terminal and the HTML page."""

from collections.abc import Iterator
from typing import Any

from icasep.formatting import format_count, format_numbers
from icasep.registry import MIN_STABILITY
from icasep.report.segment_text import format_segment_times

DEPENDENT_SOURCES_NOTE = (
    "The sources are not fully independent, as is usual in EEG and ECG, so SIR cannot be estimated. "
    "A source is stable if a fit to either half of the recording reproduces it."
)

# By the key in `input.left_out`. The other causes have a warning instead.
_EXCLUSION_DESCRIPTIONS = {
    "excluded": "on request",
    "annotated": "annotated as bad",
    "wild": "in outlier segments",
    "steps": "around steps in the channels' offsets",
}
_LABEL_NAMES = {
    "eye": "eye movements",
    "heart": "heartbeat",
    "muscle": "muscle activity",
    "line": "mains hum",
    "channel": "electrode noise",
}


def is_usable_source(report: dict[str, Any], source: dict[str, Any]) -> bool:
    """Whether `source` is reliable or, if SIR cannot be estimated, stable."""
    return bool(
        source["reliable"] or (report.get("overlapping") and source.get("stability", 0) >= MIN_STABILITY)
    )


def format_method_selection(report: dict[str, Any]) -> str:
    """State what `auto` selected and why. For any other method, return its name."""
    details = report["details"]
    if "chosen" not in details:
        return str(report["method"])
    selection = "linear ICA" if report["model"] == "linear" and "models" in details else details["chosen"]
    return f"{report['method']} chose {selection}, as {details.get('reason')}"


def format_preprocessing(report: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each exclusion from the fit and the verdict that no warning reports."""
    metadata = report["input"]
    if cutoff := metadata.get("highpass"):
        if metadata["sample_rate"]:
            band = f"below {cutoff:.3g} Hz"
        else:
            band = f"with periods above {1 / cutoff:,.0f} samples"
        yield f"Excluded from the fit: drift {band}; the sources retain it"
    for cause, description in _EXCLUSION_DESCRIPTIONS.items():
        if exclusion := metadata["left_out"].get(cause):
            samples = format_count(exclusion["samples"], "sample")
            yield f"Excluded from the fit: {samples} {description}; the sources retain them"


def format_unreliable_segments(report: dict[str, Any]) -> Iterator[str]:
    """Yield a line with the times at which otherwise reliable sources are mixed, if there are any."""
    if segments := [entry for entry in report.get("unreliable_segments", ()) if entry["code"] == "crosstalk"]:
        yield f"Not separated {format_segment_times(segments)}"


def format_labels(report: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each classified source, with the evidence."""
    for source in report["sources"]:
        if source.get("label"):
            yield f"{source['name']} ({source['label']}): {source['reason']}"


def format_findings(report: dict[str, Any]) -> str:
    """List what the labelled sources are, as in `Found: foetal heartbeat (138/min)`. Empty without labels."""
    findings: dict[str, str] = {}
    for source in report["sources"]:
        if label := source.get("label"):
            name = " ".join(filter(None, (source.get("subject"), _LABEL_NAMES[label])))
            rate = source.get("rate_per_minute")
            findings.setdefault(name, f"{name} ({rate:.0f}/min)" if rate else name)
    return f"Found: {', '.join(findings.values())}" if findings else ""


def format_reference_channels(report: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each reference microphone of a room model, with the sources that use it."""
    if "reference_channels" not in report["details"]:
        return
    source_channels = [source["channel"] for source in report["sources"]]
    for channel in dict.fromkeys(source_channels):
        sources = format_numbers("source", [name == channel for name in source_channels])
        yield f"Reference channel for {sources}: {channel}"


def format_reliability(report: dict[str, Any]) -> str:
    """State how many sources are reliable or, if SIR cannot be estimated, which are stable."""
    is_usable = [is_usable_source(report, source) for source in report["sources"]]
    usable_count, source_count = sum(is_usable), len(is_usable)
    if not report.get("overlapping"):
        return f"{usable_count} of {format_count(source_count, 'source')} reliable"
    if usable_count == 0:
        return "no source is stable"
    if usable_count == source_count:
        return "every source is stable"
    return f"{usable_count} of {source_count} stable: {format_numbers('source', is_usable)}"
