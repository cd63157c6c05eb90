"""The entry point: signals during start-up, and argument expansion on Windows."""

import os
import sys
from pathlib import Path

import pytest
from helpers.commands import REPOSITORY_ROOT, requires_posix, start_command

from icasep import cli


@requires_posix
@pytest.mark.parametrize(
    ("module", "signal_name"), [("click", "SIGINT"), ("datetime", "SIGINT"), ("numpy", "SIGTERM")]
)
def test_signal_during_import_prints_one_line(true_sources, module, signal_name):
    Path("sitecustomize.py").write_text(
        "import signal, sys\n"
        f"sys.addaudithook(lambda event, args: event == 'import' and args[0] == {module!r} "
        f"and signal.raise_signal(signal.{signal_name}))"
    )
    process = start_command(
        "separate mix.wav", env=os.environ | {"PYTHONPATH": f"{Path.cwd()}:{REPOSITORY_ROOT}"}
    )
    assert (process.communicate(timeout=30)[1], process.returncode) == (b"Interrupted.\n", 130)


def test_windows_expands_paths_but_not_include_pattern(monkeypatch):
    for name in ("a.edf", "b.wav", "[b].wav"):
        Path(name).touch()
    calls = []
    monkeypatch.setattr(
        cli, "icasep", lambda arguments, **options: calls.append((arguments, options["windows_expand_args"]))
    )
    monkeypatch.setattr(cli, "gc", type("StubGc", (), {"set_threshold": id, "freeze": list}))
    monkeypatch.setattr(sys, "argv", ["icasep", "batch", "*.edf", "[b].wav", "--include", "*.edf"])
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    cli.main()
    assert calls == [(["batch", "a.edf", "[b].wav", "--include", "*.edf"], False)]
