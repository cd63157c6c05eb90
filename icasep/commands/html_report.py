"""Rendering of report.html, for `--html` and `icasep view`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from icasep.commands.manifest import HTML_REPORT_FILENAME
from icasep.dsp.signal import Signal
from icasep.errors import OutputError
from icasep.io.formats import FORMATS
from icasep.report.checksums import HTML_TRAILER
from icasep.report.document import Report
lazy from icasep.report.clean_command import build_clean_command
lazy from icasep.report.html.separation_page import render_separation_page


def render_html_report(
    report: Report, sources: Signal, mixture: Signal, directory: Path, is_reconstructed: bool = False
) -> bytes:
    """Render the page of the result in `directory`.

    `sources` have unit variance. `is_reconstructed` says that `mixture` was remixed from them.
    """
    with translate_html_errors():
        clean_command = build_clean_command(report, directory, suggest_cleaned_filename)
        page = render_separation_page(report, sources, mixture, clean_command, is_reconstructed)
    return HTML_TRAILER.append_to(page)


def suggest_cleaned_filename(input_file: Path) -> str:
    """Name the output of the page's `icasep clean` command.

    The name ends like the input's, even if that has no suffix or one of MNE's, such as `-epo.fif`.
    """
    if input_file.suffix.lower() in FORMATS["mne"].suffixes:
        # These formats are read-only.
        return f"{input_file.stem}.clean_raw.fif"
    if not input_file.suffix or ".fif" in input_file.suffixes:
        return f"clean_{input_file.name}"
    return f"{input_file.stem}.clean{input_file.suffix}"


@contextmanager
def translate_html_errors() -> Iterator[None]:
    """Attribute a failure to the rendering of the page, and not to the output directory."""
    try:
        yield
    except (ImportError, OSError, MemoryError) as error:
        cause = "out of memory" if isinstance(error, MemoryError) else str(error).rstrip(".")
        raise OutputError(
            f"Cannot render {HTML_REPORT_FILENAME}: {cause}. Only --html and `icasep view` need it."
        ) from None
