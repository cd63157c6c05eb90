"""The HTML page of a separation."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from icasep.biosignal.positions import compute_scalp_positions
from icasep.dsp.arrays import Array
from icasep.dsp.channels import Channel
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import select_intervals
from icasep.dsp.signal import MappedSignal, Signal
from icasep.ica.scan.audio_detection import is_audio_by_metadata
from icasep.report import storage, summary_text
from icasep.report.clean_command import CleanCommand, compute_model_id
from icasep.report.document import Report, parse_channels
from icasep.report.html import figures, plot_data, templating, time_courses, topography
from icasep.report.html.source_views import SourceViews, build_audio_views, build_signal_views

MAX_AUDIO_RATE_HZ = 192_000
# These four limits keep the page under 20 MB. The report and the output files are complete.
MAX_SOURCE_COUNT = 96
MAX_WEIGHTS_PER_SOURCE = 64
MAX_MATRIX_ENTRY_COUNT = 64 * 64
MAX_PREVIEW_CHANNEL_COUNT = 400
# With more channels, the weights are unlabelled bars and only the strongest channels are named.
MAX_LABELED_CHANNEL_COUNT = 8
STRONGEST_CHANNEL_COUNT = 3
# Longer durations are shown in minutes.
MAX_DURATION_SECONDS = 600

# Reports of earlier releases lack these keys.
_SOURCE_DEFAULTS = {"label": None, "reason": None, "rate_per_minute": None, "stability": None}


def is_playable_audio(report: Report) -> bool:
    sample_rate = report["input"]["sample_rate"]
    is_audio = is_audio_by_metadata(sample_rate, report["input"].get("kinds", ()))
    return bool(is_audio and sample_rate <= MAX_AUDIO_RATE_HZ)


def render_separation_page(
    report: Report,
    sources: Signal,
    mixture: Signal,
    command: CleanCommand,
    is_mixture_reconstructed: bool = False,
) -> bytes:
    """Render the page as one self-contained file.

    Parameters
    ----------
    report : Report
    sources : Signal
        Of shape (source_count, sample_count), at unit variance.
    mixture : Signal
        Of shape (channel_count, sample_count). It is used only for the audio player.
    command : CleanCommand
        The command that removes the sources selected on the page.
    is_mixture_reconstructed : bool
        Whether `mixture` was remixed from the sources because the input is missing.
    """
    channels, sample_rate = parse_channels(report), report["input"]["sample_rate"]
    source_count = min(sources.channel_count, MAX_SOURCE_COUNT)
    sources, source_rms = time_courses.apply_fit_preprocessing(
        report, MappedSignal(sources, lambda block: block[:source_count], source_count)
    )
    excluded_intervals = time_courses.parse_excluded_intervals(report, sources.sample_count)
    envelope = plot_data.compute_envelope(sources)
    mixing = np.array(report["mixing"], float)[:, :source_count] * source_rms
    weights = topography.normalize_channel_units(mixing, channels)

    if is_playable_audio(report):
        views = build_audio_views(report, sources, envelope, mixture)
        scalp_maps = None
    else:
        views = build_signal_views(report, sources, envelope, excluded_intervals)
        scalp_maps = topography.interpolate_scalp_maps(weights, channels, compute_scalp_positions(channels))

    histograms = plot_data.compute_histograms(select_intervals(sources, ~excluded_intervals))
    cards = [
        {
            **_SOURCE_DEFAULTS,
            **source,
            **views.card_fields[index],
            **_describe_weights(channels, mixing[:, index], weights[:, index]),
            "histogram_points": figures.format_histogram_points(histogram),
            "scalp_map_url": scalp_maps and figures.render_scalp_map(scalp_maps.fields[index]),
        }
        for index, (source, histogram) in enumerate(zip(report["sources"], histograms, strict=False))
    ]
    return templating.render_template(
        "separation_page.html",
        report=report,
        summary_text=summary_text,
        title=", ".join(Path(file).name for file in report["input"]["files"] if file != "-") or "Recording",
        duration=_format_duration(sources.sample_count, sample_rate),
        filenames=_list_result_files(report),
        cards=cards,
        scalp_maps=scalp_maps,
        is_highpassed=bool(time_courses.get_highpass_cutoff(report)),
        gaussian_points=figures.format_gaussian_points(),
        mixture_url=views.mixture_url,
        is_mixture_reconstructed=is_mixture_reconstructed,
        matrices=_build_matrix_tables(report),
        command=command,
        data={
            **_build_script_data(report, views, envelope, excluded_intervals),
            "channels": _select_preview_channels(channels, mixing, weights),
        },
    )


def _build_script_data(
    report: Report, views: SourceViews, envelope: plot_data.Envelope, excluded_intervals: IntervalSet
) -> dict[str, Any]:
    encode_int16 = time_courses.encode_int16
    return views.page_data | {
        "modelId": compute_model_id(report),
        "sampleRate": report["input"]["sample_rate"],
        "sampleCount": excluded_intervals.signal_length,
        "samplesPerColumn": envelope.samples_per_column,
        "excludedRanges": np.c_[excluded_intervals.starts, excluded_intervals.stops].tolist(),
        "sources": [
            source | {"minimum": encode_int16(minimum), "maximum": encode_int16(maximum)}
            for source, minimum, maximum in zip(
                views.source_data, envelope.minimum, envelope.maximum, strict=True
            )
        ],
        "convergence": _build_convergence_curves(report["history"]),
    }


def _select_preview_channels(channels: list[Channel], mixing: Array, weights: Array) -> list[dict[str, Any]]:
    """Describe the channels that have the largest weights, in their original order."""
    strongest_indices = np.argsort(-np.abs(weights).max(1), kind="stable")[:MAX_PREVIEW_CHANNEL_COUNT]
    return [
        {"name": channels[index].name, "unit": channels[index].unit, "weights": mixing[index].tolist()}
        for index in np.sort(strongest_indices)
    ]


def _describe_weights(channels: list[Channel], mixing_column: Array, weights: Array) -> dict[str, Any]:
    """Describe one source's bars: values from `mixing_column`, and lengths from the comparable `weights`."""
    relative_weights = weights / max(np.abs(weights).max(), 1e-300)
    order = np.argsort(-np.abs(relative_weights), kind="stable")
    return {
        "weights": [
            (
                channels[index].name,
                f"{mixing_column[index]:.3g} {channels[index].unit or ''}".strip(),
                relative_weights[index],
            )
            for index in np.sort(order[:MAX_WEIGHTS_PER_SOURCE])
        ],
        "has_weight_labels": len(channels) <= MAX_LABELED_CHANNEL_COUNT,
        "strongest_channels": [channels[index].name for index in order[:STRONGEST_CHANNEL_COUNT]],
    }


