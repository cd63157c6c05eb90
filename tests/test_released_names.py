"""Names that users' programs and saved results depend on. A rename in the code must not change them."""

import json
from pathlib import Path

import edfio
import numpy as np
import pytest
from helpers.commands import MIXING, REPOSITORY_ROOT, parse_json_lines, read_report, run_command

import icasep
from icasep.cli import icasep as cli_group
from icasep.report import storage

IMAGE_ARRAYS = "selection placement frame responses"
VOICES_ARRAYS = f"{IMAGE_ARRAYS} references step filters short_frame leakage noise"
CROWD_ARRAYS = f"{IMAGE_ARRAYS} whitener covariances readout"
# The keys of model.npz after the prefix `front_`, by the report's `model`.
MODEL_ARRAYS = {
    "filters": f"{IMAGE_ARRAYS} filters",
    "room": f"{IMAGE_ARRAYS} filters wiener_frame leakage references",
    "voices": VOICES_ARRAYS,
    "dry_voices": f"{VOICES_ARRAYS} prediction prediction_step",
    "crowd": CROWD_ARRAYS,
    "dry_crowd": f"{CROWD_ARRAYS} prediction prediction_step",
    "sparse": "whitening directions mixing frame",
    "panned": "whitening directions mixing frame",
    "panned_with_reverb": "whitening directions mixing frame diffuse",
    "pnl": "channels knots values expansion",
}
METHOD_OPTIONS = {
    "auto": "whitening dereverb tol max_iter",
    "fastica": "whitening contrast alpha orthogonalization units tol max_iter",
    "gradient": "whitening contrast alpha orthogonalization units tol max_iter",
    "gradient-online": "whitening contrast alpha tol max_iter",
    "amuse": "whitening lag",
    "sobi": "whitening lag tol max_iter",
    "nss": "whitening segments tol max_iter",
    "jade": "whitening tol max_iter",
    "com1": "whitening tol max_iter",
    "com2": "whitening tol max_iter",
    "infomax": "whitening tol max_iter",
    "picard": "whitening constraint tol max_iter",
    "hj": "whitening hj_f hj_g tol max_iter",
    "adaptive": "whitening tol max_iter",
    "spectral": "whitening frame tol max_iter",
    "auxiva": "frame tol max_iter",
    "ilrma": "frame tol max_iter",
    "room": "frame dereverb tol max_iter",
    "sparse": "frame tol max_iter",
    "noisy": "tol max_iter",
    "pnl": "tol max_iter",
}
STATUS_FLAGS = "--overwrite --json -q --quiet"
READ_FLAGS = "--rate --encoding --transpose"
FIT_FLAGS = f"""-o --output -m --method --channels --positions {READ_FLAGS} -n --components --highpass
    --exclude --seed --whitening --contrast --alpha --orthogonalization --units --lag --segments --constraint
    --hj-f --hj-g --frame --dereverb --tol --max-iter --strict -v --verbose {STATUS_FLAGS}"""
COMMAND_FLAGS = {
    "separate": f"{FIT_FLAGS} --scale --format --html",
    "batch": f"""{FIT_FLAGS} --scale --format --html -j --jobs --include --skip-existing --match --joint
        --scheduler""",
    "clean": f"{FIT_FLAGS} --remove --keep --like --artefacts --mains --model --model-id",
    "debleed": f"-o --output --dereverb --html --strict {STATUS_FLAGS}",
    "apply": f"-o --output {READ_FLAGS} --format --html --strict {STATUS_FLAGS}",
    "stream": """--model --remove --keep -n --components --latency --save --overwrite --channels --rate --raw
        -q --quiet""",
    "export": f"-o --output {STATUS_FLAGS}",
    "view": STATUS_FLAGS,
    "mix": f"-o --output --matrix --sensors --snr --delay --response --seed {STATUS_FLAGS}",
    "score": "-r --reference --matrix --bss-eval --min-sdr --json",
    "methods": "--json",
}
RECORD_KEYS = {
    "method": "name assumes choose_when options reduces exceeds_channels most_channels model",
    "source": """name gain channel label reason rate_per_minute subject variance_explained kurtosis
        negentropy estimated_sir_db reliable stability""",
    "warning": "code message",
    "skipped": "what why",
    "track": "file channel name state bleed_before_db bleed_after_db",
}
CLEAN_KEYWORDS = {"remove": [1], "keep": [1], "like": "EOG", "mains": True, "artefacts": ["eye"]}


@pytest.mark.parametrize("kind", MODEL_ARRAYS)
def test_save_result_writes_released_array_keys(kind):
    (directory,) = REPOSITORY_ROOT.glob(f"tests/stored/*/{kind}")
    storage.save_result(Path(), *storage.load_result(directory))

    with np.load("model.npz") as written, np.load(directory / "model.npz") as stored:
        assert set(written) == {"unmixing", *(f"front_{name}" for name in MODEL_ARRAYS[kind].split())}
        for key in stored:
            np.testing.assert_array_equal(written[key], stored[key])


def test_methods_json_lists_released_methods_options_and_keys():
    records = {record["name"]: record for record in parse_json_lines(run_command("methods --json"))}

    for name, options in METHOD_OPTIONS.items():
        assert set(records[name]) >= set(RECORD_KEYS["method"].split())
        assert set(records[name]["options"]) >= set(options.split())


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_command_accepts_released_flags(command):
    flags = {flag for parameter in cli_group.commands[command].params for flag in parameter.opts}

    assert flags >= set(COMMAND_FLAGS[command].split())


def test_separation_report_has_released_record_keys(true_sources):
    mixture = true_sources @ MIXING.T
    columns = dict(zip("abc", mixture.T, strict=True))
    columns |= {"time": np.arange(len(mixture)) / 250, "duplicate": mixture[:, 0]}
    document = json.loads(json.dumps(icasep.separate(columns, "fastica").report))

    assert set(document["sources"][0]) >= set(RECORD_KEYS["source"].split())
    assert list(document["warnings"][0]) == RECORD_KEYS["warning"].split()
    assert list(document["input"]["skipped"][0]) == RECORD_KEYS["skipped"].split()


def test_debleed_report_has_released_track_keys():
    run_command("debleed -o out", *REPOSITORY_ROOT.glob("sample_data/podcast/*.wav"))

    assert set(read_report("out")["tracks"][0]) >= set(RECORD_KEYS["track"].split())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::icasep.CleaningWarning")
@pytest.mark.parametrize("keyword", CLEAN_KEYWORDS)
def test_clean_accepts_released_keyword(keyword):
    signals = edfio.read_edf(REPOSITORY_ROOT / "sample_data/eeg.edf").signals
    columns = {signal.label: signal.data for signal in signals}
    options = {keyword: CLEAN_KEYWORDS[keyword]}
    _, summary = icasep.clean(columns, method="fastica", sample_rate=128, return_summary=True, **options)

    assert summary["mains" if keyword == "mains" else "removed"]
