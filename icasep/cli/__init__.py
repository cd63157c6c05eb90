"""The command-line interface, with one module per command.

Each module imports its implementation lazily, so that `--help` does not load NumPy.
"""

import gc
import io
import os
import sys
from typing import Any
lazy from glob import glob

import click

from icasep import __version__
from icasep.cli.apply import apply
from icasep.cli.batch import batch
from icasep.cli.clean import clean
from icasep.cli.debleed import debleed
from icasep.cli.export import export
from icasep.cli.methods import methods
from icasep.cli.mix import mix
from icasep.cli.score import score
from icasep.cli.separate import separate
from icasep.cli.stream import stream
from icasep.cli.view import view
from icasep.commands.error_handling import translate_system_errors
from icasep.commands.escaping import escape_unprintable
from icasep.errors import IcasepError, OptionError

# Imports allocate many objects and no garbage, so collecting less often shortens every short run.
GC_THRESHOLD_ALLOCATIONS = 100_000


class _CommandGroup(click.Group):
    """Lists the commands in the order given, and converts icasep's errors to click's."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with translate_system_errors():
                return super().invoke(ctx)
        except OptionError as error:
            raise click.UsageError(escape_unprintable(str(error))) from None
        except IcasepError as error:
            raise click.ClickException(escape_unprintable(str(error))) from None


@click.group(
    cls=_CommandGroup,
    commands=[separate, debleed, batch, clean, apply, stream, export, view, mix, score, methods],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="icasep")
def icasep() -> None:
    """Separate a multichannel recording into its sources, and report the quality of the separation.

    \b
    Example:
      icasep separate mixture.wav
    """


def _expand_windows_arguments(arguments: list[str]) -> list[str]:
    """Expand `~`, variables and wildcards, which Windows shells leave to the program.

    click's own expansion would also expand the pattern of `--include`.
    """
    expanded = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous == "--include":
            expanded.append(argument)
            continue
        path = os.path.expandvars(os.path.expanduser(argument))  # noqa: PTH111
        matches = [] if os.path.lexists(path) else sorted(glob(path, recursive=True))  # noqa: PTH207
        expanded += matches or [path]
    return expanded


def main() -> None:
    """Configure the process for a short run, and run the command in `sys.argv`."""
    # icasep threads over blocks itself, and starting BLAS's threads only slows the import of NumPy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(GC_THRESHOLD_ALLOCATIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The encoding may lack a character of a channel name, as it can for redirected output on Windows.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _expand_windows_arguments(sys.argv[1:]) if sys.platform == "win32" else None
        icasep(arguments, prog_name="icasep", windows_expand_args=False)
    finally:
        gc.freeze()  # Skips the collection at interpreter shutdown.
