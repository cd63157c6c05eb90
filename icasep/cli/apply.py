"""The `apply` command."""

from pathlib import Path
from typing import Any

import click

from icasep import registry
from icasep.cli import console, options, summary
lazy from icasep.commands.apply import apply_saved_model
lazy from icasep.commands.read_options import ReadOptions


@click.command()
@click.argument("model_path", metavar="REPORT", type=options.PATH_TYPE)
@options.inputs_argument
@options.output_option("DIR", "Output directory, or - for one stream on standard output.")
@options.read_options
@options.write_options
@options.status_options
def apply(model_path: Path, inputs: tuple[Path, ...], output: Path, **params: Any) -> None:
    """Apply a saved model to another recording.

    REPORT is a report.json or its directory. Channels are matched by name, or by position in audio that has
    none of the model's names. Units are converted to the model's. The verdict is on the new recording.

    \b
    Example:
      icasep apply separated/take1/report.json take2.wav -o separated/take2
    """
    destination = options.parse_destination(output, params)
    registry.resolve_options("auto", {"sample_rate": params["rate"]})
    read_options = ReadOptions(params["rate"], params["encoding"], params["transpose"], params["unit"])
    with console.report_errors_as_json(params["as_json"], inputs):
        report = apply_saved_model(model_path, list(inputs), destination, read_options)
    summary.print_result(report, destination, as_json=params["as_json"], quiet=params["quiet"])
    raise SystemExit(summary.get_exit_status(report, params["strict"]))
