"""The sizes of the subsamples on which an optimiser converges before it reads the whole signal."""

from icasep.dsp.signal import Signal

MAX_SUBSAMPLE_VALUES = 1 << 23
MIN_SEARCH_SAMPLES = 8192
SEARCH_SAMPLES_PER_WEIGHT = 3
REFINEMENT_SAMPLES_PER_SOURCE = 8192
# A subsample saves time only if the next one, or the whole signal, is this many times longer.
MIN_SUBSAMPLE_RATIO = 4
MIN_SIGNAL_RATIO = 3


def compute_min_search_samples(source_count: int) -> int:
    """Compute the sample count below which a search from a random start is slow or fails."""
    return max(MIN_SEARCH_SAMPLES, SEARCH_SAMPLES_PER_WEIGHT * source_count**2)


def list_subsample_sizes(whitened: Signal) -> list[int]:
    """List up to two ascending sample counts.

    The first just suffices to find the sources. The optimum of the second is near that of the whole signal.
    """
    sizes = [compute_min_search_samples(whitened.channel_count)]
    refinement_size = REFINEMENT_SAMPLES_PER_SOURCE * whitened.channel_count
    if refinement_size >= MIN_SUBSAMPLE_RATIO * sizes[0]:
        sizes.append(refinement_size)
    max_size = min(whitened.sample_count // MIN_SIGNAL_RATIO, MAX_SUBSAMPLE_VALUES // whitened.channel_count)
    return [size for size in sizes if size <= max_size]
