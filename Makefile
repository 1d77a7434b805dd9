# Each target makes the virtual environment that it needs, in .venv.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test gpu

demo: .venv/installed
	$(BIN)/odtk demo

test: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest

# Every test and benchmark that needs a GPU.
gpu: .venv/installed-benchmark
	PATH="$(CURDIR)/$(BIN):$$PATH" benchmarks/gpu.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
