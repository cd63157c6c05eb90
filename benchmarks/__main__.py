"""Run every benchmark, each in a separate process. --positions FILE is passed to eeg only."""

import argparse
import subprocess
import sys

from benchmarks.harness import create_parser

# The benchmarks that accept the options of `create_parser`.
STANDARD_BENCHMARKS = (
    "speed",
    "command",
    "accuracy",
    "eeg",
    "artefacts",
    "foetal",
    "verdict",
    "models",
    "tracks",
    "live",
)
QUICK_TABLE_ROW_COUNT = 50_000


def main():
    eeg_parser = argparse.ArgumentParser(add_help=False)
    eeg_parser.add_argument("--positions")
    _, common_arguments = eeg_parser.parse_known_args()
    options = create_parser(__doc__).parse_args(common_arguments)

    arguments_by_benchmark = dict.fromkeys(STANDARD_BENCHMARKS, common_arguments)
    arguments_by_benchmark["eeg"] = sys.argv[1:]
    if options.quick:
        arguments_by_benchmark["tables"] = [str(QUICK_TABLE_ROW_COUNT)]
    else:
        arguments_by_benchmark |= {"tables": [], "batch": []}

    failed_names = []
    for name, arguments in arguments_by_benchmark.items():
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
            failed_names.append(name)
    return f"Failed: {', '.join(failed_names)}" if failed_names else 0


if __name__ == "__main__":
    sys.exit(main())
