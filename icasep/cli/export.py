"""The `export` command."""

from pathlib import Path

import click

from icasep.cli import console, options
lazy from icasep.commands.export import export_model


@click.command()
@click.argument("model_path", metavar="REPORT", type=options.PATH_TYPE)
@options.output_option("FILE", "A name that ends in -ica.fif for MNE, or in .mat for EEGLAB.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@options.unit_option
@options.json_option
@options.quiet_option
def export(
    model_path: Path, output: Path, overwrite: bool, unit: str | None, as_json: bool, quiet: bool
) -> None:
    """Export a saved model to MNE or EEGLAB.

    REPORT is a report.json or its directory. MNE counts from 0, so source 1 is its ICA000.

    \b
    Example:
      icasep export separated/run1_raw -o run1-ica.fif
    """
    with console.report_errors_as_json(as_json, [model_path]):
        warnings = export_model(model_path, output, overwrite, unit)
    if as_json:
        console.print_json({"files": [str(model_path)], "output": str(output)})
    elif not quiet:
        console.print_output(f"Wrote {output}")
    console.print_warnings(warning.to_dict() for warning in warnings)
