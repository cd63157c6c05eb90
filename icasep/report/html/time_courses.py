"""The sources' time courses for the page: preprocessed as for the fit, and quantised to 16 bits."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite, split_segments
from icasep.dsp.blocks import compute_block_mean
from icasep.dsp.filters import apply_highpass
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import find_gaps, interpolate_intervals, select_intervals
from icasep.dsp.signal import MappedSignal, Signal, scale_channels
from icasep.ica.scan.data_scan import FAULT_CAUSES
from icasep.ica.scan.segment_offsets import OffsetCorrectedSignal
from icasep.report.document import Report
from icasep.report.html.plot_data import select_plot_subsample

# For all sources together: 12 MB as 16-bit samples in Base64.
MAX_TOTAL_SAMPLE_COUNT = 4_500_000
# In standard deviations. A larger outlier is clipped, or it would leave no resolution for the other samples.
MAX_AMPLITUDE = 1000
INT16_MAX = 32_767
INITIAL_VIEW_SECONDS = 6
MIN_INITIAL_VIEW_SAMPLES = 800


def parse_excluded_intervals(report: Report, sample_count: int, causes: Sequence[str] = ()) -> IntervalSet:
    """Return the samples that were excluded from the fit for any of `causes`; by default, for any cause."""
    exclusions = report["input"].get("left_out", {})
    ranges = [*exclusions[cause]["ranges"] for cause in causes or exclusions if cause in exclusions]
    return IntervalSet(sample_count, [(first - 1, last) for first, last in ranges])


def get_highpass_cutoff(report: Report) -> float | None:
    """Return the cutoff of the fit's high-pass filter. Reports of 0.1.0 have it only in `options`.

    If a time column was fitted, return None: the filter would hide the ramps that the source files hold.
    """
    if any(warning["code"] == "time_fitted" for warning in report["warnings"]):
        return None
    cutoff: float | None = report["input"].get("highpass", report["options"].get("highpass"))
    return cutoff


def apply_fit_preprocessing(report: Report, sources: Signal) -> tuple[Signal, Array]:
    """Remove the drift or steps that were excluded from the fit, and restore unit variance.

    Returns
    -------
    Signal
        The sources, with zeros for gaps.
    ndarray of shape (source_count,)
        The RMS by which each was divided.
    """
    sample_count = sources.sample_count
    finite_sources = MappedSignal(sources, replace_nonfinite)
    valid_intervals = ~parse_excluded_intervals(report, sample_count)
    if cutoff := get_highpass_cutoff(report):
        if faults := parse_excluded_intervals(report, sample_count, FAULT_CAUSES):
            interpolated = interpolate_intervals(sources, faults | find_gaps(sources))
            finite_sources = MappedSignal(interpolated, replace_nonfinite)
        detrended = apply_highpass(finite_sources, cutoff / (report["input"]["sample_rate"] or 1))
    elif steps := parse_excluded_intervals(report, sample_count, ["steps"]):
        step_indices = ((steps.starts + steps.stops) // 2).tolist()
        detrended = OffsetCorrectedSignal(finite_sources, step_indices, valid_intervals)
    else:
        return finite_sources, np.ones(sources.channel_count)
    subsample = select_plot_subsample(select_intervals(detrended, valid_intervals))
    (power,) = compute_block_mean(subsample, lambda block: [np.vecdot(block, block)])
    rms = np.sqrt(power).clip(1e-30)
    return scale_channels(detrended, 1 / rms), rms


def compute_initial_view_length(sample_count: int, sample_rate: float | None) -> int:
    """Compute the number of samples that a time course shows when the page opens."""
    return min(max(round(INITIAL_VIEW_SECONDS * (sample_rate or 0)), MIN_INITIAL_VIEW_SAMPLES), sample_count)


def find_typical_peak(samples: Array, segment_length: int) -> int:
    """Return the index of the median of the large peaks, with one peak per segment.

    A peak is large if it reaches half of the second largest, so a single outlier does not set the scale.
    """
    segments = split_segments(np.abs(samples)[None], segment_length)[0]
    peaks = segments.max(1)
    order = np.argsort(peaks)
    second_largest = peaks[order[-2:][0]]
    large_indices = order[peaks[order] >= second_largest / 2]
    segment_index = large_indices[(len(large_indices) - 1) // 2]
    return int(segment_index * segment_length + segments[segment_index].argmax())


def encode_int16(values: Array) -> dict[str, Any]:
    """Quantise to little-endian int16 in Base64, with the `scale` that restores the values."""
    values = values.clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)
    scale = max(float(np.abs(values).max()), 1e-30) / INT16_MAX
    content = np.rint(values / scale).astype("<i2").tobytes()
    return {"scale": scale, "base64": base64.b64encode(content).decode()}
