"""The HTML page of `debleed`: each track before and after crosstalk cancellation."""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import numpy as np

from icasep.dsp.arrays import replace_nonfinite, to_decibels
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.report import track_table
from icasep.report.html import audio_clips, figures, plot_data, templating

# More would take the page past 20 MB.
MAX_PLAYABLE_TRACK_COUNT = 24
# The width and height of the level plot's SVG viewBox.
LEVEL_COLUMN_COUNT = 1000
LEVEL_RANGE_DB = 60


def render_debleed_page(report: dict[str, Any], inputs: Sequence[Signal], outputs: Sequence[Signal]) -> bytes:
    """Render the page. `inputs` and `outputs` have one signal per written file, on the same clock."""
    tracks = [track for track in report["tracks"] if track["state"] != "reference"]
    columns, rows = track_table.build_track_table(report)
    track_signals = [
        (_pair_channels(before, after, channel_index), sample_rate)
        for before, after, sample_rate in zip(inputs, outputs, report["input"]["sample_rates"], strict=False)
        for channel_index in range(before.channel_count)
    ]
    changed_indices = [
        index
        for index, track in enumerate(tracks)
        if report["options"]["dereverb"] or track["bleed_before_db"] is not None
    ]
    playable_indices = changed_indices[:MAX_PLAYABLE_TRACK_COUNT]
    clip_count = 2 * len(playable_indices)
    return templating.render_template(
        "debleed_page.html",
        report=report,
        quote_filename=lambda name: quote(os.fsencode(name)),
        title=", ".join(dict.fromkeys(track["file"] for track in tracks if track["state"] != "reference")),
        columns=columns,
        rows=rows,
        outcome=track_table.describe_outcome(report),
        part_lines=track_table.describe_parts(report),
        segment_lines=track_table.describe_unreliable_segments(report),
        cards=[tracks[index] | _build_card(*track_signals[index], clip_count) for index in playable_indices],
        omitted_track_count=len(changed_indices) - len(playable_indices),
    )


def _pair_channels(before: Signal, after: Signal, channel_index: int) -> Signal:
    """Return a two-channel signal: one track before and after."""
    return MappedSignal(
        StackedSignal([before, after]),
        lambda block: replace_nonfinite(block[channel_index :: len(block) // 2]),
        2,
    )


def _build_card(pair: Signal, sample_rate: float, clip_count: int) -> dict[str, Any]:
    """Build a track's level plot and clips. The clips are from a segment with both signal and crosstalk."""
    with_difference = MappedSignal(pair, lambda block: np.vstack([block, block[0] - block[1]]), 3)
    envelope = plot_data.compute_envelope(with_difference, LEVEL_COLUMN_COUNT)
    envelope = envelope._replace(std=envelope.std / (envelope.std[0].max() + 1e-30))
    attenuation_db = (-to_decibels(envelope.std[:2] ** 2)).clip(0, LEVEL_RANGE_DB)

    length, playback_rate = audio_clips.select_clip_format(pair.sample_count, sample_rate, clip_count)
    start = plot_data.find_most_active_segment(envelope, length, pair.sample_count)
    rows = plot_data.read_segment(pair, start, length)
    peak = float(np.abs(rows - rows.mean(1, keepdims=True)).max())
    return {
        "clip_urls": [audio_clips.encode_clip(row, sample_rate, playback_rate, peak).url for row in rows],
        "level_points": [
            figures.format_polygon_points(row, LEVEL_COLUMN_COUNT, LEVEL_RANGE_DB) for row in attenuation_db
        ],
        "clip_start_seconds": start / sample_rate,
        "clip_stop_seconds": (start + length) / sample_rate,
        "duration_seconds": pair.sample_count / sample_rate,
    }
