"""The segments of the audit: their boundaries, the pass over them, and those that fail."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import BLOCK_VALUES
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.dsp.threads import imap_parallel

SEGMENT_SECONDS = 2
# Shorter segments have too few degrees of freedom for a test of significance.
MIN_SEGMENT_SAMPLES = 1024
MAX_SEGMENT_SAMPLES = 1 << 18


class UnreliableSegment(NamedTuple):
    """The samples [start, stop) in which some outputs fail the audit."""

    start: int
    stop: int
    code: str
    indices: list[int]
    """Of the sources, tracks or channels concerned."""

    def to_dict(self, sample_rate: float | None) -> dict[str, Any]:
        """Start an entry of `unreliable_segments`. The caller adds the names of the outputs."""
        return {
            "start_seconds": round(self.start / sample_rate, 3) if sample_rate else None,
            "end_seconds": round(self.stop / sample_rate, 3) if sample_rate else None,
            # As in `input.left_out`, samples count from 1 and include both ends.
            "samples": [self.start + 1, self.stop],
            "code": self.code,
        }


def compute_segment_edges(
    sample_count: int, sample_rate: float | None, min_samples: int = MIN_SEGMENT_SAMPLES
) -> Array:
    """Divide a signal into equal segments of about `SEGMENT_SECONDS`, and return segment_count + 1 edges."""
    length = max(min(SEGMENT_SECONDS * (sample_rate or 0), MAX_SEGMENT_SAMPLES), min_samples)
    return np.linspace(0, sample_count, max(int(sample_count / length), 1) + 1).astype(np.intp)


def measure_segments(signal: Signal, edges: Array, measure: Callable[[Array], Array]) -> Array:
    """Read `signal` once, and stack `measure` of each segment's block along a new first axis."""
    ranges = list(pairwise(edges.tolist()))
    group_size = max(BLOCK_VALUES // (signal.channel_count * int(np.diff(edges).max(initial=1))), 1)

    def measure_group(first: int) -> list[Array]:
        group = ranges[first : first + group_size]
        origin = group[0][0]
        block = signal.read(origin, group[-1][1])
        return [measure(block[:, start - origin : stop - origin]) for start, stop in group]

    return np.array([*group for group in imap_parallel(measure_group, range(0, len(ranges), group_size))])


def collect_unreliable_segments(edges: Array, has_failed: Array, code: str) -> list[UnreliableSegment]:
    """Merge adjacent segments in which any output failed. `has_failed` is (segment_count, output_count)."""
    failures = IntervalSet.from_indices(len(has_failed), np.flatnonzero(has_failed.any(1)))
    return [
        UnreliableSegment(
            int(edges[first]), int(edges[last]), code, np.flatnonzero(has_failed[first:last].any(0)).tolist()
        )
        for first, last in failures.ranges.tolist()
    ]
