"""Fallback to the input in some bands and segments, by taking them out of the artefact to be subtracted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array, replace_nonfinite
from icasep.dsp.blocks import BLOCK_VALUES
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.signal import MappedSignal, Signal, StackedSignal
from icasep.dsp.spool import spool_blocks
from icasep.dsp.threads import imap_parallel
from icasep.ica.audit.band_power import BandAudit
from icasep.ica.audit.fades import compute_fade_weights

# Adjacent bands cross over within this fraction of their edge, so that the filters hardly ring.
CROSSOVER_FRACTION = 0.07
MIN_CROSSOVER_HALF_WIDTH_HZ = 0.5
MIN_SEGMENTS_PER_BLOCK = 6
# The crossovers of one pass may leave a gain in an adjacent band or segment, which the next pass drops.
MAX_FALLBACK_PASS_COUNT = 3


class LimitedArtifact(NamedTuple):
    artifact: Signal
    is_limited: Array
    """For each channel, whether a band or segment was dropped."""
    audit: BandAudit
    """Of the subtraction of `artifact`."""


def limit_amplification(
    artifact: Signal, audit: BandAudit, audit_subtraction: Callable[[Signal], BandAudit]
) -> LimitedArtifact:
    """Drop from `artifact` what `audit`, the result of `audit_subtraction(artifact)`, shows to amplify."""
    is_limited = np.zeros(artifact.channel_count, bool)
    for _ in range(MAX_FALLBACK_PASS_COUNT):
        is_dropped = audit.is_segment_amplified | audit.is_band_amplified
        # Drift is so much stronger than delta that the crossover between them would leak it.
        is_drift_dropped = audit.is_drift_amplified | audit.is_band_amplified[:, 1:2].any(1)
        is_dropped[..., 0] |= is_drift_dropped
        if not is_dropped.any():
            break
        is_limited |= is_dropped.any((0, 2))
        artifact = _drop_bands(artifact, is_dropped, is_drift_dropped, audit)
        audit = audit_subtraction(artifact)
    return LimitedArtifact(artifact, is_limited, audit)


def _drop_bands(artifact: Signal, is_dropped: Array, is_drift_dropped: Array, audit: BandAudit) -> Signal:
    """Zero some bands and segments of `audit` in `artifact`.

    Parameters
    ----------
    is_dropped : ndarray of shape (segment_count, channel_count, band_count)
    is_drift_dropped : ndarray of shape (channel_count,)
        Drift is dropped throughout or not at all, since it would otherwise end in a step.
    """
    segment_edges, band_edges_hz = audit.segment_edges, audit.band_edges_hz
    channels = np.flatnonzero(is_dropped.any((0, 2)))
    subset, is_dropped = select_channels(artifact, channels.tolist()), is_dropped[:, channels]
    is_drift_dropped = is_drift_dropped[channels]
    segment_count = len(is_dropped)
    block_size = max(2 * BLOCK_VALUES // (len(channels) * int(segment_edges[1])), MIN_SEGMENTS_PER_BLOCK)

    def compute_dropped_block(first: int) -> Array:
        last = min(first + block_size, segment_count)
        # A segment on each side holds the filters' edge effects.
        low, high = max(first - 1, 0), min(last + 1, segment_count)
        origin, edges = int(segment_edges[low]), segment_edges[low : high + 1] - segment_edges[low]
        block = replace_nonfinite(subset.read(origin, origin + int(edges[-1])))
        fft_length = 1 << int(edges[-1] + edges[1] // 2).bit_length()
        responses = _compute_band_responses(
            np.linspace(0, band_edges_hz[-1], fft_length // 2 + 1), band_edges_hz
        )
        dropped = np.zeros(block.shape)
        for row, flags in enumerate(is_dropped[low:high].transpose(1, 2, 0)):
            if not flags.any():
                continue
            drift = _estimate_drift(block[row], edges)
            dropped[row] = drift * is_drift_dropped[row]
            # Bands that are dropped in the same segments share one transform.
            for pattern in {pattern.tobytes(): pattern for pattern in flags[flags.any(1)]}.values():
                # Fading first keeps a step in another segment from ringing into this one.
                faded = (block[row] - drift) * compute_fade_weights(edges, pattern, 0, edges[-1])
                response = (flags == pattern).all(1) @ responses
                dropped[row] += np.fft.irfft(np.fft.rfft(faded, fft_length) * response)[: edges[-1]]
        return dropped[:, edges[first - low] : edges[last - low]]

    blocks = imap_parallel(compute_dropped_block, range(0, segment_count, block_size), batch_size=4)
    stacked = StackedSignal([artifact, spool_blocks(blocks, len(channels), np.float32)])

    def subtract_dropped(block: Array) -> Array:
        result = block[: artifact.channel_count]
        result[channels] -= block[artifact.channel_count :]
        return result

    return MappedSignal(stacked, subtract_dropped, artifact.channel_count)


def _compute_band_responses(frequencies_hz: Array, band_edges_hz: Array) -> Array:
    """Compute raised-cosine responses that sum to 1, with shape (band_count, len(frequencies_hz))."""
    half_widths_hz = (CROSSOVER_FRACTION * band_edges_hz).clip(MIN_CROSSOVER_HALF_WIDTH_HZ)
    distance = (frequencies_hz - band_edges_hz[:, None]) / half_widths_hz[:, None]
    steps = (1 + np.sin(np.pi / 2 * distance.clip(-1, 1))) / 2
    steps[0], steps[-1] = 1, 0
    return np.asarray(steps[:-1] - steps[1:])


def _estimate_drift(samples: Array, edges: Array) -> Array:
    """Interpolate and extrapolate the segments' means, under a Hann window that keeps hum from aliasing."""
    segments = np.split(samples, edges[1:-1])
    means = np.array(
        [np.average(segment, weights=np.hanning(len(segment) + 2)[1:-1]) for segment in segments]
    )
    centers = (edges[:-1] + edges[1:]) / 2
    knots, values = (np.pad(row, 1, "reflect", reflect_type="odd") for row in (centers, means))
    return np.interp(np.arange(len(samples)), knots, values)
