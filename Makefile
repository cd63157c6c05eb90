# Each target installs what it needs into .venv, and again after pyproject.toml changes.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick lint bench
# Targets share one environment, and timings need the machine to themselves.
.NOTPARALLEL:

demo: .venv/.base
	$(BIN)/icasep separate sample_data/cocktail.wav -o separated/demo --overwrite --html
	$(BIN)/icasep score separated/demo --reference sample_data/cocktail_sources --min-sdr 40

test: .venv/.with-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-quick: .venv/.with-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m "not slow"

lint: .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict icasep
	$(BIN)/lint-imports

# make bench BENCH_ARGS="--quick", or "--data DIR --eeg FILE" to use your own recordings.
bench: .venv/.with-bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

# From scratch, so that a dependency dropped from pyproject.toml is gone here too.
.venv/.base: pyproject.toml
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.with-%: .venv/.base
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
