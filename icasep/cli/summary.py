"""The terminal summary of one result, and its exit status."""

from typing import Any

from icasep.cli import console
from icasep.formatting import format_count
from icasep.report import summary_text
lazy from icasep.commands.output import Destination, summarize_report
lazy from icasep.report.document import Report

EXIT_NOT_SEPARATED = 3
VERDICT_STYLES = {"separated": "bold green", "partial": "bold yellow", "failed": "bold red"}


def get_exit_status(result: dict[str, Any], strict: bool) -> int:
    """Return the exit status of a report or summary. `strict` requires a converged, full separation."""
    is_complete = result["verdict"] == "separated" and result["converged"]
    has_failed = result["verdict"] == "failed" or (strict and not is_complete)
    return EXIT_NOT_SEPARATED if has_failed else 0


def print_result(report: Report, destination: Destination, *, as_json: bool, quiet: bool) -> None:
    """Print a report's summary and warnings. The summary avoids standard output if the sources use it."""
    if as_json:
        console.print_json(summarize_report(report, destination.directory))
    elif not quiet:
        items = _format_summary(report)
        if not destination.is_stdout:
            items.append(f"Wrote {_format_output_files(report['outputs'])} to {destination.directory}")
        console.print_output(*items, stderr=destination.is_stdout)
    console.print_warnings(report["warnings"])


def _format_summary(report: Report) -> list[Any]:
    verdict = f"Verdict: {report['verdict']} ({summary_text.format_reliability(report)})"
    items = [
        *_format_input(report["input"]),
        *summary_text.format_preprocessing(report),
        _format_fit(report),
        _build_source_table(report),
        *summary_text.format_reference_channels(report),
        *summary_text.format_labels(report),
        *filter(None, [summary_text.format_findings(report)]),
        console.style_text(verdict, VERDICT_STYLES[report["verdict"]]),
        *summary_text.format_unreliable_segments(report),
    ]
    if report["overlapping"]:
        items.append(summary_text.DEPENDENT_SOURCES_NOTE)
    return items


def _format_input(input_record: dict[str, Any]) -> list[str]:
    """Return one line for the size of the input, and one per reason for which parts of it were skipped."""
    rate_text = f" at {input_record['sample_rate']:g} Hz" if input_record["sample_rate"] else ""
    lines = [f"Read {len(input_record['channels'])} channels, {input_record['samples']:,} samples{rate_text}"]
    names_by_reason: dict[str, list[str]] = {}
    for item in input_record["skipped"]:
        names_by_reason.setdefault(item["why"], []).append(item["what"])
    for reason, names in names_by_reason.items():
        if reason == "time":  # The column role.
            lines.append(f"Read {' and '.join(map(repr, names))} as the time axis, not as a signal")
        else:
            lines.append(f"Skipped {', '.join(names)}: {reason}")
    return lines


def _format_fit(report: Report) -> str:
    if "applied_from" in report:
        return f"Applied {report['applied_from']}"
    method = summary_text.format_method_selection(report)
    if not report["iterations"]:
        return method
    convergence = "converged" if report["converged"] else "did not converge"
    return f"{method}; {convergence} in {format_count(report['iterations'], 'iteration')}"


def _build_source_table(report: Report) -> Any:
    # The SIR cannot be estimated for dependent sources, which are rated by their stability alone.
    has_sir = not report["overlapping"]
    headers = ["Source", "Variance", "Kurtosis"]
    headers += ["Estimated SIR", "Stability", "Reliable"] if has_sir else ["Stability", "Stable"]
    rows = []
    for source in report["sources"]:
        name = f"{source['name']} ({source['speaker']})" if "speaker" in source else source["name"]
        row = [name, f"{source['variance_explained']:.1%}", f"{source['kurtosis']:z.2f}"]
        if has_sir:
            row.append(f"{source['estimated_sir_db']:z.0f} dB")
        is_usable = summary_text.is_usable_source(report, source)
        row += [f"{source['stability']:.2f}", "yes" if is_usable else console.style_text("no", "red")]
        rows.append(row)
    return console.build_table(headers, rows, numeric_columns=range(1, len(headers) - 1))


def _format_output_files(filenames: list[str]) -> str:
    """Return a phrase such as `3 source files, rest.wav and report.json`."""
    source_files = [name for name in filenames if name.startswith("source")]
    items = [source_files[0] if len(source_files) == 1 else f"{len(source_files)} source files"]
    items += [name for name in filenames if name.startswith("rest.")]
    if "speakers.rttm" in filenames:
        items.append("speaker labels")
    items.append("report.json")
    if "report.html" in filenames:
        items.append("report.html")
    return f"{', '.join(items[:-1])} and {items[-1]}"
