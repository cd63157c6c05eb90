"""Reading and writing EDF and BDF, with edfio as the reference in both directions."""

import datetime

import edfio
import numpy as np
import pytest

from icasep.dsp.blocks import read_all
from icasep.dsp.channels import make_channels
from icasep.dsp.mixture import Mixture
from icasep.dsp.signal import InMemorySignal
from icasep.errors import InputError
from icasep.io.edf import records
from icasep.io.reading import read_recording
from icasep.io.writing import rewrite_recording, select_source_format, write_mixture, write_sources

SAMPLES = np.random.default_rng(0).laplace(size=(3, 1000)) * 20
ANNOTATIONS = (edfio.EdfAnnotation(0.5, None, "眨眼"), edfio.EdfAnnotation(7.25, 1.0, "eyes shut"))
START_TIME = datetime.time(9, 30, 0, 250_000)
# The header size of the `path` fixture: the fixed section, five signals and the annotation signal.
HEADER_BYTES = 7 * 256


def read_with_edfio(path):
    return (edfio.read_bdf if path.suffix == ".bdf" else edfio.read_edf)(path)


def write_noise_edf(path, sample_rates=(100, 100), annotations=(), **signal_fields):
    rng = np.random.default_rng(0)
    signals = [
        edfio.EdfSignal(rng.normal(size=10 * rate), rate, label=f"E{index}", **signal_fields)
        for index, rate in enumerate(sample_rates)
    ]
    annotations = [edfio.EdfAnnotation(*fields) for fields in annotations]
    edfio.Edf(signals, annotations=annotations, starttime=START_TIME).write(path)
    return path


def get_codes(warnings):
    return [warning.code for warning in warnings]


@pytest.fixture(params=["edf", "bdf"])
def path(request, tmp_path, monkeypatch):
    """Several batches of records, with a duplicate label, a slow channel, a trigger and annotations."""
    monkeypatch.setattr(records, "BATCH_BYTES", 3000)
    file_class, signal_class = (
        (edfio.Bdf, edfio.BdfSignal) if request.param == "bdf" else (edfio.Edf, edfio.EdfSignal)
    )
    signals = [
        signal_class(samples, 100, label=label, physical_dimension="uV")
        for samples, label in zip(SAMPLES, "ABA", strict=True)
    ]
    signals.append(signal_class(np.arange(10.0), 1, label="Temp"))
    signals.append(signal_class(np.arange(1000.0) % 2, 100, label="Status"))
    path = tmp_path / f"input.{request.param}"
    file_class(signals, annotations=ANNOTATIONS, starttime=START_TIME).write(path)
    return path


def test_read_selects_signals_of_one_rate(path):
    recording = read_recording([path])
    assert (recording.channel_names, recording.sample_rate) == (["A", "B", "A_2"], 100)
    assert [item.name for item in recording.skipped] == ["Temp", "Status"]
    assert get_codes(recording.warnings) == ["mixed_rates"]
    expected = [signal.data for signal in read_with_edfio(path).signals[:3]]
    np.testing.assert_allclose(read_all(recording.signal), expected, atol=1e-9)
    assert select_source_format(recording, None) == path.suffix[1:]
    assert read_recording([path], channels="Temp").sample_rate == 1
    with pytest.raises(InputError, match="different rates"):
        read_recording([path], channels="A,Temp")


@pytest.mark.parametrize(
    ("sample_rates", "expected_rate"),
    [
        ([128] * 4 + [512] * 2, 128),
        ([128] * 2 + [1] * 5, 128),
        ([100, 100, 200, 200], 200),
        ([10, 10, 100], 10),
    ],
)
def test_read_defaults_to_largest_group_of_waveforms(tmp_path, sample_rates, expected_rate):
    assert read_recording([write_noise_edf(tmp_path / "x.edf", sample_rates)]).sample_rate == expected_rate


def test_read_rejects_truncation_unless_record_count_is_unknown(path):
    data = path.read_bytes()
    for length in (100, 700, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="truncated"):
            read_recording([path])
    path.write_bytes(data[:236] + b"-1      " + data[244:-1])
    recording = read_recording([path], channels="A")
    assert (recording.signal.sample_count, get_codes(recording.warnings)) == (900, ["truncated"])