def _list_result_files(report: Report) -> list[str]:
    model_files = [] if report["model"] == "linear" else [storage.MODEL_FILENAME]
    filenames = dict.fromkeys([*report["outputs"], *model_files, storage.REPORT_FILENAME])
    return [filename for filename in filenames if filename != "report.html"]


def _build_convergence_curves(history: list[dict[str, Any]]) -> dict[str, list[float | None]]:
    """Convert `history` to columns. None breaks a line where the stage, component or subsample changes."""
    if len(history) < 2:
        return {}
    points: list[dict[str, Any]] = []
    for _, steps in groupby(
        history, lambda step: (step.get("stage"), step.get("component"), step["samples"])
    ):
        points += steps
        points.append({"iteration": points[-1]["iteration"]})
    return {key: [point.get(key) for point in points] for key in ("iteration", "change", "objective")}


def _build_matrix_tables(report: Report) -> list[dict[str, Any]]:
    channel_names = report["input"]["channels"]
    source_names = [source["name"] for source in report["sources"]]
    tables = [
        {
            "key": "mixing",
            "title": "Mixing matrix A: each source's weight in each channel",
            "columns": source_names,
            "rows": _build_matrix_rows(report["mixing"], channel_names, channel_axis=0),
        }
    ]
    if report["model"] == "linear":
        tables.append(
            {
                "key": "unmixing",
                "title": "Unmixing matrix W: sources = W (x − mean)",
                "columns": channel_names,
                "rows": _build_matrix_rows(report["unmixing"], source_names, channel_axis=1),
            }
        )
    return tables


def _build_matrix_rows(
    matrix: list[list[float]], row_names: list[str], channel_axis: int
) -> list[tuple[str, Any]] | None:
    """Pair each entry with its ratio to the source's largest. Return None if there are too many."""
    values = np.array(matrix, float)
    if values.size > MAX_MATRIX_ENTRY_COUNT:
        return None
    relative_values = values / np.abs(values).max(channel_axis, keepdims=True).clip(1e-300)
    return list(zip(row_names, np.stack([values, relative_values], 2).tolist(), strict=True))


def _format_duration(sample_count: int, sample_rate: float | None) -> str:
    if not sample_rate:
        return f"{sample_count:,} samples"
    seconds = sample_count / sample_rate
    return f"{seconds:.3g} s" if seconds < MAX_DURATION_SECONDS else f"{seconds / 60:,.0f} min"
