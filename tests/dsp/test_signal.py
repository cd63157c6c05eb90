"""Reading signals: padding, passes in blocks, spooling and caching."""

import numpy as np
import pytest

from icasep.dsp.blocks import compute_block_mean, compute_inner_products, read_all
from icasep.dsp.signal import InMemorySignal, LinearTransformSignal, MappedSignal
from icasep.dsp.spool import cache_signal, spool_blocks


@pytest.mark.parametrize(("start", "stop"), [(-3, 2), (-9, -4), (4, 12), (11, 14), (-2, 12)])
def test_read_padded_returns_zeros_outside_the_signal(start, stop):
    values = np.arange(1.0, 9)[None]
    expected = np.pad(values, ((0, 0), (9, 9)))[:, start + 9 : stop + 9]

    np.testing.assert_array_equal(InMemorySignal(values).read_padded(start, stop), expected)


def test_block_mean_matches_numpy_in_memory_and_on_disk(rng, monkeypatch):
    values = rng.random((3, 200_001))
    monkeypatch.setattr("icasep.dsp.spool.SPOOL_BYTES", 1000)
    on_disk = spool_blocks(np.array_split(values, 7, axis=1), 3)

    for signal in (InMemorySignal(values), on_disk):
        (second_moment,) = compute_block_mean(signal, lambda block: [compute_inner_products(block, block)])
        np.testing.assert_allclose(second_moment, values @ values.T / values.shape[1])
        np.testing.assert_array_equal(read_all(signal), values)


def test_cache_signal_computes_many_channels_once_when_over_the_memory_limit(rng):
    read_lengths = []

    def record_read(block):
        read_lengths.append(block.shape[1])
        return block

    values = rng.normal(size=(128, 3000))
    cached = cache_signal(MappedSignal(InMemorySignal(values), record_read), max_bytes=0)

    for _ in range(2):
        np.testing.assert_allclose(read_all(cached), values, atol=1e-6)
    assert sum(read_lengths) == 3000


def test_narrow_view_reads_wide_base_in_chunks(monkeypatch):
    monkeypatch.setattr("icasep.dsp.signal.MAX_BASE_READ_VALUES", 80)
    values, read_sizes = np.arange(800.0).reshape(8, 100), []
    base = MappedSignal(InMemorySignal(values), lambda block: read_sizes.append(block.size) or block)

    for view in (MappedSignal(base, lambda block: block[:1], 1), LinearTransformSignal(base, np.eye(1, 8))):
        assert np.array_equal(view.read(3, 98), values[:1, 3:98])
    assert max(read_sizes) == 80