@pytest.mark.slow
def test_read_raises_only_input_error_for_corrupt_header(path):
    data, rng, error_count = path.read_bytes(), np.random.default_rng(0), 0
    for offset in [*range(180, 256), *rng.integers(256, HEADER_BYTES, 150)]:
        path.write_bytes(data[:offset] + bytes([rng.choice(list(b"-0 9x\xe9"))]) + data[offset + 1 :])
        try:
            assert np.isfinite(read_all(read_recording([path]).signal)).all()
        except InputError:
            error_count += 1
    assert error_count


def test_read_warns_of_discontinuity(path):
    path.write_bytes(path.read_bytes().replace(b"DF+C", b"DF+D").replace(b"+9.25\x14", b"+9.75\x14"))
    assert get_codes(read_recording([path], channels="A").warnings) == ["discontinuous"]


def test_read_finds_discontinuities_across_batch_boundaries(path):
    data = path.read_bytes().replace(b"DF+C", b"DF+D")
    for record in range(1, 9):
        path.write_bytes(data.replace(b"+%d.25\x14\x14" % record, b"+%d.55\x14\x14" % record))
        assert read_recording([path]).discontinuities == [100 * record, 100 * record + 100]


def test_read_marks_intervals_annotated_as_bad(path, tmp_path):
    assert read_recording([path]).marked_intervals == {}
    annotations = [
        (1, 0.5, "BAD_blink"),
        (3, 1, "not bad"),
        (5, None, "bad"),
        (7.5, 1, "bad"),
        (9.5, 5, "Bad end"),
    ]
    path = write_noise_edf(tmp_path / "x.edf", annotations=annotations)
    recording = read_recording([path])
    assert recording.marked_intervals["annotated"].ranges.tolist() == [[100, 150], [750, 850], [950, 1000]]
    # Delay the last two records by 0.7 s.
    data = path.read_bytes().replace(b"DF+C", b"DF+D")
    path.write_bytes(data.replace(b"+8.25\x14", b"+8.95\x14").replace(b"+9.25\x14", b"+9.95\x14"))
    recording = read_recording([path])
    assert recording.discontinuities == [800]
    assert recording.marked_intervals["annotated"].ranges.tolist() == [[100, 150], [750, 800], [880, 1000]]


@pytest.mark.parametrize("format", ["edf", "bdf"])
def test_write_sources_keeps_annotations_and_start_time(path, format):
    sources = SAMPLES[:2].copy()
    sources[:, 40:50] = np.nan
    (name,), _ = write_sources(InMemorySignal(sources), read_recording([path]), path.parent, format)
    output = read_with_edfio(path.parent / name)
    assert (output.labels, output.annotations) == (("source_01", "source_02"), ANNOTATIONS)
    assert output.starttime == read_with_edfio(path).starttime
    np.testing.assert_allclose([signal.data for signal in output.signals], np.nan_to_num(sources), atol=5e-3)


@pytest.mark.parametrize(("gain", "expected_codes"), [(0.5, []), (3, ["range_widened"])])
def test_rewrite_changes_only_selected_channels(path, gain, expected_codes):
    recording, output_path = read_recording([path], channels="B"), path.with_stem("output")
    warnings = rewrite_recording(recording, InMemorySignal(gain * read_all(recording.signal)), output_path)
    assert get_codes(warnings) == expected_codes
    original, output = read_with_edfio(path), read_with_edfio(output_path)
    assert (output.labels, output.annotations) == (original.labels, ANNOTATIONS)
    assert output.signals[1].physical_dimension == "uV"
    np.testing.assert_allclose(output.signals[1].data, gain * original.signals[1].data, atol=0.01)
    for index in (0, 2, 3, 4):
        np.testing.assert_array_equal(output.signals[index].data, original.signals[index].data)


