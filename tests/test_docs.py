import re
import shlex
import shutil
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import soundfile
from helpers.commands import MIXING, REPOSITORY_ROOT, SAMPLE_RATE, compute_correlations, read_csv, run_command
from helpers.multitrack import generate_conversation
from scipy.signal import find_peaks

from icasep import registry, separate
from icasep.cli import icasep


def read_page(name):
    return (REPOSITORY_ROOT / name).read_text("utf-8")


def extract_code(language, text):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.S))


def run_commands(text):
    shutil.copytree(REPOSITORY_ROOT / "sample_data", "sample_data")
    commands = extract_code("sh", text).splitlines()
    assert commands
    for program, *arguments in map(shlex.split, commands):
        assert program == "icasep"
        run_command("", *arguments)


def read_section(name, heading):
    return read_page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_readme_first_command_writes_documented_files():
    shutil.copytree(REPOSITORY_ROOT / "sample_data", "sample_data")
    install, first = extract_code("sh", read_page("README.md")).splitlines()[:2]
    run_command("", *shlex.split(first)[1:])

    assert install == "pip install ."
    assert len(list(Path("separated/cocktail").glob("source_*.wav"))) == 3
    assert Path("separated/cocktail/report.html").exists()


@pytest.mark.slow
def test_ci_job_example_passes():
    job = read_section("docs/commands.md", "`score`")

    assert [line.split()[1] for line in extract_code("sh", job).splitlines()[:3]] == [
        "mix",
        "separate",
        "score",
    ]
    run_commands(job)


def test_debleed_example_removes_crosstalk():
    run_commands(read_page("docs/tracks.md"))
    direct, recorded, cleaned = (
        soundfile.read(f"{directory}/guest.wav")[0]
        for directory in ("sample_data/podcast_sources", "sample_data/podcast", "separated/podcast")
    )

    assert np.var(cleaned - direct) < 0.01 * np.var(recorded - direct)


@pytest.mark.slow
def test_call_recipe_removes_echo():
    local, far = 0.03 * generate_conversation(2, 20)
    echo_path = np.random.default_rng(0).normal(size=400) * np.exp(-np.arange(400) / 80)
    echo = 0.05 * np.convolve(far, np.pad(echo_path, (SAMPLE_RATE // 5, 0)))[: len(far)]
    soundfile.write("microphone.wav", local + echo, SAMPLE_RATE)
    soundfile.write("loudspeaker.wav", far, SAMPLE_RATE)
    Path("microphone.wav").copy("local.wav")
    Path("loudspeaker.wav").copy("remote.wav")
    run_commands(read_page("docs/recipes.md").split("## Transcribe")[0])

    for path in ("no_echo/microphone.wav", "call/local.wav"):
        assert np.var(soundfile.read(path)[0] - local) < 0.03 * np.var(echo)
    assert not Path("no_echo/loudspeaker.wav").exists()


def test_transcription_recipe_prints_each_active_segment(monkeypatch, capsys):
    recipe = read_section("docs/recipes.md", "Transcribe a meeting by speaker")
    run_commands(recipe)
    transformers = ModuleType("transformers")
    transformers.pipeline = lambda *_: lambda samples, **_: {"text": str(len(samples))}
    monkeypatch.setitem(sys.modules, "transformers", transformers)
    exec(extract_code("python", recipe), {})

    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert {speaker for _, speaker, _ in rows} == {"source_01:", "source_02:"}
    assert all(int(sample_count) > 0 for *_, sample_count in rows)


def test_python_examples_run():
    shutil.copytree(REPOSITORY_ROOT / "sample_data", "sample_data")
    exec(extract_code("python", read_page("docs/python.md").split("\n## MNE\n")[0]), namespace := {})

    assert namespace["without_the_first"].shape == namespace["x"].shape
    assert namespace["summary"]["removed"][0]["number"] == 1


@pytest.mark.slow
def test_mne_example_removes_blinks():
    pytest.importorskip("mne")
    shutil.copytree(REPOSITORY_ROOT / "sample_data", "sample_data")
    exec("import icasep\n" + extract_code("python", read_section("docs/python.md", "MNE")), namespace := {})

    for name in ("cleaned", "without_blinks"):
        assert namespace[name].get_data("Fp1").std() < 0.9 * namespace["raw"].get_data("Fp1").std()


def test_architecture_example_adds_working_method(true_sources, monkeypatch):
    module, row = re.findall(r"```python\n(.*?)```", read_page("docs/architecture.md"), re.S)
    exec(module, vars(fobi := ModuleType("fobi")))
    monkeypatch.setitem(sys.modules, "icasep.ica.methods.fobi", fobi)
    monkeypatch.setitem(registry.METHODS, "fobi", eval(f"{{{row}}}", vars(registry))["fobi"])

    assert (
        np.abs(compute_correlations(true_sources, separate(true_sources @ MIXING.T, "fobi").sources))
        .max(1)
        .min()
        > 0.9
    )


def test_links_resolve():
    for path in [
        *REPOSITORY_ROOT.glob("*.md"),
        REPOSITORY_ROOT / "sample_data/README.md",
        *REPOSITORY_ROOT.glob("docs/*.md"),
    ]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", read_page(path)):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", read_page(target).lower(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
                ], path.name


def test_readme_lists_every_page():
    table = read_section("README.md", "Documentation")

    assert [
        path.name for path in REPOSITORY_ROOT.glob("docs/*.md") if f"(docs/{path.name})" not in table
    ] == []


def test_architecture_lists_checked_layers():
    contract = tomllib.loads(read_page("pyproject.toml"))["tool"]["importlinter"]["contracts"][0]
    layers = read_section("docs/architecture.md", "Layers")
    first_cells = re.findall(r"^\| (`.*?) \|", layers, re.M)

    assert [" : ".join(re.findall(r"`(\w+)", cell)) for cell in first_cells] == contract["layers"]


def test_architecture_entry_points_exist():
    table = read_section("docs/architecture.md", "Where the algorithms are")
    rows = re.findall(r"\| `(\S+)\.py` \| `(\w+)` \|", table)

    assert len(rows) > 10
    for path, name in rows:
        module = import_module(f"icasep.{path.replace('/', '.')}")
        assert getattr(module, name).__module__ == module.__name__


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tables", "batch"])
def test_shell_examples_run(name):
    run_commands(read_page(f"docs/{name}.md"))


@pytest.mark.slow
def test_eeg_examples_run_and_keep_foetal_heartbeat():
    run_commands(read_page("docs/eeg.md"))
    sources = read_csv("separated/foetal/sources.csv")[:, 1:]
    beat_counts = [
        len(find_peaks(source, height=max(source.max() / 2, 3), distance=50)[0])
        for source in np.abs(sources.T)
    ]
    correlations = np.abs(compute_correlations(sources, read_csv("separated/foetal.only.csv")[:, 1:5])).max(1)

    assert 6 * beat_counts[0] == pytest.approx(78, abs=6)
    assert correlations[0] < 0.1
    assert any(
        abs(6 * count - 138) <= 6 and correlation > 0.4
        for count, correlation in zip(beat_counts, correlations, strict=True)
    )


def test_command_reference_lists_every_flag():
    text = read_page("docs/commands.md")
    for name, command in icasep.commands.items():
        flags = [flag for option in command.params for flag in option.opts if flag.startswith("-")]
        assert f"## `{name}`" in text
        assert [flag for flag in flags if not re.search(rf"`{flag}[ `]", text)] == []
