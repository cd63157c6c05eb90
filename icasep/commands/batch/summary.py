"""A batch's summary.csv, which has one row per recording."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from icasep.commands import staging
from icasep.commands.escaping import escape_unprintable
from icasep.errors import OutputError
from icasep.report.summary_text import is_usable_source
lazy from icasep.io.table.writing import escape_text_cell

SUMMARY_FILENAME = "summary.csv"
HEADER = "file,output,verdict,converged,sources,reliable,lowest_sir_db,warnings,error"


def is_summary_file(path: Path) -> bool:
    """Whether `path` has the name and the header of a batch summary."""
    if path.name != SUMMARY_FILENAME or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER.encode()


def check_summary_path(directory: Path, overwrite: bool) -> None:
    """Raise `OutputError` if the summary cannot be written, or would replace a file of the user's."""
    path = directory / SUMMARY_FILENAME
    if path.exists() and path.stat().st_size and not is_summary_file(path):
        raise OutputError(f"{path} was not written by icasep. Move it, or choose another output path.")
    staging.check_output_file(path, overwrite, [], is_named=False)


def write_summary(path: Path, rows: Iterable[str]) -> None:
    path.write_text("\n".join([HEADER, *rows, ""]), "utf-8")


def format_row(record: dict[str, Any]) -> str:
    """Format a job's record as one line of CSV."""
    cells: dict[str, object] = {"file": _escape_cell(record["files"][0])}
    if "error" in record:
        cells |= {"verdict": "error", "error": _escape_cell(record["error"])}
    else:
        sources = record["sources"]
        cells |= {
            "output": _escape_cell(record["output"]),
            "verdict": record["verdict"],
            "converged": str(record["converged"]).lower(),
            "sources": len(sources),
            "reliable": sum(is_usable_source(record, source) for source in sources),
            "warnings": " ".join(dict.fromkeys(warning["code"] for warning in record["warnings"])),
        }
        if not record["overlapping"]:
            cells["lowest_sir_db"] = min(source["estimated_sir_db"] for source in sources)
    return ",".join(str(cells.get(column, "")) for column in HEADER.split(","))


def _escape_cell(text: str) -> str:
    return escape_text_cell(escape_unprintable(text))
