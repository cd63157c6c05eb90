"""`--help`, shell completion and `icasep methods`."""

import os
import subprocess
import sys

from helpers.commands import parse_json_lines, run_command, start_command

from icasep import registry
from icasep.cli import icasep


def test_help_has_examples_and_does_not_import_numpy():
    assert all("icasep " in command.help for name, command in icasep.commands.items() if name != "methods")
    code = (
        "import sys; from icasep.cli import icasep\n"
        "for name in icasep.commands: icasep([name, '--help'], standalone_mode=False)\n"
        "sys.exit(bool({'numpy', 'rich'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_shell_completion_lists_option_values():
    environment = {
        "_ICASEP_COMPLETE": "bash_complete",
        "COMP_WORDS": "icasep batch --contrast k",
        "COMP_CWORD": "3",
    }
    assert start_command("", env=os.environ | environment).communicate()[0].split() == [b"plain,kurtosis"]


def test_methods_lists_every_registered_method():
    assert [record["name"] for record in parse_json_lines(run_command("methods --json"))] == list(
        registry.METHODS
    )
    first_column = {line.split(" ")[0] for line in run_command("methods").stdout.splitlines()}
    assert first_column >= set(registry.METHODS)
