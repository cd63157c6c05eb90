"""A model's sources over a whole recording, with its gaps left in place."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.signal import Signal
from icasep.dsp.spool import spool_blocks
from icasep.ica.model import Model, Transform, apply_transform
from icasep.ica.optimize.iteration import IterationRunner
from icasep.ica.scan.data_scan import DataScan

# Transforms work on overlapping frames, so long blocks waste less at their edges.
TRANSFORM_BLOCK_SAMPLES = 1 << 18
# Each block holds the STFT of every channel, so their number must not grow with the CPU count.
MAX_CONCURRENT_BLOCKS = 4


def compute_transform_outputs(
    transform: Transform, scan: DataScan, mean: Array, runner: IterationRunner | None = None
) -> Signal:
    """Apply `transform` to the whole recording once, and store the outputs. `runner` reports progress."""
    outputs = apply_transform(
        transform, scan.repaired_signal if transform.has_memory else scan.input_signal, mean
    )

    def generate_blocks() -> Iterator[Array]:
        blocks = map_block_ranges(outputs, outputs.read, TRANSFORM_BLOCK_SAMPLES, MAX_CONCURRENT_BLOCKS)
        for index, block in enumerate(blocks):
            if runner and index:
                fraction_done = index * TRANSFORM_BLOCK_SAMPLES / outputs.sample_count
                runner.report_progress("separating", done=f"{fraction_done:.0%}")
            yield block

    return spool_blocks(generate_blocks(), outputs.channel_count, np.float32)


def compute_sources(
    model: Model, scan: DataScan, transform_outputs: Signal | None = None, dtype: DTypeLike = np.float64
) -> Signal:
    """Return the sources, of shape (source_count, sample_count). `transform_outputs` are reused if given."""
    if model.transform is None:
        may_have_gaps = bool("gaps" in scan.exclusions or scan.bad_channels)
        return model.unmix(scan.input_signal, dtype, may_have_gaps=may_have_gaps)
    transform_outputs = transform_outputs or compute_transform_outputs(model.transform, scan, model.mean)
    return model.unmix_transform_outputs(transform_outputs, scan.input_signal)
