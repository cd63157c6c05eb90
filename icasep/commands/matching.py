"""`--match`: order and sign the sources of a fit like those of a saved reference result."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from icasep.commands.saved_model import SavedModel
from icasep.dsp.arrays import Array
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.channels import compute_unit_factor, make_source_names
from icasep.errors import InputError, WarningRecord
from icasep.formatting import format_list
from icasep.ica.matching import (
    SourceAssignment,
    assign_sources,
    compute_pattern_similarity,
    correlate_sources,
)
from icasep.io.recording import Recording
from icasep.pipeline.fit import FitResult
from icasep.pipeline.preprocessing import scan_mixture
from icasep.pipeline.sources import compute_sources
from icasep.report import storage
from icasep.report.document import parse_channels

# A lower absolute cosine or correlation gives the warning `weak_match`.
MIN_SIMILARITY = 0.8


def match_to_reference(
    fit: FitResult, recording: Recording, reference_path: Path
) -> tuple[FitResult, dict[str, Any], list[WarningRecord]]:
    """Return the reordered fit, the report's `matched` record, and any warning about weak matches."""
    report_path = storage.resolve_report_path(reference_path)
    reference = _load_reference(report_path, report_path.stat().st_mtime_ns)
    if reference.model.transform is None and fit.model.transform is None:
        similarity = _compare_patterns(fit, recording, reference)
    else:
        similarity = _compare_waveforms(fit, recording, reference)
    assignment = assign_sources(np.nan_to_num(similarity))
    record = {
        "report": str(report_path),
        "sources": [int(index) + 1 if index >= 0 else None for index in assignment.reference_indices],
        "likeness": np.abs(assignment.similarities).round(4).tolist(),
    }
    return fit.reorder_sources(assignment.order, assignment.signs), record, _build_warnings(assignment)


@lru_cache(maxsize=1)
def _load_reference(path: Path, mtime_ns: int) -> SavedModel:
    """Load once per worker and `mtime_ns`: validating a report takes longer than separating a short file."""
    return SavedModel.load(path)


def _compare_patterns(fit: FitResult, recording: Recording, reference: SavedModel) -> Array:
    """Compare the mixing matrices of two linear models on the channels that they share."""
    reference_row_by_name = {name: row for row, name in enumerate(reference.channel_names)}
    row_pairs = [
        (row, reference_row_by_name[name])
        for row, name in enumerate(recording.channel_names)
        if name in reference_row_by_name
    ]
    if len(row_pairs) < 2:
        raise InputError(
            "The recording shares fewer than two channel names with the reference, which has "
            f"{format_list(list(reference_row_by_name))}. Pass a result from the same sensors to --match."
        )
    rows, reference_rows = np.array(row_pairs).T
    reference_channels = parse_channels(reference.report)
    unit_factors = [
        [compute_unit_factor(recording.channels[row], reference_channels[reference_row]) or 1]
        for row, reference_row in row_pairs
    ]
    return compute_pattern_similarity(
        reference.model.mixing[reference_rows], fit.model.mixing[rows] * unit_factors
    )


def _compare_waveforms(fit: FitResult, recording: Recording, reference: SavedModel) -> Array:
    """Correlate the sources with the reference model's outputs, for models that are not just a matrix."""
    reference.check_sample_rate(recording)
    if missing_names := [name for name in reference.channel_names if name not in recording.channel_names]:
        raise InputError(
            f"The recording has no channel named {format_list(missing_names)}, "
            "which the reference's model needs."
        )
    rows = [recording.channel_names.index(name) for name in reference.channel_names]
    reference_input = replace(
        recording,
        signal=select_channels(recording.signal, rows),
        channels=[recording.channels[row] for row in rows],
    )
    scan = scan_mixture(reference.convert_units(reference_input))
    correlations, _ = correlate_sources(compute_sources(reference.model, scan), fit.sources)
    return correlations


def _build_warnings(assignment: SourceAssignment) -> list[WarningRecord]:
    source_count = len(assignment.order)
    is_displaced = assignment.reference_indices != np.arange(source_count)
    is_weak = is_displaced | (np.abs(assignment.similarities) < MIN_SIMILARITY)
    if not is_weak.any():
        return []
    names = make_source_names(source_count)
    message = (
        "The reference source of the same number does not clearly match "
        f"{format_list([names[index] for index in np.flatnonzero(is_weak)])}. "
        "Check `matched` in the report before comparing them."
    )
    return [WarningRecord("weak_match", message)]
