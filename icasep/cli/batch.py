"""The `batch` command."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from icasep.cli import console, options, summary
from icasep.commands.escaping import escape_unprintable
from icasep.errors import OptionError
from icasep.formatting import format_count
from icasep.report.summary_text import is_usable_source
lazy from icasep.commands.batch.job import JobRecord
lazy from icasep.commands.batch.scheduling import plan_batch, run_batch
lazy from icasep.commands.batch.settings import BatchSettings
lazy from icasep.commands.batch.summary import SUMMARY_FILENAME

# With more files than this, the table omits those that were fully separated, and lists the worst first.
MAX_ROW_COUNT = 30
STATUSES_BY_SEVERITY = ("error", "failed", "partial", "separated")


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=options.PATH_TYPE)
@options.output_option("DIR", "Output directory, which mirrors the input tree.")
@click.option(
    "-j",
    "--jobs",
    "worker_count",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Number of worker processes.  [default: one per core]",
)
@click.option(
    "--include", metavar="GLOB", multiple=True, help="In directories, select only names such as '*.edf'."
)
@click.option("--skip-existing", is_flag=True, help="Resume: reuse results of the same input and options.")
@click.option(
    "--match", type=options.PATH_TYPE, metavar="REPORT", help="Order and sign the sources as in this result."
)
@click.option("--joint", is_flag=True, help="Fit one model to all the recordings, and apply it to each.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which shares the storage.")
@options.fit_options
@options.scale_option
@options.write_options
@options.status_options
@click.option("-v", "--verbose", is_flag=True, help="Print each file as it completes, with its warnings.")
def batch(paths: tuple[Path, ...], output: Path, worker_count: int | None, **params: Any) -> None:
    """Separate many recordings, on this machine or a cluster.

    Directories are searched recursively. DIR receives one directory per recording, and summary.csv. A file
    that fails does not stop the others, and makes the exit status 1.

    \b
    Examples:
      icasep batch recordings -o separated
      icasep batch study --include '*.edf' --highpass 1 -o separated --skip-existing
    """
    if Path("-") in (*paths, output):
        raise OptionError("batch needs files and directories, not -. For a stream, use `icasep separate`.")
    if worker_count and params["scheduler"]:
        raise OptionError("With --scheduler, the cluster has its own workers. Omit --jobs.")
    separation_settings = options.parse_settings(params)
    destination = options.parse_destination(output, params)
    settings = BatchSettings(
        separation_settings, destination, params["match"], params["skip_existing"], params["joint"]
    )

    records = []
    with console.report_errors_as_json(params["as_json"], paths):
        plan = plan_batch(list(paths), params["include"], settings)
        results = run_batch(plan, settings, worker_count, params["scheduler"], console.print_message)
        with (
            console.show_progress_bar(len(plan), params["quiet"] or params["verbose"]) as advance_progress,
            closing(results),
        ):
            for record in results:
                records.append(record)
                _print_record(record, params["as_json"], params["verbose"])
                advance_progress()

    if not (params["as_json"] or params["quiet"]):
        _print_summary(records, output)
    if any("error" in record for record in records):
        raise SystemExit(1)
    raise SystemExit(max(summary.get_exit_status(record, params["strict"]) for record in records))


def _print_record(record: JobRecord, as_json: bool, verbose: bool) -> None:
    file = record["files"][0]
    if as_json:
        console.print_json(record)
    if "error" in record:
        message = record["error"]
        console.print_message(message if file in message else f"{file}: {message}", "Error")
    elif verbose:
        status = f"{record['verdict']} (reused)" if record["skipped"] else record["verdict"]
        console.print_message(status, escape_unprintable(file))
        console.print_warnings(record["warnings"])
    elif record["verdict"] == "failed":
        report_path = Path(record["output"], "report.json")
        console.print_message(f"{file} could not be separated. See {report_path}.", "Warning")


def _print_summary(records: list[JobRecord], output_directory: Path) -> None:
    if listed_records := _select_listed_records(records):
        headers = ["File", "Verdict", "Reliable", "Warnings"]
        rows = map(_format_row, listed_records)
        console.print_output(console.build_table(headers, rows, numeric_columns=(2,)))
    console.print_output(
        _format_totals(records), f"Wrote the results and {SUMMARY_FILENAME} to {output_directory}"
    )


def _get_status(record: JobRecord) -> str:
    return str(record.get("verdict", "error"))


def _select_listed_records(records: list[JobRecord]) -> list[JobRecord]:
    records = sorted(records, key=lambda record: record["files"])
    if len(records) <= MAX_ROW_COUNT:
        return records
    unsuccessful = [record for record in records if _get_status(record) != "separated"]
    unsuccessful.sort(key=lambda record: STATUSES_BY_SEVERITY.index(_get_status(record)))
    return unsuccessful[:MAX_ROW_COUNT]


def _format_row(record: JobRecord) -> tuple[Any, ...]:
    status, sources = _get_status(record), record.get("sources", [])
    usable_count = sum(is_usable_source(record, source) for source in sources)
    return (
        record["files"][0],
        console.style_text(status, summary.VERDICT_STYLES.get(status, "bold red")),
        f"{usable_count} of {len(sources)}" if sources else "",
        ", ".join(dict.fromkeys(warning["code"] for warning in record.get("warnings", []))),
    )


def _format_totals(records: list[JobRecord]) -> str:
    """Return a line such as `5 files: 3 separated, 1 partial, 1 error`."""
    counts = Counter(map(_get_status, records))
    totals = [
        format_count(counts[status], status) if status == "error" else f"{counts[status]} {status}"
        for status in reversed(STATUSES_BY_SEVERITY)
        if counts[status]
    ]
    line = f"{format_count(len(records), 'file')}: {', '.join(totals)}"
    reused_count = sum(record.get("skipped", False) for record in records)
    return f"{line} ({reused_count} reused from a previous run)" if reused_count else line
