"""The `debleed` command."""

from pathlib import Path

import click

from icasep.cli import console, options, summary
from icasep.errors import OptionError
from icasep.formatting import format_count
lazy from icasep.commands.debleed.command import debleed_files
lazy from icasep.commands.debleed.options import DebleedOptions
lazy from icasep.report import track_table


@click.command()
@click.argument("inputs", metavar="TRACK...", nargs=-1, required=True, type=options.PATH_TYPE)
@options.output_option("DIR", "Directory for the tracks, which keep their names, and report.json.")
@click.option(
    "--reference",
    "references",
    metavar="FILE",
    multiple=True,
    type=options.PATH_TYPE,
    help="A track that is only removed from the others, and not written, such as what a loudspeaker played. "
    "May be repeated.",
)
@click.option("--max-reduction", metavar="DB", type=float, help="Lower the bleed by at most this much.")
@click.option("--no-align", is_flag=True, help="The tracks are already synchronous.")
@click.option("--sync", is_flag=True, help="Write every track with the first one's start, length and speed.")
@click.option(
    "--dereverb", is_flag=True, help="Also remove late reverberation. For speech; one track will do."
)
@click.option("--html", is_flag=True, help="Also write report.html, to hear each track before and after.")
@options.overwrite_option
@click.option("--strict", is_flag=True, help="Exit with 3 unless the verdict is separated.")
@options.json_option
@options.quiet_option
def debleed(
    inputs: tuple[Path, ...],
    output: Path,
    *,
    references: tuple[Path, ...],
    max_reduction: float | None,
    no_align: bool,
    sync: bool,
    dereverb: bool,
    html: bool,
    overwrite: bool,
    strict: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    """Remove bleed (crosstalk) from each microphone's track.

    Give the track of every close microphone, or one file that holds them all. They may come from separate
    recorders. Each keeps its format, length, timing, level and metadata, so it can replace the original.

    \b
    Examples:
      icasep debleed host.wav guest.wav -o clean
      icasep debleed band.wav -o clean --html
      icasep debleed microphone.wav --reference loudspeaker.wav -o clean
    """
    if output == Path("-"):
        raise OptionError("debleed writes a file for each track. Give -o a directory.")

    with (
        console.report_errors_as_json(as_json, inputs),
        console.show_progress(quiet, verbose=False) as progress,
    ):
        report = debleed_files(
            list(inputs),
            output,
            DebleedOptions(dereverb, max_reduction, not no_align, sync),
            references=references,
            overwrite=overwrite,
            html=html,
            progress=progress,
        )
    if as_json:
        input_fields = {key: report["input"][key] for key in ("files", "alignment")}
        result_keys = ("verdict", "tracks", "unreliable_segments", "warnings", "outputs")
        result_fields = {key: report[key] for key in result_keys}
        console.print_json(input_fields | {"output": str(output)} | result_fields)
    elif not quiet:
        report_files = ", report.json and report.html" if html else " and report.json"
        columns, rows = track_table.build_track_table(report)
        verdict = f"Verdict: {report['verdict']} ({track_table.describe_outcome(report)})"
        console.print_output(
            console.build_table(columns, rows, numeric_columns=range(1, len(columns) - 1)),
            *track_table.describe_parts(report),
            console.style_text(verdict, summary.VERDICT_STYLES[report["verdict"]]),
            *track_table.describe_unreliable_segments(report),
            f"Wrote {format_count(len(inputs), 'file')}, speaker labels{report_files} to {output}",
        )
    console.print_warnings(report["warnings"])
    raise SystemExit(summary.get_exit_status(report | {"converged": True}, strict))
