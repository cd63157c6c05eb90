"""The `mix` command."""

from pathlib import Path
from typing import Any

import click

from icasep.cli import console, options
from icasep.registry import MAX_CHANNEL_COUNT
lazy from icasep.commands.mix import MixSettings, mix_files


@click.command()
@click.argument("source_paths", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH_TYPE)
@options.output_option("FILE", "The mixture to write.")
@click.option(
    "--matrix",
    "matrix_path",
    type=options.PATH_TYPE,
    metavar="FILE",
    help="The mixing matrix: a table with one row per channel.",
)
@click.option(
    "--sensors",
    "channel_count",
    type=click.IntRange(2, MAX_CHANNEL_COUNT),
    metavar="N",
    help="Number of channels.  [default: one per source]",
)
@click.option(
    "--snr",
    "snr_db",
    type=click.FloatRange(-100, 300),
    metavar="DB",
    help="Add white noise at this signal-to-noise ratio.",
)
@click.option(
    "--delay",
    "max_delay_samples",
    type=click.IntRange(0, 65536),
    default=0,
    metavar="N",
    help="Delay each source in each channel by up to N samples.",
)
@click.option(
    "--response",
    "response_paths",
    type=options.PATH_TYPE,
    metavar="FILE",
    multiple=True,
    help="An impulse response with one channel per microphone. Pass one for each source, in order.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Random seed of the matrix and the noise."
)
@options.overwrite_option
@options.json_option
@options.quiet_option
def mix(
    source_paths: tuple[Path, ...], output: Path, overwrite: bool, as_json: bool, quiet: bool, **settings: Any
) -> None:
    """Create a test mixture and save its mixing matrix.

    Every channel of every SOURCE, a file or a directory, is one source. Beside NAME.wav, it writes
    NAME.mixing.json and, with delays or impulse responses, NAME.images.wav as the reference for `score`.

    \b
    Example:
      icasep mix voice.wav flute.wav -o mixture.wav --snr 40
    """
    with console.report_errors_as_json(as_json, source_paths):
        record = mix_files(list(source_paths), output, MixSettings(**settings), overwrite)
    if record["trimmed"]:
        console.print_message(
            f"The sources differ in length, and were truncated to the shortest: {record['samples']} samples."
        )
    console.print_warnings(record["warnings"])
    if as_json:
        console.print_json(record)
    elif not quiet:
        console.print_output(f"Mixed {len(record['sources'])} sources. Wrote {', '.join(record['outputs'])}")
