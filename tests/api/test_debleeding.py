"""`icasep.debleed`."""

import json

import numpy as np
import pytest
import soundfile
from helpers.commands import SAMPLE_RATE, read_report, run_command
from helpers.multitrack import (
    compute_channel_snr_db,
    generate_conversation,
    simulate_microphones,
    simulate_recorder,
    write_tracks,
)

import icasep

MONO = np.ones(100)


@pytest.fixture(scope="module")
def microphones():
    """Read-only microphone signals and their targets, of shape (channel_count, sample_count)."""
    mixture, targets = simulate_microphones(generate_conversation(2, 8))
    mixture.flags.writeable = False
    return mixture, targets


def test_debleed_matches_command(microphones):
    x = microphones[0].T.astype(np.float32)
    run_command("debleed -o out", *write_tracks([x.T], "FLOAT"))
    result = icasep.debleed(x, SAMPLE_RATE)

    assert result.tracks.dtype == np.float32
    np.testing.assert_allclose(result.tracks, soundfile.read("out/a.wav")[0], atol=1e-6)
    for key in ("verdict", "options", "warnings"):
        assert json.loads(json.dumps(result.report))[key] == read_report("out")[key]


def test_debleed_keeps_shape_dtype_and_rate_of_each_track(microphones):
    mixture, targets = microphones
    first = np.rint(mixture[0] * 2**15 + 2**15).astype(np.uint16)
    second, expected = (simulate_recorder(rows[1], 1, sample_rate=11025)[:, None] for rows in microphones)
    outputs = icasep.debleed([first, second], [SAMPLE_RATE, 11025]).tracks

    assert [(x.shape, x.dtype) for x in outputs] == [(x.shape, x.dtype) for x in (first, second)]
    assert compute_channel_snr_db(targets[0], outputs[0] / 2**15 - 1) > 20
    assert compute_channel_snr_db(expected.T, outputs[1].T) > 20


def test_debleed_removes_reference_from_one_channel(microphones):
    mixture, targets = microphones
    result = icasep.debleed(mixture[0], SAMPLE_RATE, reference=mixture[1], align=False)

    assert compute_channel_snr_db(targets[0], result.tracks) > 20
    assert result.report["options"]["reference"] == ["reference_1"]


def test_debleed_keeps_gap_through_sync(microphones):
    mixture, _ = microphones
    second = simulate_recorder(mixture[1], 1, 7, drift_ppm=200)
    second[SAMPLE_RATE : SAMPLE_RATE + 50] = np.nan
    with pytest.warns(icasep.CleaningWarning, match="track_2: NaN") as records:
        output = icasep.debleed([mixture[0], second], SAMPLE_RATE, sync=True).tracks[1]

    assert records[0].filename == __file__
    assert output.shape == mixture[0].shape
    gap = np.flatnonzero(np.isnan(output))
    assert len(gap) == pytest.approx(50, abs=1)
    assert gap[0] / SAMPLE_RATE == pytest.approx(2, abs=0.02)


@pytest.mark.filterwarnings("ignore::icasep.CleaningWarning")
@pytest.mark.parametrize("track", [np.arange(100), np.ma.masked_equal(np.arange(100, dtype=np.int16), 5)])
def test_debleed_returns_floats_for_integers_that_are_not_pcm(track):
    output, _ = icasep.debleed([track, track], SAMPLE_RATE).tracks

    assert output.dtype == np.float64
    np.testing.assert_array_equal(output, np.ma.filled(track.astype(float), np.nan))


@pytest.mark.parametrize(
    ("tracks", "options", "message"),
    [
        (np.ones((2, 100)), {}, r"track_1 has shape \(2, 100\).* transpose"),
        (MONO, {"reference": np.ones((1, 100))}, "reference_1 .* transpose"),
        (np.ones((9, 2, 2)), {}, "samples x channels"),
        ([MONO, MONO[:0]], {}, r"track_2 has shape \(0,\)"),
        ([], {}, "is empty"),
        (["a.wav", "b.wav"], {}, "must be an array"),
        ([MONO, MONO * 1j], {}, "real numbers"),
        (MONO, {}, "one channel.* as reference"),
        (np.ones((200, 129)), {}, "takes 128"),
        ([MONO, MONO], {"sample_rate": [8000]}, "1 value for 2 arrays"),
        ([MONO, MONO], {"sample_rate": 44.1}, "from 4000"),
        ([MONO, MONO], {"sync": "no"}, "sync must be True or False"),
        ([MONO, MONO], {"sync": True, "align": False}, "align=False"),
        ([MONO, MONO], {"max_reduction": "6"}, "max_reduction must be"),
    ],
)
def test_debleed_rejects_invalid_input(tracks, options, message):
    with pytest.raises((icasep.InputError, icasep.OptionError), match=message):
        icasep.debleed(tracks, **{"sample_rate": SAMPLE_RATE} | options)
