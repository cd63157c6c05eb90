"""Terminal output: results go to standard output, and messages and progress to standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
lazy from threading import Timer

import click
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
lazy from rich.table import Table
lazy from rich.text import Text

from icasep.commands.error_handling import build_error_record, translate_system_errors
from icasep.commands.escaping import escape_unprintable
from icasep.errors import IcasepError

# A shorter run shows no progress line, and avoids the cost of importing it.
PROGRESS_DELAY_SECONDS = 0.7


def print_message(message: str, label: str = "Note") -> None:
    """Print `label: message` on standard error."""
    click.echo(f"{label}: {escape_unprintable(message)}", err=True)


def print_warnings(warnings: Iterable[dict[str, str]]) -> None:
    for warning in warnings:
        print_message(warning["message"], "Warning")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, allow_nan=False))


def print_output(*items: Any, stderr: bool = False) -> None:
    """Print lines of plain text and rich renderables, such as tables. No text is parsed as markup."""
    console = _create_plain_console(stderr=stderr)
    for item in items:
        if isinstance(item, str):
            console.print(escape_unprintable(item), soft_wrap=True)
        else:
            console.print(item)


def style_text(text: str, style: str) -> Text:
    return Text(escape_unprintable(text), style)


def build_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], numeric_columns: Sequence[int] = ()
) -> Table:
    """Build a borderless table. The columns whose indices are in `numeric_columns` are right-aligned."""
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in numeric_columns else "left", overflow="fold")
    for row in rows:
        table.add_row(*(escape_unprintable(cell) if isinstance(cell, str) else cell for cell in row))
    return table


@contextmanager
def report_errors_as_json(enabled: bool, inputs: Sequence[Path]) -> Iterator[None]:
    """If `enabled`, print a JSON record for an error in the block. The error is re-raised either way."""
    try:
        with translate_system_errors():
            yield
    except IcasepError as error:
        if enabled:
            print_json(build_error_record(inputs, str(error)))
        raise


@contextmanager
def show_progress(quiet: bool, verbose: bool) -> Iterator[Callable[[dict[str, Any]], None] | None]:
    """Yield the progress callback of a fit, or None if no progress is shown.

    With `verbose` every entry is printed. Otherwise a terminal shows the latest one on a transient line.
    """
    if verbose:
        yield lambda entry: click.echo(_format_progress_entry(entry), err=True)
        return
    if quiet or not sys.stderr.isatty():
        yield None
        return

    status_line = _StatusLine()

    def start_display() -> None:
        display = Live(status_line, console=Console(stderr=True), transient=True, redirect_stdout=False)
        stack.enter_context(display)

    with ExitStack() as stack:
        timer = Timer(PROGRESS_DELAY_SECONDS, start_display)
        timer.start()
        try:
            yield status_line.update
        finally:
            timer.cancel()
            timer.join()


@contextmanager
def show_progress_bar(total: int, hidden: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that advances a bar of `total` steps. The bar is shown only on a terminal."""
    if hidden or not sys.stderr.isatty():
        yield lambda: None
        return
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    console = _create_plain_console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        task = progress.add_task("", total=total)
        yield lambda: progress.advance(task)


class _StatusLine:
    """A rich renderable with the elapsed time and the latest progress entry."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._text = "reading"

    def update(self, entry: dict[str, Any]) -> None:
        self._text = _format_progress_entry(entry)

    def __rich__(self) -> str:
        return f"{time.monotonic() - self._start_time:.0f} s  {self._text}"


def _format_progress_entry(entry: dict[str, Any]) -> str:
    return "  ".join(
        f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}" for key, value in entry.items()
    )


def _create_plain_console(*, stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
