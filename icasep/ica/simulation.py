"""Synthetic mixtures of known sources: x = A s + n, or x = h * s + n with delays or impulse responses.

Mixing filters h have shape (channel_count, source_count, tap_count); one tap is an instantaneous mixture.
"""

from collections.abc import Iterator

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import iterate_block_ranges
from icasep.dsp.convolution import ConvolvedSignal
from icasep.dsp.signal import LinearTransformSignal, Signal
from icasep.dsp.spool import spool_blocks
from icasep.ica.statistics.metrics import compute_joint_covariance

# The number of random matrices from which the best is selected.
DETERMINED_CANDIDATE_COUNT = 8
UNDERDETERMINED_CANDIDATE_COUNT = 200
# The block size determines the order in which the noise is drawn, and so the output for a given seed.
BLOCK_VALUE_COUNT = 1 << 20
MIN_BLOCK_SAMPLES = 1 << 14


def compute_standard_deviations(signal: Signal) -> Array:
    """Return the standard deviation of each channel, of shape (channel_count,)."""
    deviations: Array = np.sqrt(np.diag(compute_joint_covariance([signal])))
    return deviations


def draw_mixing_matrix(channel_count: int, source_stds: Array, rng: np.random.Generator) -> Array:
    """Draw a random mixing matrix that gives every source the same power in the mixture.

    The candidate with the lowest condition number is selected or, with more sources than channels, the one
    with the lowest mutual coherence (the largest absolute cosine between two columns).

    Returns
    -------
    ndarray of shape (channel_count, source_count)
    """
    source_count = len(source_stds)
    is_underdetermined = channel_count < source_count
    candidate_count = UNDERDETERMINED_CANDIDATE_COUNT if is_underdetermined else DETERMINED_CANDIDATE_COUNT
    candidates = rng.standard_normal((candidate_count, channel_count, source_count))
    candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
    if is_underdetermined:
        costs = np.abs(np.triu(candidates.mT @ candidates, 1)).max((1, 2))
    else:
        costs = np.linalg.cond(candidates)
    mixing: Array = candidates[np.argmin(costs)] * source_stds.mean() / source_stds
    return mixing


def draw_delay_filters(mixing: Array, max_delay_samples: int, rng: np.random.Generator) -> Array:
    """Return anechoic mixing filters: each entry of `mixing`, at a random delay up to `max_delay_samples`."""
    channel_count, source_count = mixing.shape
    delays = rng.integers(max_delay_samples + 1, size=mixing.shape)
    # Each source has no delay in one channel, and the maximum delay in the next.
    for source in range(source_count):
        delays[[source % channel_count, (source + 1) % channel_count], source] = 0, max_delay_samples
    filters: Array = mixing[..., None] * (delays[..., None] == np.arange(max_delay_samples + 1))
    return filters


def stack_impulse_responses(responses: list[Signal], channel_count: int, source_stds: Array) -> Array:
    """Return mixing filters from one multichannel response per source, scaled to equalise the sources."""
    tap_count = max(response.sample_count for response in responses)
    stacked = np.stack([response.read_padded(0, tap_count)[:channel_count] for response in responses], 1)
    filters: Array = stacked * (source_stds.mean() / source_stds)[:, None]
    return filters


def is_instantaneous(filters: Array) -> bool:
    return bool(filters.shape[2] == 1)


def simulate_mixture(
    sources: Signal, filters: Array, snr_db: float | None, rng: np.random.Generator
) -> Signal:
    """Mix `sources`, and add white Gaussian noise `snr_db` below the mean power of the channels.

    Returns
    -------
    Signal of shape (channel_count, sample_count)
    """
    noiseless: Signal
    if is_instantaneous(filters):
        noiseless = LinearTransformSignal(sources, filters[..., 0])
    else:
        noiseless = ConvolvedSignal(sources, filters)
    noise_std = 0.0
    if snr_db is not None:
        noise_std = np.sqrt(np.diag(compute_joint_covariance([noiseless])).mean()) * 10 ** (-snr_db / 20)
    blocks = _read_blocks(noiseless)
    if noise_std:
        blocks = (block + noise_std * rng.standard_normal(block.shape) for block in blocks)
    return spool_blocks(blocks, noiseless.channel_count)


def compute_source_images(sources: Signal, filters: Array) -> Signal:
    """Return each source's contribution to the first channel, of shape (source_count, sample_count)."""
    images = ConvolvedSignal(sources, np.eye(sources.channel_count)[:, :, None] * filters[0])
    return spool_blocks(_read_blocks(images), images.channel_count)


def _read_blocks(signal: Signal) -> Iterator[Array]:
    block_samples = max(BLOCK_VALUE_COUNT // signal.channel_count, MIN_BLOCK_SAMPLES)
    for start, stop in iterate_block_ranges(signal, block_samples):
        yield signal.read(start, stop)
