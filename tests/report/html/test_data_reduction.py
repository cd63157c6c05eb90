"""The reduction of long signals to what a page can embed."""

import numpy as np
import pytest

from icasep.dsp.signal import InMemorySignal
from icasep.report.html import audio_clips, plot_data


@pytest.mark.parametrize("clip_count", [3, 9, 65, 97])
@pytest.mark.parametrize("sample_rate", [8000, 44100, 192_000])
def test_select_clip_format_bounds_page_size_for_one_hour(clip_count, sample_rate):
    clip_samples, playback_rate = audio_clips.select_clip_format(3600 * sample_rate, sample_rate, clip_count)
    assert clip_samples / sample_rate > 2.5
    assert clip_count * clip_samples / sample_rate * playback_rate * 2 * 4 / 3 < 9e6


def test_compute_envelope_covers_every_sample():
    samples = np.random.default_rng(0).normal(size=(2, 800 * 131))
    envelope, columns = plot_data.compute_envelope(InMemorySignal(samples), 800), samples.reshape(2, 800, 131)
    np.testing.assert_allclose(
        envelope[:4], [statistic(columns, 2) for statistic in (np.min, np.max, np.mean, np.std)]
    )
