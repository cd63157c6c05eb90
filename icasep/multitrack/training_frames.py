"""The STFT frames that crosstalk filters are fitted on."""

from itertools import pairwise

import numpy as np

from icasep.dsp.arrays import Array
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.signal import Signal
from icasep.dsp.stft import Stft
from icasep.dsp.threads import map_parallel

# A few consecutive frames transform much faster together.
FRAMES_PER_TASK = 4


def find_unmuted_frames(muted: IntervalSet, stft: Stft, sufficient_count: float = np.inf) -> Array:
    """Flag the frames that have no `muted` sample, since a muted microphone appears to have no crosstalk.

    If they are fewer than a third and than `sufficient_count`, as behind a gate, all frames are flagged.
    """
    stops = stft.hop_length * np.arange(1, stft.count_frames(muted.signal_length) + 1)
    is_unmuted: Array = np.searchsorted(muted.starts, stops) == np.searchsorted(
        muted.stops, stops - stft.frame_length, "right"
    )
    is_usable: Array = is_unmuted | (is_unmuted.sum() < min(len(stops) / 3, sufficient_count))
    return is_usable


def compute_selected_spectra(signal: Signal, stft: Stft, frames: Array) -> Array:
    """Compute the sorted `frames` of the STFT, with shape (channel_count, bin_count, len(frames))."""
    spectra = np.empty((signal.channel_count, stft.bin_count, len(frames)), np.complex64)

    def transform_frames(index_range: tuple[int, int]) -> None:
        low, high = index_range
        spectra[..., low:high] = stft.compute_stft(signal, frames[low], frames[high - 1] + 1)

    is_task_start = (np.diff(frames, prepend=-2) > 1) | (frames % FRAMES_PER_TASK == 0)
    map_parallel(transform_frames, list(pairwise([*np.flatnonzero(is_task_start).tolist(), len(frames)])))
    return spectra
