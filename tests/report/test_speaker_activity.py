"""Tests of the sources' `active_segments`."""

from types import SimpleNamespace

import numpy as np
import pytest

from icasep.dsp.signal import InMemorySignal
from icasep.report.speaker_activity import add_active_segments


@pytest.mark.parametrize(
    ("gain", "record", "is_reliable", "is_noise", "segment_count"),
    [
        (0.65, {}, False, False, 0),
        (0.65, {}, True, False, 1),
        (0.65, {"speaker": "Ada"}, False, False, 1),
        (1, {}, False, False, 1),
        (1, {}, False, True, 0),
    ],
)
def test_add_active_segments_omits_noise_and_weak_unreliable_sources(
    rng, gain, record, is_reliable, is_noise, segment_count
):
    sources = InMemorySignal(rng.normal(size=(2, 24_000)) * (np.arange(24_000) // 8000 == 1))
    model = SimpleNamespace(has_speakers=True, mixing=np.array([[1, gain]]), reference_channels=[0, 0])
    data = SimpleNamespace(sample_rate=8000, declared_audio=True)
    assessment = SimpleNamespace(is_reliable=[True, is_reliable], is_noise=[False, is_noise])
    records = [{}, dict(record)]
    add_active_segments(records, model, sources, data, assessment)
    assert [len(each["active_segments"]) for each in records] == [1, segment_count]
