"""The `score` command."""

from pathlib import Path
from typing import Any

import click

from icasep.cli import console, options, summary
lazy from icasep.commands.score import score_files


@click.command()
@click.argument("estimate_path", metavar="ESTIMATE", type=options.PATH_TYPE)
@click.option(
    "-r",
    "--reference",
    "reference_paths",
    type=options.PATH_TYPE,
    metavar="PATH",
    multiple=True,
    required=True,
    help="The true sources: a file or a directory. May be repeated.",
)
@click.option(
    "--matrix",
    "matrix_path",
    type=options.PATH_TYPE,
    metavar="FILE",
    help="The true mixing matrix, for the Amari index.",
)
@click.option(
    "--bss-eval",
    "use_bss_eval",
    is_flag=True,
    help="Score by BSS Eval SDR, which allows a 512-tap distortion filter.",
)
@click.option(
    "--min-sdr",
    "min_sdr_db",
    type=float,
    metavar="DB",
    help="Exit with 3 if any source is below this SDR, or missing.",
)
@options.json_option
def score(
    estimate_path: Path,
    reference_paths: tuple[Path, ...],
    matrix_path: Path | None,
    use_bss_eval: bool,
    min_sdr_db: float | None,
    as_json: bool,
) -> None:
    """Score separated sources against the true ones.

    ESTIMATE is a result's directory or a file. The score ignores order, sign and scale.

    \b
    Example:
      icasep score separated/mixture --reference sources --min-sdr 30
    """
    with console.report_errors_as_json(as_json, [estimate_path]):
        scores = score_files(estimate_path, list(reference_paths), matrix_path, use_bss_eval)
    worst_db = scores["worst_db"]
    scores["passed"] = min_sdr_db is None or (worst_db is not None and worst_db >= min_sdr_db)
    if as_json:
        console.print_json(scores)
    else:
        _print_scores(scores, use_bss_eval)
    if scores["unmatched"]:
        console.print_message(f"No estimate is matched to: {', '.join(scores['unmatched'])}.", "Warning")
    if not scores["passed"]:
        console.print_message(f"Not every source reaches {min_sdr_db:g} dB.", "Failed")
        raise SystemExit(summary.EXIT_NOT_SEPARATED)


def _print_scores(scores: dict[str, Any], use_bss_eval: bool) -> None:
    metric_headers = {"si_sdr_db": "SI-SDR"}
    if use_bss_eval:
        metric_headers["sdr_db"] = "BSS Eval SDR"
    rows = [
        (
            match["reference"],
            match["estimate"],
            f"{match['sign']:+}",
            *(f"{match[key]:.1f} dB" for key in metric_headers),
        )
        for match in scores["matches"]
    ]
    headers = ["Reference", "Estimate", "Sign", *metric_headers.values()]
    lines = [f"Mean: {scores['mean_db']:.1f} dB"]
    if scores["amari_index"] is not None:
        lines.append(f"Amari index: {scores['amari_index']:.2g}")
    console.print_output(console.build_table(headers, rows, numeric_columns=(2, 3, 4)), *lines)
