"""Speed and accuracy benchmarks against other tools. Run them from the repository root:

python -m benchmarks [--quick]          all benchmarks, as `make bench` does
python -m benchmarks.speed --help       the options of one benchmark
"""
