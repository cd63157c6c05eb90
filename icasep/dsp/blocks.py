"""Passes over a signal in cache-sized blocks, on several threads.

Results are combined in block order, so they do not depend on the thread count. A "value" is one sample of
one channel.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from icasep.dsp.arrays import Array
from icasep.dsp.signal import Signal
from icasep.dsp.threads import get_thread_count, imap_parallel, map_parallel

BLOCK_VALUES = 1 << 18
# A small signal is still split into up to four blocks for the threads, if each keeps this many values.
MIN_BLOCK_VALUES = 1 << 15
# For shorter blocks, the cost of their (channel_count, channel_count) results would dominate.
MIN_BLOCK_SAMPLES = 1024
BLOCK_ALIGNMENT_SAMPLES = 256
# A batch is the blocks whose results are in memory at one time.
MAX_BATCH_VALUES = 1 << 21
MAX_BATCH_SIZE = 128
# The memory limit for a working copy of a signal.
CACHE_BYTES = 96 << 20
# NumPy holds the interpreter lock during a product whose result has no more entries than this.
MAX_LOCKED_PRODUCT_ENTRIES = 500

# glibc returns freed memory to the system at once, unless a larger allocation has been freed before. The
# arrays of every block would then cause page faults, which can take as long as the computation. Allocating
# and freeing this array, which is never written, raises that threshold.
np.empty(32 * BLOCK_VALUES, np.uint8)


def choose_block_length(signal: Signal) -> int:
    """Choose a multiple of `BLOCK_ALIGNMENT_SAMPLES` that splits `signal` into nearly equal blocks."""
    value_count = signal.channel_count * signal.sample_count
    block_count = max(2 * math.ceil(value_count / BLOCK_VALUES / 2), min(value_count // MIN_BLOCK_VALUES, 4))
    length = signal.sample_count / block_count if value_count >= 2 * MIN_BLOCK_VALUES else signal.sample_count
    return max(math.ceil(length / BLOCK_ALIGNMENT_SAMPLES) * BLOCK_ALIGNMENT_SAMPLES, MIN_BLOCK_SAMPLES)


def iterate_block_ranges(signal: Signal, block_length: int | None = None) -> Iterator[tuple[int, int]]:
    """Iterate over the (start, stop) sample indices of consecutive blocks. The last may be shorter."""
    block_length = block_length or choose_block_length(signal)
    starts = range(0, signal.sample_count, block_length)
    return ((start, min(start + block_length, signal.sample_count)) for start in starts)


def map_block_ranges[Result](
    signal: Signal,
    function: Callable[[int, int], Result],
    block_length: int | None = None,
    batch_size: int | None = None,
) -> Iterator[Result]:
    """Yield `function(start, stop)` for every block in order, computed in parallel `batch_size` at a time."""
    block_length = block_length or choose_block_length(signal)
    block_values = signal.channel_count * block_length
    batch_size = batch_size or max(MAX_BATCH_VALUES // block_values, get_thread_count())
    block_ranges = iterate_block_ranges(signal, block_length)
    return imap_parallel(lambda block_range: function(*block_range), block_ranges, batch_size)


def map_blocks[Result](
    signal: Signal, function: Callable[[Array], Result], block_length: int | None = None
) -> Iterator[Result]:
    """Yield `function(block)` in order, for blocks of shape (channel_count, block_length)."""
    return map_block_ranges(signal, lambda start, stop: function(signal.read(start, stop)), block_length)


def compute_block_mean(
    signal: Signal,
    compute_sums: Callable[[Array], Sequence[Array]],
    *,
    lookahead_samples: int = 0,
    block_length: int | None = None,
    batch_size: int | None = None,
) -> list[Array]:
    """Compute the sample means E{f(x)} of one or more statistics f in one pass over a signal.

    Parameters
    ----------
    signal : Signal of shape (channel_count, sample_count)
    compute_sums : callable
        Given a block of shape (channel_count, block_length + lookahead_samples), returns the sum of each
        statistic over the block's samples.
    lookahead_samples : int
        The number of following samples appended to each block. Past the end of the signal they are zero.
    block_length : int, optional
        `choose_block_length(signal)` by default.
    batch_size : int, optional
        The number of blocks whose sums are in memory at one time.

    Returns
    -------
    list of ndarray
        Each sum, accumulated over all blocks in float64 and divided by `sample_count`.
    """
    sample_count = signal.sample_count

    def sum_range(start: int, stop: int) -> Sequence[Array]:
        read = signal.read_padded if stop + lookahead_samples > sample_count else signal.read
        return compute_sums(read(start, stop + lookahead_samples))

    block_length = block_length or choose_block_length(signal)
    if sample_count <= block_length:
        return [np.divide(total, sample_count, dtype=np.float64) for total in sum_range(0, sample_count)]
    batch_size = batch_size or min(
        max(MAX_BATCH_VALUES // signal.channel_count**2, get_thread_count()), MAX_BATCH_SIZE
    )
    sums_by_block = map_block_ranges(signal, sum_range, block_length, batch_size)
    totals = [np.array(block_sum, np.float64) for block_sum in next(sums_by_block)]
    for block_sums in sums_by_block:
        for total, block_sum in zip(totals, block_sums, strict=True):
            total += block_sum
    return [total / sample_count for total in totals]


def sum_rows(block: Array) -> Array:
    """Compute `block.sum(1)` as a matrix product, which is several times faster."""
    sums: Array = block @ np.ones(block.shape[1], block.dtype)
    return sums


def compute_inner_products(a: Array, b: Array) -> Array:
    """Compute a bᵀ for shapes (m, sample_count) and (n, sample_count).

    A small product is computed as a stack of partial products, so that NumPy releases the interpreter lock.
    """
    entry_count = len(a) * len(b)
    chunk_count = 1 << (MAX_LOCKED_PRODUCT_ENTRIES // entry_count).bit_length()
    # For a few contiguous rows, a matrix product spends longer copying than multiplying.
    uses_vecdot = entry_count < 64 and a.strides[1] == b.strides[1] == a.itemsize
    if chunk_count == 1 or a.shape[1] % chunk_count:
        products: Array = np.vecdot(a[:, None], b) if uses_vecdot else a @ b.T
        return products
    a, b = (rows.reshape(len(rows), chunk_count, -1).swapaxes(0, 1) for rows in (a, b))
    total: Array = (np.vecdot(a[:, :, None], b[:, None]) if uses_vecdot else a @ b.mT).sum(0)
    return total


def read_all(signal: Signal, dtype: DTypeLike = np.float64) -> Array:
    """Read `signal` into a new array of shape (channel_count, sample_count)."""
    values = np.empty((signal.channel_count, signal.sample_count), dtype)

    def read_block(block_range: tuple[int, int]) -> None:
        start, stop = block_range
        signal.read_into(start, stop, values[:, start:stop])

    map_parallel(read_block, list(iterate_block_ranges(signal)))
    return values
