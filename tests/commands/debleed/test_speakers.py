"""Tests of the speakers' segments in `debleed`."""

import numpy as np
import pytest

from icasep.commands.debleed.speakers import detect_track_segments, merge_speaker_segments
from icasep.dsp.signal import InMemorySignal
from icasep.dsp.synchronization import ClockModel, Track
from icasep.dsp.synchronization.clock import Gap
from icasep.multitrack.states import ChannelResult, ChannelState
from icasep.multitrack.tracks import TrackResult


@pytest.mark.parametrize(
    ("state", "segment_count"), [("cleaned", 1), ("vacant", 0), ("ambient", 0), ("mix", 0), ("not_close", 0)]
)
def test_detect_track_segments_skips_channels_without_a_speaker(rng, state, segment_count):
    signal = InMemorySignal(rng.normal(size=(1, 24_000)) * (np.arange(24_000) // 8000 == 1))
    result = TrackResult(Track(signal, 8000), ClockModel(), [ChannelResult(ChannelState(state))])
    assert len(detect_track_segments(result, signal)[0]) == segment_count


def test_merge_speaker_segments_splits_a_segment_at_a_pause_of_its_recorder():
    signal, channels = InMemorySignal(np.zeros((1, 80_000))), [ChannelResult(ChannelState.CLEANED)]
    results = [
        TrackResult(Track(signal, 8000), ClockModel(), channels),
        TrackResult(Track(signal, 4000), ClockModel(-1, gaps=(Gap(3, 2),)), channels),
    ]
    segments = merge_speaker_segments(results, [[0, 1]], ["a.wav", "a.flac"], [[[]], [[[0, 4], [8, 15]]]])
    assert segments == {"a": [], "a_": [[0, 2], [4, 5], [9, 10]]}
