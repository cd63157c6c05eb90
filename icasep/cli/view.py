"""The `view` command."""

from pathlib import Path

import click

from icasep.cli import console, options
lazy from icasep.commands.view import write_html_report


@click.command()
@click.argument("result_path", metavar="DIR", type=options.PATH_TYPE)
@options.overwrite_option
@options.json_option
@options.quiet_option
def view(result_path: Path, overwrite: bool, as_json: bool, quiet: bool) -> None:
    """Write report.html, with plots and audio players, for a result.

    DIR is the result's directory. The page is a single file, and works offline.

    \b
    Example:
      icasep view separated/mixture
    """
    with console.report_errors_as_json(as_json, [result_path]):
        html_path = write_html_report(result_path, overwrite)
    if as_json:
        console.print_json({"files": [str(result_path)], "output": str(html_path)})
    elif not quiet:
        console.print_output(f"Wrote {html_path}")
