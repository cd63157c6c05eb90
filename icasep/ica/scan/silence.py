"""Detection of digital silence, such as padding, mutes and held samples, in which every channel is constant.

Silence carries no information about the mixing. It is also common to all sources, so it makes them appear
dependent.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.blocks import map_block_ranges
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal


class SilenceThresholds(NamedTuple):
    min_silence_samples: int = 16
    min_repeat_count: int = 4
    """Of one sample in the subsample, to start a search. Fewer would be too little silence to matter."""
    max_mute_count: int = 4
    """With more silent intervals than this, `min_active_samples` applies."""
    min_active_samples: int = 512
    """The mean length between silent intervals. Below it they are what makes spike trains separable."""


SILENCE_THRESHOLDS = SilenceThresholds()


def find_silence(mixture: Signal, subsample: Array) -> IntervalSet | None:
    """Find the digital silence in `mixture`, or return None if there is none to exclude.

    `subsample`, of shape (channel_count, subsample_length), decides whether `mixture` is read at all.
    """
    thresholds = SILENCE_THRESHOLDS
    if not _may_have_silence(mixture, subsample):
        return None

    def find_repeats(start: int, stop: int) -> Array:
        """Return the [start, stop) of the runs of samples that equal the next one."""
        block = mixture.read(start, min(stop + 1, mixture.sample_count))
        is_repeated = (block[:, :-1] == block[:, 1:]).all(0)
        return start + np.flatnonzero(np.diff(is_repeated, prepend=False, append=False))

    # One recording may have several constants, such as its last sample held and then zeros.
    repeats = IntervalSet(mixture.sample_count, np.concatenate(list(map_block_ranges(mixture, find_repeats))))
    runs = repeats.drop_shorter_than(thresholds.min_silence_samples - 1).ranges
    silence = IntervalSet(mixture.sample_count, runs + np.arange(2))
    interval_count, active_count = len(silence.starts), mixture.sample_count - silence.sample_count
    is_spike_train = (
        interval_count > thresholds.max_mute_count
        and active_count < thresholds.min_active_samples * interval_count
    )
    return None if is_spike_train else silence


def _may_have_silence(mixture: Signal, subsample: Array) -> bool:
    """Test whether `mixture` ends in a held sample or often repeats one, while most samples are distinct."""
    length = min(SILENCE_THRESHOLDS.min_silence_samples, mixture.sample_count)
    tail = mixture.read(mixture.sample_count - length, mixture.sample_count)
    # A held sample matters however short it is, since it may lie far from the mean.
    is_tail_held = tail.any() and (tail == tail[:, :1]).all()
    repeat_count = SILENCE_THRESHOLDS.min_repeat_count
    hashes = (subsample * np.sqrt(np.arange(2, len(subsample) + 2))[:, None]).sum(0)
    sorted_hashes = np.sort(hashes)
    if not (is_tail_held or (sorted_hashes[repeat_count - 1 :] == sorted_hashes[: 1 - repeat_count]).any()):
        return False
    _, counts = np.unique(hashes, return_counts=True, equal_nan=False)
    # If the other samples repeat too, as in square waves, the most frequent one is not silence.
    return bool(2 * len(counts) >= len(hashes) - counts.max())
