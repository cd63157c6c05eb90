"""`icasep score`: compare estimated sources with the true ones."""

from pathlib import Path
from typing import Any

import numpy as np

from icasep.commands.source_files import read_mixing_matrix, read_sources
from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.dsp.threads import limit_blas_threads
from icasep.errors import InputError
from icasep.ica.matching import correlate_sources, match_by_sdr
from icasep.ica.quality import bss_eval
from icasep.ica.statistics.metrics import compute_amari_index, compute_si_sdr
from icasep.report import storage


@limit_blas_threads()
def score_files(
    estimate_path: Path, reference_paths: list[Path], matrix_path: Path | None, use_bss_eval: bool
) -> dict[str, Any]:
    """Match the estimates to the references, and return the record that `--json` prints.

    The matching, `mean_db` and `worst_db` use the BSS Eval SDR if `use_bss_eval` is set, and otherwise the
    SI-SDR. `worst_db` is None if a reference has no estimate. `amari_index` needs `matrix_path`.
    """
    references, estimates = read_sources(reference_paths), read_sources([estimate_path])
    if references.signal.sample_count != estimates.signal.sample_count:
        raise InputError(
            f"The estimate has {estimates.signal.sample_count} samples and the reference "
            f"{references.signal.sample_count}. They must have the same length."
        )
    correlations, reference_stds = correlate_sources(references.signal, estimates.signal)
    if not (reference_stds > 0).all():
        raise InputError(f"The reference {references.names[int(np.argmin(reference_stds > 0))]} is silent.")

    metrics = {"si_sdr_db": compute_si_sdr(np.nan_to_num(correlations))}
    if use_bss_eval:
        _check_bss_eval_size(references.signal, estimates.signal)
        metrics["sdr_db"] = bss_eval.compute_pairwise_sdr(references.signal, estimates.signal)
    sdr_db = metrics["sdr_db" if use_bss_eval else "si_sdr_db"]
    rows, columns = match_by_sdr(sdr_db)
    unmatched_names = [name for row, name in enumerate(references.names) if row not in rows]
    return {
        "matches": [
            {
                "reference": references.names[row],
                "estimate": estimates.names[column],
                "sign": -1 if correlations[row, column] < 0 else 1,
                **{name: round(float(values[row, column]), 2) for name, values in metrics.items()},
            }
            for row, column in zip(rows, columns, strict=True)
        ],
        "unmatched": unmatched_names,
        "mean_db": round(float(sdr_db[rows, columns].mean()), 2),
        "worst_db": None if unmatched_names else round(float(sdr_db[rows, columns].min()), 2),
        "amari_index": _score_unmixing(estimate_path, matrix_path, reference_stds) if matrix_path else None,
    }


def _check_bss_eval_size(references: Signal, estimates: Signal) -> None:
    sample_count = references.sample_count
    if sample_count < bss_eval.MIN_SAMPLE_COUNT:
        raise InputError(
            f"BSS Eval needs at least {bss_eval.MIN_SAMPLE_COUNT:,} samples, or its {bss_eval.TAP_COUNT}-tap "
            f"filter overfits, and these sources have {sample_count:,}. Omit --bss-eval."
        )
    if references.channel_count * estimates.channel_count * sample_count > bss_eval.MAX_PAIR_SAMPLES:
        raise InputError(
            f"BSS Eval is limited to {bss_eval.MAX_PAIR_SAMPLES:,} references x estimates x samples. "
            "Score a shorter segment."
        )


def _score_unmixing(estimate_path: Path, matrix_path: Path, reference_stds: Array) -> float:
    """Return the Amari index of W A, with the true sources scaled to unit variance."""
    _, model = storage.load_result(estimate_path if estimate_path.is_dir() else estimate_path.parent)
    mixing = read_mixing_matrix(matrix_path)
    if model.transform is not None:
        raise InputError("The Amari index needs a linear model, and this result has none. Omit --matrix.")
    channel_count, source_count = model.unmixing.shape[1], len(reference_stds)
    if mixing.shape != (channel_count, source_count):
        raise InputError(f"{matrix_path} is not {channel_count} channels x {source_count} sources.")
    return compute_amari_index(model.unmixing @ mixing * reference_stds)
