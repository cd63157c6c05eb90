"""The limit on the sample rate, and memory use at rates far above those of audio."""

import tracemalloc

import numpy as np
import pytest
from helpers.commands import run_command, run_failing_command, write_wav
from helpers.mne_data import mne

import icasep


@pytest.mark.parametrize(
    "command", ["separate in.wav", "clean in.wav -o out.wav", "apply model in.wav -o out", "stream"]
)
def test_commands_reject_rate_above_limit(command):
    assert "to 1e+15" in run_failing_command(f"{command} --rate 2e15", exit_code=2)


def test_python_api_rejects_rate_above_limit(rng):
    x = rng.laplace(size=(100, 2))
    with pytest.raises(icasep.OptionError, match="1e\\+15"):
        icasep.separate(x, sample_rate=2e15)
    with pytest.raises(icasep.OptionError, match="1e\\+15"):
        icasep.Stream(2, 2e15)
    with pytest.raises(icasep.InputError, match="exceeds the limit"):
        icasep.clean(mne.io.RawArray(x.T, mne.create_info(2, 2e15)), remove=1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::icasep.ConvergenceWarning")
@pytest.mark.parametrize(("method", "source_count"), [("auto", None), ("room", None), ("sparse", 3)])
def test_separate_bounds_frames_at_highest_rate(rng, method, source_count):
    sources = rng.laplace(size=(40_000, 2)) * np.repeat(rng.random((40, 2)) ** 2, 1000, 0)
    x = sources + 0.6 * np.roll(sources[:, ::-1], 3, 0)

    assert len(icasep.separate(x, method, source_count, 1e15).sources) == len(x)


@pytest.mark.parametrize("sample_rate", [768_000, 1e15])
def test_stream_allocates_by_input_length(rng, sample_rate):
    stream_class = icasep.Stream
    tracemalloc.start()
    stream = stream_class(2, sample_rate, latency=0)
    output = np.vstack([stream.process(rng.laplace(size=(1000, 2))), stream.flush()])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert len(output) == 1000
    assert peak_bytes < 50e6


def test_stream_bounds_delay_at_highest_rate():
    assert icasep.Stream(2, 1e15).delay == icasep.Stream(2, 768_000).delay


def test_reader_rejects_header_rate_above_limit(rng):
    mne.io.RawArray(rng.laplace(size=(2, 100)), mne.create_info(2, 2e15)).save(
        "in_raw.fif", buffer_size_sec=1e-13
    )

    assert "exceeds the limit" in run_failing_command("separate in_raw.fif")


@pytest.mark.slow
def test_debleed_allocates_by_input_length(rng):
    write_wav("in.wav", rng.laplace(size=(8000, 2)), 50_000_000)
    tracemalloc.start()
    run_command("debleed in.wav --dereverb --html -o out", exit_codes=(0, 3))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 100e6
