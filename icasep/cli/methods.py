"""The `methods` command."""

import click

from icasep import registry
from icasep.cli import console, options

# Nearly every method has these options, so the table omits them.
UNLISTED_OPTIONS = ("whitening", "tol", "max_iter")
NAME_COLUMN_WIDTH = 15
OPTIONS_COLUMN_WIDTH = 19


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON per method, with its defaults.")
def methods(as_json: bool) -> None:
    """List what each method assumes and when to choose it."""
    if as_json:
        for name, method in registry.METHODS.items():
            console.print_json({"name": name, **method.to_dict()})
        return
    rows = [
        (console.style_text(name, "bold"), method.assumption, method.use_case, _format_flags(method))
        for name, method in registry.METHODS.items()
    ]
    table = console.build_table(["Method", "Assumes", "Choose it when", "Specific options"], rows)
    table.columns[0].min_width = NAME_COLUMN_WIDTH
    table.columns[-1].min_width = OPTIONS_COLUMN_WIDTH
    console.print_output(table)


def _format_flags(method: registry.MethodSpec) -> str:
    return " ".join(
        options.format_flag(name) for name in method.default_options if name not in UNLISTED_OPTIONS
    )
