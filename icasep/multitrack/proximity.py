"""The test of whether each microphone is close to a source of its own.

If two microphones hear both sources at similar levels, the prior of the crosstalk filters cannot assign the
sources to them, and cancellation would remove a voice in some frequency bands.
"""

from typing import NamedTuple

import numpy as np

from icasep.dsp.batched_linalg import compute_power
from icasep.dsp.channel_subset import select_channels
from icasep.dsp.intervals import IntervalSet
from icasep.dsp.resampling import SlicedSignal, resample_signal
from icasep.dsp.signal import Signal
from icasep.dsp.smoothing import compute_moving_sum
from icasep.dsp.stft import Stft
from icasep.multitrack.crosstalk_filters import fit_filters_to_excerpt
from icasep.multitrack.levels import ChannelLevels
from icasep.multitrack.training_frames import compute_selected_spectra


class ProximityThresholds(NamedTuple):
    level_range_db: tuple[float, float] = (8, 24)
    """Two channels whose level difference has a smaller range are not close, and with a larger one are."""
    max_crosstalk_db: float = -5
    """In between, the limit of the geometric mean of the crosstalk in both directions."""
    min_microphone_range_db: float = 20
    min_coherence: float = 0.45
    """Of a microphone with another, in the other's solos."""


THRESHOLDS = ProximityThresholds()
NEIGHBOR_COUNT = 2
SOLO_FRAME_COUNT = 12
EXCERPT_SECONDS = 40
ANALYSIS_RATE_HZ = 4000
FRAME_SECONDS = 0.55
MIN_FREQUENCY_HZ = 60


def find_distant_channels(
    mixture: Signal, sample_rate: float, levels: ChannelLevels, channels: list[int]
) -> set[int]:
    """Find those of `channels` that hear another's source nearly as well as their own, and vice versa."""
    pairs = {
        (min(channel, other), max(channel, other))
        for channel in channels
        for other in levels.find_nearest(channel, channels, NEIGHBOR_COUNT)
    }
    min_range_db, max_range_db = THRESHOLDS.level_range_db
    ranges_db = {pair: levels.compute_difference_range_db(pair[0], [pair[1]]) for pair in pairs}
    doubtful_pairs = [pair for pair in pairs if ranges_db[pair] < max_range_db]
    distant_channels = {
        *pair
        for pair in doubtful_pairs
        if ranges_db[pair] < min_range_db
        or _measure_crosstalk_db(mixture, sample_rate, levels, list(pair)) > THRESHOLDS.max_crosstalk_db
    }
    # The filters of a neighbour rely on these channels' sources being separated.
    return {*pair for pair in doubtful_pairs if distant_channels.intersection(pair)}


def is_close_microphone(mixture: Signal, levels: ChannelLevels, channel: int, others: list[int]) -> bool:
    """Test whether `channel` has a source of its own, and also hears that of the nearest of `others`."""
    [other] = levels.find_nearest(channel, others, 1)
    if not levels.compute_difference_range_db(channel, [other]) > THRESHOLDS.min_microphone_range_db:
        return False
    power, other_power = levels.power[[channel, other]].sum(1)
    solo_frames = np.sort(np.argsort(-other_power / (power + 1e-3 * power.mean()))[:SOLO_FRAME_COUNT])
    stft = Stft(2 * levels.frame_length, levels.frame_length, levels.frame_length // 4)
    spectra = compute_selected_spectra(select_channels(mixture, [channel, other]), stft, solo_frames)[:, 2:]
    # Without equal levels, one frame would dominate each bin and appear coherent.
    x, y = (
        spectra
        / (np.abs(spectra) + np.finfo(np.float32).tiny)
        * np.sqrt(np.abs(spectra[1]).mean(1, keepdims=True))
    )
    coherent_power = compute_power(np.vecdot(y, x)) / np.vecdot(y, y).real
    return bool(coherent_power.sum() > THRESHOLDS.min_coherence * compute_power(x).sum())


def _measure_crosstalk_db(
    mixture: Signal, sample_rate: float, levels: ChannelLevels, pair: list[int]
) -> float:
    """Measure |W₁₂ W₂₁ / W₁₁ W₂₂|, which no gain affects, where both channels are loudest."""
    length = min(round(EXCERPT_SECONDS * sample_rate), mixture.sample_count)
    loudness = np.sqrt(levels.power[pair].sum(1, dtype=float).prod(0))
    center = levels.frame_length * int(
        compute_moving_sum(loudness, 0, length // levels.frame_length).argmax()
    )
    start = min(max(center - length // 2, 0), mixture.sample_count - length)
    excerpt = resample_signal(
        SlicedSignal(select_channels(mixture, pair), start, length), ANALYSIS_RATE_HZ / sample_rate
    )

    gains, muted = levels.estimate_gains(pair), IntervalSet(excerpt.sample_count)
    w = np.eye(2)[..., None] - fit_filters_to_excerpt(excerpt, ANALYSIS_RATE_HZ, gains, muted, FRAME_SECONDS)
    crosstalk = np.abs(w[0, 1] * w[1, 0] / (w[0, 0] * w[1, 1]))
    hop_length = len(crosstalk) - 1
    weights = np.linalg.norm(Stft(2 * hop_length, hop_length).compute_stft(excerpt), axis=2).prod(
        0, dtype=float
    )
    weights[: 2 * hop_length * MIN_FREQUENCY_HZ // ANALYSIS_RATE_HZ] = 0
    return float(10 * np.log10(weights @ crosstalk.clip(max=1) / weights.sum()))
