"""The audit of a separation: the verdict on the whole of what is written, and the segments that fail."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from icasep.dsp.arrays import Array, standardize_rows, to_decibels
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.masking import MaskedSignal
from icasep.dsp.signal import Signal
from icasep.ica.audit.segment_crosstalk import measure_outlier_crosstalk, measure_segment_crosstalk
from icasep.ica.audit.segments import UnreliableSegment, compute_segment_edges, measure_segments
from icasep.ica.quality.assessment_input import AssessmentInput
from icasep.ica.quality.verdict import Assessment, assess_separation
from icasep.ica.scan.data_scan import DataScan
from icasep.ica.statistics.noise_detection import WEAK_POWER_FRACTION
lazy from icasep.ica.statistics.coactivity import is_voice_fragment

# If less of the recording is free of crosstalk, the fault is not local.
MIN_UNMIXED_FRACTION = 0.5


def audit_separation(separation: AssessmentInput, scan: DataScan, *, is_count_requested: bool) -> Assessment:
    """Assess a separation, and then check its sources segment by segment and against the input.

    Parameters
    ----------
    separation : AssessmentInput
    scan : DataScan
        The scan that `separation` was built from. It locates the outputs' samples in the recording.
    is_count_requested : bool
        Whether the user gave the number of sources, in which case a single one is accepted.
    """
    assessment = assess_separation(separation)
    if assessment.has_dependent_sources:
        # Such sources share power in most segments, and are rated by their stability.
        return assessment
    edges, crosstalk = measure_segment_crosstalk(
        select_channels(separation.outputs, list(range(separation.source_count))), separation.sample_rate
    )
    if crosstalk.any():
        assessment = _include_segment_crosstalk(separation, assessment, edges, crosstalk)
    assessment = assessment._replace(
        is_input=_is_input(separation, assessment.is_noise) & (not is_count_requested),
        is_fragment=_is_fragment(separation),
    )
    measurements = [(scan.contiguous_intervals, edges, crosstalk)]
    if separation.excluded_sources:
        measurements.append(_measure_outlier_segments(separation, separation.excluded_sources, scan))
    # A source that is unreliable throughout has no local faults.
    is_listed = assessment.is_reliable_outside_segments
    segments = [
        *_locate_mixed_segments(MaskedSignal(scan.signal, intervals), edges, (crosstalk > 0) & is_listed)
        for intervals, edges, crosstalk in measurements
    ]
    return assessment._replace(segments=_merge_nearby_segments(sorted(segments), int(np.diff(edges).max())))


def _measure_outlier_segments(
    separation: AssessmentInput, sources: Signal, scan: DataScan
) -> tuple[IntervalSet, Array, Array]:
    """Measure the crosstalk in the intervals that the fit excluded. They are written all the same."""
    intervals = scan.exclusions["wild"]
    lengths = intervals.stops - intervals.starts
    edges = [0]
    for length in lengths.tolist():
        edges += (edges[-1] + compute_segment_edges(length, separation.sample_rate)[1:]).tolist()
    crosstalk = measure_segments(sources, np.array(edges), measure_outlier_crosstalk)
    # Unmixing correlates a burst of sensor noise, but only a mixture also correlates the channels.
    channels = select_channels(MaskedSignal(scan.signal, intervals), list(range(sources.channel_count)))
    return intervals, np.array(edges), crosstalk * measure_segments(channels, np.array(edges), _is_mixture)


def _is_mixture(block: Array) -> Array:
    """Test whether any two channels share a signal, whatever their units. The result has shape (1,)."""
    return measure_outlier_crosstalk(standardize_rows(block)).any(keepdims=True)


def _locate_mixed_segments(
    audited: MaskedSignal, edges: Array, is_mixed: Array
) -> Iterator[UnreliableSegment]:
    """Yield each mixed segment of the `audited` samples, with its position in the input."""
    for index in np.flatnonzero(is_mixed.any(1)).tolist():
        start, last = audited.to_base_indices(edges[index : index + 2] - [0, 1]).tolist()
        yield UnreliableSegment(start, last + 1, "crosstalk", np.flatnonzero(is_mixed[index]).tolist())


def _merge_nearby_segments(segments: list[UnreliableSegment], max_gap: int) -> list[UnreliableSegment]:
    """Join sorted segments that are at most `max_gap` samples apart, since a pause can interrupt a fault."""
    merged = segments[:1]
    for segment in segments[1:]:
        previous = merged[-1]
        if segment.start - previous.stop > max_gap:
            merged.append(segment)
        else:
            indices = sorted({*previous.indices, *segment.indices})
            merged[-1] = previous._replace(stop=max(previous.stop, segment.stop), indices=indices)
    return merged


def _include_segment_crosstalk(
    separation: AssessmentInput, assessment: Assessment, edges: Array, crosstalk: Array
) -> Assessment:
    """Assess the sources again without the mixed segments, and add those segments' crosstalk to their ISR."""
    is_mixed = crosstalk.any(1)
    # A fault can reach a little way into the next segment unnoticed.
    unmixed = ~IntervalSet.from_indices(len(is_mixed), np.flatnonzero(is_mixed)).dilate(1)
    if unmixed.sample_count >= MIN_UNMIXED_FRACTION * len(is_mixed):
        outputs = MaskedSignal(separation.outputs, IntervalSet(int(edges[-1]), edges[unmixed.ranges]))
        remainder = assess_separation(replace(separation, outputs=outputs))
        # If it is no better, the segments are only the worst part of a fault that is everywhere.
        assessment = remainder if remainder.is_reliable.sum() > assessment.is_reliable.sum() else assessment
    isr = 10 ** (-assessment.sir_db / 10) + crosstalk.mean(0)
    return assessment._replace(sir_db=-to_decibels(isr).round(1), unmixed_sir_db=assessment.sir_db)


def _is_input(separation: AssessmentInput, is_noise: Array) -> Array:
    """Test whether each source is an audio channel less only noise, so that nothing was separated."""
    is_alone = np.count_nonzero(~is_noise) == 1 and separation.is_audio and not separation.has_transform
    is_input: Array = is_alone & (separation.max_channel_fraction > 1 - WEAK_POWER_FRACTION)
    return is_input


def _is_fragment(separation: AssessmentInput) -> Array:
    """Only filters can split a voice by frequency."""
    if separation.is_instantaneous or separation.source_count < 2 or not separation.is_audio:
        return np.zeros(separation.source_count, bool)
    return is_voice_fragment(separation.outputs)
