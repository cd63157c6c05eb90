"""The status line of `icasep stream`. Its own thread computes the verdict, so the output never waits."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from rich.console import Console
lazy from rich.live import Live

from icasep.api.stream import Stream
from icasep.cli import console
from icasep.cli.summary import VERDICT_STYLES
from icasep.formatting import format_list
from icasep.report import summary_text

MIN_REFRESH_SECONDS = 1.0
# The thread sleeps this many times the CPU time of the last verdict.
SLEEP_TO_CPU_RATIO = 20


@contextmanager
def display_running_verdict(stream: Stream) -> Iterator[None]:
    """Refresh the status line on standard error while the block runs, and once more at its end."""
    stopped = threading.Event()

    def refresh_until_stopped() -> None:
        terminal = Console(stderr=True)
        with Live(console=terminal, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:
            while True:
                is_last_refresh, start_time = stopped.is_set(), time.thread_time()
                live.update(_format_status(stream.verdict(), stream.is_separating), refresh=True)
                if is_last_refresh:
                    return
                cpu_seconds = time.thread_time() - start_time
                stopped.wait(max(SLEEP_TO_CPU_RATIO * cpu_seconds, MIN_REFRESH_SECONDS))

    thread = threading.Thread(target=refresh_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _format_status(assessment: dict[str, Any] | None, is_separating: bool) -> Any:
    if assessment is None:
        status = "Collecting samples for a verdict" if is_separating else "Passing the input through"
        return console.style_text(status, "dim")
    details = summary_text.format_reliability(assessment)
    if not assessment["overlapping"]:
        sir_values = [f"{source['estimated_sir_db']:z.0f}" for source in assessment["sources"]]
        details += f"; estimated SIR {format_list(sir_values)} dB"
    verdict = assessment["verdict"]
    return console.style_text(f"Verdict: {verdict} ({details})", VERDICT_STYLES[verdict])
