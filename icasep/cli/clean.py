"""The `clean` command."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import click

from icasep.cli import console, options, summary
from icasep.errors import OptionError
from icasep.formatting import format_count, format_list
lazy from icasep.commands.clean.command import clean_files
lazy from icasep.commands.clean.request import RemovalRequest
lazy from icasep.report.clean_command import check_model_id
lazy from icasep.report.summary_text import format_unreliable_segments

MAX_CHANNEL_ROW_COUNT = 8
# Up to 65 Hz, which fits in 80 columns.
MAX_BAND_COLUMN_COUNT = 7


@click.command()
@options.inputs_argument
@options.output_option(
    "FILE", "The cleaned recording, in the input's format unless its suffix names another."
)
@options.list_option("--remove", "Remove these sources, such as 1,3 or 2-4.")
@options.list_option("--keep", "Remove all sources but these.")
@click.option(
    "--like",
    metavar="CHANNEL",
    multiple=True,
    help="Remove what matches this reference channel, such as an EOG, or A-B. May be repeated.",
)
@options.list_option(
    "--artefacts", "Remove these artefacts: eye, heart, muscle, line, channel, or maternal in abdominal ECG."
)
@click.option("--mains", is_flag=True, help="Remove hum at 50 or 60 Hz and its harmonics.")
@click.option("--model", type=options.PATH_TYPE, metavar="REPORT", help="Use this result instead of fitting.")
@click.option("--model-id", metavar="ID", help="Fail unless --model has this ID, from its HTML report.")
@options.fit_options
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@options.status_options
@options.verbose_option
def clean(inputs: tuple[Path, ...], output: Path, model: Path | None, **params: Any) -> None:
    """Remove artefacts or sources and write the recording back.

    With --artefacts and --like, only the artefact is subtracted. Sources named by number are removed
    whole, and are numbered as `icasep separate` numbers them with the same options.

    \b
    Examples:
      icasep clean eeg.edf --artefacts eye,heart,muscle -o eeg.clean.edf
      icasep clean eeg.edf --like EOG --mains -o eeg.clean.edf
      icasep clean take.wav --model separated/take --remove 2 -o take.clean.wav
    """
    if output == Path("-"):
        raise OptionError("clean cannot write to standard output. Give -o a file name.")
    if model and (unused_flags := options.list_fit_flags(params)):
        raise OptionError(f"--model is already fitted, so {', '.join(unused_flags)} would not be used.")
    if params["model_id"] and not model:
        raise OptionError("--model-id checks a saved model. Give --model too.")
    settings = options.parse_settings(params)
    request = RemovalRequest(
        remove=params["remove"],
        keep=params["keep"],
        like=params["like"],
        mains=params["mains"],
        artefacts=params["artefacts"],
    )

    with (
        console.report_errors_as_json(params["as_json"], inputs),
        console.show_progress(params["quiet"], params["verbose"]) as progress,
    ):
        if model and params["model_id"]:
            check_model_id(model, params["model_id"])
        result = clean_files(list(inputs), output, request, settings, model, params["overwrite"], progress)
    if params["as_json"]:
        console.print_json(result)
    elif not params["quiet"]:
        console.print_output(*_format_result(result), f"Wrote {output}")
    console.print_warnings(result["warnings"])
    raise SystemExit(summary.get_exit_status(result, params["strict"]) if result["verdict"] else 0)


def _format_result(result: dict[str, Any]) -> Iterator[Any]:
    """Yield the lines and the table that describe a cleaning summary."""
    highpass_note = f", fitted above {result['highpass']:.2g} Hz" if result["highpass"] else ""
    if result["method"]:
        yield f"{result['method']}{highpass_note}: {format_count(result['source_count'], 'source')}"
    yield from format_unreliable_segments(result)
    if peak := result["mains_peak"]:
        yield (
            f"Subtracted {result['mains']} Hz hum. Its highest peak over the neighbouring spectrum was "
            f"{peak['before_db']:.1f} dB ({peak['before_channel']}), and is now {peak['after_db']:.1f} dB "
            f"({peak['after_channel']})"
        )
    elif not (result["removed"] or result.get("maternal")):
        yield from result["findings"]
        yield "Removed nothing"
        return

    rows = [
        (
            source["name"],
            source["part"],
            f"{source['variance_explained'] * source['share']:.1%}",
            source["why"],
        )
        for source in result["removed"]
    ]
    if rows:
        yield console.build_table(["Removed", "Part", "Variance", "Reason"], rows, numeric_columns=(2,))
    yield from _format_power_change(result)
    if result["spared"]:
        yield f"Protected {format_list(result['spared'])}, and cleaned the other channels"
    if result["limited"]:
        channels = format_list(result["limited"])
        yield f"Kept the bands and segments that removal would have amplified in {channels}"
    yield from result["findings"]


def _format_power_change(result: dict[str, Any]) -> Iterator[Any]:
    """Yield a table of the channels that lost most, by band, and one line with the total of every other."""
    changes = sorted(result["power_change"], key=lambda change: change["total_db"])
    bands = [f"{low:g}-{high:g}" for low, high in pairwise(result["band_edges_hz"])][:MAX_BAND_COLUMN_COUNT]
    rows = [
        (change["channel"], *map(_format_decibels, [change["total_db"], *change["bands_db"][: len(bands)]]))
        for change in changes[:MAX_CHANNEL_ROW_COUNT]
    ]
    headers = ["Change (dB)", "Total", *bands[:-1], *(f"{band} Hz" for band in bands[-1:])]
    yield console.build_table(headers, rows, numeric_columns=range(1, len(headers)))
    groups = groupby(changes[MAX_CHANNEL_ROW_COUNT:], lambda change: round(change["total_db"]))
    totals = [
        f"{level_db} dB in {', '.join(item['channel'] for item in group)}" for level_db, group in groups
    ]
    if totals:
        yield f"Other totals: {'; '.join(totals)}"


def _format_decibels(level_db: float) -> str:
    return f"{level_db:z.1f}"
