"""The `separate` command."""

from pathlib import Path
from typing import Any
lazy from dataclasses import replace

import click

from icasep.cli import console, options, summary
lazy from icasep.commands.output import get_default_directory
lazy from icasep.commands.separate import separate_recording


@click.command()
@options.inputs_argument
@options.output_option(
    "DIR",
    "Output directory, or - for one stream on standard output.  [default: separated/INPUT]",
    required=False,
)
@options.fit_options
@click.option(
    "--diarization",
    type=options.PATH_TYPE,
    metavar="FILE",
    help="An RTTM file of who speaks when: write one source for each of its speakers, even one who moves.",
)
@options.scale_option
@options.write_options
@options.status_options
@options.verbose_option
def separate(inputs: tuple[Path, ...], output: Path | None, **params: Any) -> None:
    """Separate one recording into its sources.

    INPUT is an audio file, a table, an EDF, BDF or .npy file, - for standard input, or several files of one
    event, which are synchronised by their audio. The exit status is 3 if the sources were written but could
    not be separated.

    \b
    Examples:
      icasep separate mixture.wav --html
      icasep separate left.wav right.wav -m room -o voices
      icasep separate eeg.csv --rate 250 --highpass 1 --channels 2-9
    """
    settings = replace(options.parse_settings(params), diarization_path=params["diarization"])
    destination = options.parse_destination(output or get_default_directory(list(inputs)), params)
    with (
        console.report_errors_as_json(params["as_json"], inputs),
        console.show_progress(params["quiet"], params["verbose"]) as progress,
    ):
        report = separate_recording(list(inputs), settings, destination, progress)
    summary.print_result(report, destination, as_json=params["as_json"], quiet=params["quiet"])
    raise SystemExit(summary.get_exit_status(report, params["strict"]))
