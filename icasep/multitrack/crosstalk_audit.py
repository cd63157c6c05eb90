"""The audit of crosstalk cancellation: the residual crosstalk, and a fallback for amplified channels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, to_decibels
from icasep.dsp.signal import Signal, StackedSignal, scale_channels
from icasep.ica.audit.fades import compute_fade_weights
from icasep.ica.audit.segments import compute_segment_edges, measure_segments
from icasep.multitrack.shared_power import SharedPower, measure_shared_power


class AuditThresholds(NamedTuple):
    """Ratios are of powers. A level is relative to the channel's while it is active."""

    max_gain: float = 2
    """Of the output over the input, in a subsegment. Crosstalk can cancel a held note by chance."""
    min_excess_level: float = 1e-4
    max_residual_ratio: float = 0.25
    """A segment fails if it keeps more than this much of its crosstalk, at more than `max_residual_level`."""
    max_residual_level: float = 1e-3
    segment_standard_errors: float = 5
    """The residual must exceed both limits by this many."""
    max_mean_residual: float = 10**-1.5
    """Relative to the target, over the whole recording. More is clearly audible."""
    resolution: float = 0.5
    """The smallest residual that is reported, relative to its standard error."""


THRESHOLDS = AuditThresholds()
# The gain is measured in subsegments, so that the fallback restores little crosstalk.
SUBSEGMENT_COUNT = 4
# Failures up to this many segments apart are joined, since a pause in speech has no crosstalk to show.
MAX_BRIDGED_SEGMENTS = 2
EPSILON = 1e-30


class CrosstalkAudit(NamedTuple):
    """The arrays have shape (channel_count,), unless stated."""

    crosstalk: Signal
    """What to subtract, after the fallback."""
    is_changed: Array
    before_db: Array
    after_db: Array
    """The crosstalk, relative to the target. `after_db` includes what was removed from the target."""
    is_audible: Array
    """Whether the output's crosstalk is above `max_mean_residual`."""
    edges: Array
    has_failed: Array
    """Of shape (segment_count, channel_count)."""

    def restore_channel(self, channel: int) -> CrosstalkAudit:
        """Subtract nothing from `channel`."""
        is_other = np.arange(len(self.is_changed)) != channel
        return self._replace(
            crosstalk=scale_channels(self.crosstalk, is_other), is_changed=self.is_changed & is_other
        )

    def add_residual(self, fraction: Array | float) -> CrosstalkAudit:
        """Count `fraction` of the removed power as remaining in `after_db`."""
        before, after = 10 ** (self.before_db / 10), 10 ** (self.after_db / 10)
        return self._replace(after_db=to_decibels(after + fraction * (before - after)))

    def limit_reduction(self, max_reduction_db: float) -> CrosstalkAudit:
        """Subtract only part of the crosstalk. The rest adds to `after_db`, and is no failure."""
        kept = 10 ** (-max_reduction_db / 20)
        crosstalk = scale_channels(self.crosstalk, np.full(len(self.after_db), 1 - kept, np.float32))
        return self._replace(crosstalk=crosstalk).add_residual(kept**2)


def audit_crosstalk(
    mixture: Signal, crosstalk: Signal, sample_rate: float, groups: Sequence[Sequence[int]]
) -> CrosstalkAudit:
    """Compare `mixture - crosstalk` with `mixture`. `groups` holds the channels of each source."""
    edges = compute_segment_edges(mixture.sample_count, sample_rate)
    subedges = np.linspace(0, edges[-1], SUBSEGMENT_COUNT * (len(edges) - 1) + 1).astype(np.intp)
    power = measure_segments(StackedSignal([mixture, crosstalk]), subedges, _measure_power)
    input_power, output_power, removed_power = power.swapaxes(0, 1)
    # Weighting by power makes this the level of the target, however seldom that is active.
    active_level = (input_power**2).sum(0) / (input_power.sum(0) + EPSILON) + EPSILON
    is_amplified = (
        output_power > THRESHOLDS.max_gain * input_power + THRESHOLDS.min_excess_level * active_level
    )
    if is_amplified.any():
        crosstalk = _MutedSignal(crosstalk, subedges, is_amplified)
        output_power, removed_power = (
            np.where(is_amplified, input_power, output_power),
            removed_power * ~is_amplified,
        )

    shared = measure_shared_power(
        StackedSignal([mixture, crosstalk]), sample_rate, edges, groups, active_level
    )
    error = np.linalg.norm(shared.standard_error, axis=0) / len(shared.after)
    after = np.maximum(shared.after.mean(0), THRESHOLDS.resolution * error)
    # Coherence misses late reverberation and the highest frequencies, which the removed power includes.
    before = np.maximum(shared.before.mean(0), removed_power.mean(0) + after)
    target = np.maximum(output_power.mean(0) - after, EPSILON)
    return CrosstalkAudit(
        crosstalk,
        is_changed=removed_power.any(0),
        before_db=to_decibels(before / target),
        after_db=to_decibels((after + shared.distortion.mean(0).clip(0)) / target),
        is_audible=after - error > THRESHOLDS.max_mean_residual * target,
        edges=edges,
        has_failed=_find_failures(shared, active_level),
    )


def _measure_power(block: Array) -> Array:
    """Return the variance of the input, of the output and of their difference; shape (3, channel_count)."""
    x, crosstalk = np.split(block - block.mean(1, keepdims=True), 2)
    energy = np.array([np.vecdot(rows, rows) for rows in (x, x - crosstalk, crosstalk)], float)
    variance: Array = energy / block.shape[1]
    return variance


def _find_failures(shared: SharedPower, active_level: Array) -> Array:
    """Flag the segments in which audible crosstalk was hardly reduced."""
    limit = np.maximum(
        THRESHOLDS.max_residual_ratio * shared.before, THRESHOLDS.max_residual_level * active_level
    )
    has_failed: Array = shared.after > limit + THRESHOLDS.segment_standard_errors * shared.standard_error
    indices = np.flatnonzero(has_failed.any(1)).tolist()
    for previous, following in pairwise(indices):
        if following - previous <= MAX_BRIDGED_SEGMENTS + 1:
            has_failed[previous + 1 : following] = has_failed[previous]
    return has_failed


class _MutedSignal(Signal):
    """A signal that fades to zero where `is_muted`, of shape (segment_count, channel_count), is true."""

    def __init__(self, base: Signal, edges: Array, is_muted: Array) -> None:
        self._base, self._edges, self._is_muted = base, edges, is_muted
        self.channel_count, self.sample_count = base.channel_count, base.sample_count

    def read(self, start: int, stop: int) -> Array:
        block = self._base.read(start, stop).copy()
        first, last = np.searchsorted(self._edges, [start, stop]).tolist()
        for channel in np.flatnonzero(self._is_muted[max(first - 2, 0) : last + 1].any(0) & (start < stop)):
            block[channel] *= 1 - compute_fade_weights(self._edges, self._is_muted[:, channel], start, stop)
        return block