def test_rewrite_keeps_nonstandard_header(path):
    data = path.read_bytes().replace(b"uV  ", b"\xb5V  ").replace(b"BDF Annotations", b"EDF Annotations")
    # Invert the first signal's physical range.
    min_offset, max_offset = 256 + 6 * 104, 256 + 6 * 112
    data = (
        data[:min_offset]
        + b"3276.7  "
        + data[min_offset + 8 : max_offset]
        + b"-3276.8 "
        + data[max_offset + 8 :]
    )
    path.write_bytes(data)
    recording, output_path = read_recording([path]), path.with_stem("output")
    expected = read_all(recording.signal) / 2
    assert rewrite_recording(recording, InMemorySignal(expected), output_path) == []
    assert output_path.read_bytes()[:HEADER_BYTES] == data[:HEADER_BYTES]
    assert "眨眼".encode() in output_path.read_bytes()
    np.testing.assert_allclose(read_all(read_recording([output_path]).signal), expected, atol=0.06)


def test_rate_override_rescales_annotation_times(path):
    recording, output_path = read_recording([path], sample_rate=80), path.with_stem("output")
    write_sources(recording.signal, recording, path.parent, "edf")
    rewrite_recording(recording, recording.signal, output_path)
    for output in map(read_with_edfio, [path.with_name("sources.edf"), output_path]):
        assert (output.signals[0].sampling_frequency, output.is_continuous) == (80, True)
        assert output.annotations == ((0.625, None, "眨眼"), (9.0625, 1.25, "eyes shut"))
    np.testing.assert_array_equal(
        read_with_edfio(output_path).signals[3].data, read_with_edfio(path).signals[3].data
    )
    with pytest.raises(InputError, match="cannot represent 300 Hz"):
        select_source_format(read_recording([path], sample_rate=300), None)


@pytest.mark.parametrize(
    ("sample_rate", "sample_count", "scale"), [(250, 997, 1), (197.258, 1000, 1e-13), (256, 997, 1e9)]
)
def test_write_mixture_supports_any_rate_length_and_scale(tmp_path, sample_rate, sample_count, scale):
    channels = make_channels(["µV", "b" * 20, "c"])
    mixture = Mixture(InMemorySignal(scale * SAMPLES[:, :sample_count]), channels, sample_rate)
    write_mixture(mixture, tmp_path / "mix.edf")
    signal = read_with_edfio(tmp_path / "mix.edf").signals[0]
    assert signal.sampling_frequency == pytest.approx(sample_rate, rel=1e-6)
    np.testing.assert_allclose(signal.data[:sample_count] / scale, SAMPLES[0, :sample_count], atol=0.01)


@pytest.mark.parametrize("sample_rate", [250, 256, 300, 12.5])
@pytest.mark.parametrize("sample_count", [514, 570, 997, 1000])
def test_write_mixture_keeps_exact_rate_with_minimal_padding(tmp_path, sample_rate, sample_count):
    samples, path = SAMPLES[:, :sample_count] + 1e5, tmp_path / "x.edf"
    warnings = write_mixture(Mixture(InMemorySignal(samples), make_channels("abc"), sample_rate), path)
    recording = read_recording([path])
    padding = recording.signal.sample_count - sample_count
    assert read_with_edfio(path).signals[0].sampling_frequency == recording.sample_rate == sample_rate
    assert padding < 3
    assert get_codes(warnings) == (["padded"] if padding else [])
    expected = np.pad(samples, [(0, 0), (0, padding)], "edge")
    np.testing.assert_allclose(read_all(recording.signal), expected, atol=0.01, rtol=0)


def test_write_mixture_makes_unique_ascii_labels(tmp_path):
    channels = make_channels(["Linear acceleration x", "Linear acceleration y", "левый"])
    (warning,) = write_mixture(Mixture(InMemorySignal(SAMPLES), channels, 100), tmp_path / "x.edf")
    assert read_with_edfio(tmp_path / "x.edf").labels == ("Linear accelerat", "Linear acceler_2", "channel_3")
    assert "левый is channel_3" in warning.message


def test_conversion_to_bdf_keeps_signal_fields(tmp_path):
    fields = {"physical_dimension": "uV", "transducer_type": "EOG electrode", "prefiltering": "HP:0.1Hz"}
    recording = read_recording([write_noise_edf(tmp_path / "x.edf", **fields)], channels="2")
    assert (recording.channels[0].unit, recording.channels[0].kind) == ("uV", "eog")
    rewrite_recording(recording, recording.signal, tmp_path / "x.bdf")
    signal = read_with_edfio(tmp_path / "x.bdf").signals[0]
    assert {name: getattr(signal, name) for name in fields} == fields
