"""The parts of the separation page that differ between audio and other signals."""

from typing import Any, NamedTuple

import numpy as np

from icasep.dsp.activity import detect_activity
from icasep.dsp.arrays import replace_nonfinite
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import select_intervals
from icasep.dsp.signal import MappedSignal, Signal
from icasep.dsp.stft import round_to_power_of_two
from icasep.dsp.threads import map_parallel
from icasep.report.document import Report
from icasep.report.html import audio_clips, figures, plot_data, time_courses
from icasep.report.html.plot_data import Envelope

SPECTROGRAM_MAX_HZ = 8000
SPECTROGRAM_FRAME_SECONDS = 0.032
# Long enough to resolve the EEG bands.
SPECTRUM_FRAME_SECONDS = 2
SPECTRUM_FRAME_LENGTH_RANGE = 512, 4096
# A short recording gets shorter frames, down to this length.
MIN_SPECTRUM_FRAME_LENGTH = 8


class SourceViews(NamedTuple):
    page_data: dict[str, Any]
    """JSON for the scripts. `detail` is the segment that is embedded at full resolution."""
    source_data: list[dict[str, Any]]
    """JSON for the scripts, per source."""
    card_fields: list[dict[str, Any]]
    """Values for the template, per source."""
    mixture_url: str | None = None


def build_audio_views(report: Report, sources: Signal, envelope: Envelope, mixture: Signal) -> SourceViews:
    """Build each source's clip, spectrogram and activity, and a clip of the mixture's strongest channel."""
    sample_rate = report["input"]["sample_rate"]
    length, playback_rate = audio_clips.select_clip_format(
        sources.sample_count, sample_rate, sources.channel_count + 1
    )
    start = plot_data.find_most_active_segment(envelope, length, sources.sample_count)

    def encode_clips(signal: Signal) -> list[audio_clips.AudioClip]:
        rows = list(plot_data.read_segment(signal, start, length))
        return map_parallel(lambda row: audio_clips.encode_clip(row, sample_rate, playback_rate), rows)

    clips = encode_clips(sources)
    channel_index = int(np.linalg.norm(report["mixing"], axis=1).argmax())
    (mixture_clip,) = encode_clips(
        MappedSignal(mixture, lambda block: replace_nonfinite(block[channel_index : channel_index + 1]), 1)
    )

    frame_length = round_to_power_of_two(SPECTROGRAM_FRAME_SECONDS * sample_rate)
    bin_count = min(int(SPECTROGRAM_MAX_HZ / sample_rate * frame_length), frame_length // 2) + 1
    spectrograms = plot_data.compute_spectrogram_db(sources, frame_length, bin_count)
    activities = _find_active_columns(report, envelope, envelope.samples_per_column / sample_rate)
    return SourceViews(
        page_data={
            "detail": {"start": start, "length": length, "spacing": sample_rate / playback_rate},
            "playbackRate": playback_rate,
            "spectrogramMaxHz": (bin_count - 1) * sample_rate / frame_length,
            "referenceChannel": report["input"]["channels"][channel_index],
        },
        source_data=[{"detail": {"scale": clip.scale}, "initialView": [start, length]} for clip in clips],
        card_fields=[
            {
                "clip_url": clip.url,
                "spectrogram_url": figures.render_spectrogram(levels),
                "activity": activity,
            }
            for clip, levels, activity in zip(clips, spectrograms, activities, strict=True)
        ],
        mixture_url=mixture_clip.url,
    )


def _find_active_columns(report: Report, envelope: Envelope, column_seconds: float) -> list[IntervalSet]:
    """Convert a source's `active_segments` to columns or, without them, detect activity by `envelope`."""
    power = envelope.std**2
    activities = []
    for source, row in zip(report["sources"], power, strict=True):
        if "active_segments" in source:
            columns = np.reshape(source["active_segments"], (-1, 2)) / column_seconds
            activities.append(IntervalSet(len(row), np.rint(columns).clip(0, len(row))))
        else:
            activities.append(detect_activity(row, power.sum(0), column_seconds))
    return activities


def build_signal_views(
    report: Report, sources: Signal, envelope: Envelope, excluded_intervals: IntervalSet
) -> SourceViews:
    """Build each source's time course, initially centred on a typical peak, and its spectrum."""
    sample_rate = report["input"]["sample_rate"]
    length = min(sources.sample_count, time_courses.MAX_TOTAL_SAMPLE_COUNT // sources.channel_count)
    start = plot_data.find_most_active_segment(envelope, length, sources.sample_count)
    rows = plot_data.read_segment(sources, start, length)
    is_valid = ~excluded_intervals.to_boolean_mask(start, start + length)
    view_length = time_courses.compute_initial_view_length(length, sample_rate)

    valid_sources = select_intervals(sources, ~excluded_intervals)
    frame_length = _select_spectrum_frame_length(valid_sources.sample_count, sample_rate)
    source_data = []
    for row, levels_db in zip(rows, plot_data.compute_spectrum_db(valid_sources, frame_length), strict=True):
        peak_index = time_courses.find_typical_peak(row * is_valid, view_length)
        view_start = start + min(max(peak_index - view_length // 2, 0), length - view_length)
        source_data.append(
            {
                "detail": time_courses.encode_int16(row),
                "initialView": [view_start, view_length],
                "spectrum": time_courses.encode_int16(levels_db),
            }
        )
    page_data = {
        "detail": {"start": start, "length": length, "spacing": 1},
        "playbackRate": None,
        "frameLength": frame_length,
    }
    return SourceViews(page_data, source_data, card_fields=[{}] * sources.channel_count)


def _select_spectrum_frame_length(sample_count: int, sample_rate: float | None) -> int:
    """Select a power of two or, for a short recording, an even length of about an eighth of it."""
    target_length = np.clip(SPECTRUM_FRAME_SECONDS * (sample_rate or 0), *SPECTRUM_FRAME_LENGTH_RANGE)
    max_length = round_to_power_of_two(target_length)
    return int(np.clip(sample_count // 16 * 2, MIN_SPECTRUM_FRAME_LENGTH, max_length))
