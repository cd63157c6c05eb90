"""`icasep.Stream` with a fitted model."""

import numpy as np
import pytest
import soundfile
from helpers.commands import MIXING, REPOSITORY_ROOT, compute_snr_db, generate_sources
from helpers.streams import run_stream

import icasep
from icasep import registry
from icasep.dsp.signal import InMemorySignal
from icasep.report import storage

RESULT_DIRECTORIES = {path.name: path for path in REPOSITORY_ROOT.glob("tests/stored/*/*") if path.is_dir()}


def read_mixture(kind, sample_count=1200):
    """Return the start of the recording that the stored model was fitted to, and its sample rate."""
    return soundfile.read(RESULT_DIRECTORIES[kind].parent / "mixture.wav", sample_count)


def load_transform(kind):
    _, model = storage.load_result(RESULT_DIRECTORIES[kind])
    return model.transform


def create_stream(kind, **options):
    mixture, sample_rate = read_mixture(kind)
    defaults = {"channels": mixture.shape[1], "sample_rate": sample_rate, "model": RESULT_DIRECTORIES[kind]}
    return icasep.Stream(**defaults | options)


def test_stored_results_cover_every_model_kind():
    # A guided result has no model to apply.
    assert set(RESULT_DIRECTORIES) >= {"linear", *registry.TRANSFORM_CLASSES} - {"guided"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", RESULT_DIRECTORIES)
def test_stream_matches_offline_output_for_any_block_length(kind):
    directory = RESULT_DIRECTORIES[kind]
    report, model = storage.load_result(directory)
    mixture, sample_rate = read_mixture(kind, 4000 if kind == "sparse" else 1600)
    mixture[700, 0] = np.nan
    gains = [source["gain"] for source in report["sources"]]
    expected = model.unmix(InMemorySignal(mixture.T)).read(0, len(mixture)).T * gains
    outputs, stream, max_lag = run_stream(mixture, sample_rate, block_length=1, model=directory)

    assert np.flatnonzero(np.isnan(outputs).any(1)).tolist() == [700]
    assert np.nanmax(np.abs(outputs - expected)) < 1e-2 * np.nanstd(expected)
    assert max_lag == np.clip(stream.delay - 1, 0, len(mixture))
    single_block_outputs = run_stream(mixture, sample_rate, block_length=10_000, model=directory).outputs
    assert np.array_equal(single_block_outputs, outputs, equal_nan=True)


@pytest.mark.parametrize("kind", ["linear", "pnl", "filters", "crowd"])
def test_delay_is_one_frame_or_zero(kind):
    assert create_stream(kind).delay == getattr(load_transform(kind), "frame_length", 0)


def test_delay_grows_by_at_most_one_wpe_frame_with_dereverberation():
    transform = load_transform("dry_crowd")
    wpe_frame_length = 2 * (len(transform.prediction_filters) - 1)

    assert create_stream("dry_crowd").delay <= transform.frame_length + wpe_frame_length


@pytest.mark.parametrize("kind", ["linear", "pnl", "voices"])
def test_remove_matches_clean(kind, recwarn):
    directory = RESULT_DIRECTORIES[kind]
    mixture, sample_rate = read_mixture(kind)
    expected = icasep.clean(mixture, sample_rate=sample_rate, model=directory, remove=[1])
    outputs = run_stream(mixture, sample_rate, model=directory, remove=[1]).outputs

    assert compute_snr_db(expected - expected.mean(0), outputs - outputs.mean(0)) > 60
    assert np.allclose(run_stream(mixture, sample_rate, model=directory, remove=[]).outputs, mixture)


def test_stream_accepts_result_as_model():
    mixture = generate_sources() @ MIXING.T
    result = icasep.separate(mixture)
    outputs, stream, _ = run_stream(mixture, model=result)

    assert np.allclose(outputs, result.sources, atol=1e-4)
    assert stream.verdict()["verdict"] == "separated"


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("voices", {"latency": 5}, "needs a latency of"),
        ("voices", {"sample_rate": 44_100}, "filters are for"),
        ("linear", {"channels": 7}, "the stream has 7"),
        ("linear", {"remove": 9}, "names source 9"),
        ("linear", {"n_components": 2}, "already fitted"),
        ("dry_voices", {"keep": 1}, "leave its reverberation"),
    ],
)
def test_stream_rejects_options_incompatible_with_model(kind, options, message):
    with pytest.raises(icasep.IcasepError, match=message):
        create_stream(kind, **options)
