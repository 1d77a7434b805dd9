# Each target makes the virtual environment that it needs, in .venv-VERSION.

# The path of a Python, or nothing. PYENV_VERSION lets pyenv offer a version that is installed but not selected.
python_path = $(shell PYENV_VERSION=$(1) python$(1) -c 'import sys; print(sys.executable)' 2>/dev/null)

# ONNX Runtime has no build for 3.15 yet, so the whole test suite needs 3.14. All else runs on either.
DEMO_VERSION := $(if $(call python_path,3.14),3.14,$(if $(call python_path,3.15),3.15,3.14))
BIN = .venv-3.14/bin
QUICK_TESTS = tests/formats/test_writing.py tests/metrics tests/images tests/stored tests/inference/test_scaling.py \
	tests/training/test_job.py::test_a_run_leaves_the_model_and_its_curves_and_nothing_else

# The test environments compile only the modules that they import, so those must be allowed to stay compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-3.15 gpu
.PRECIOUS: .venv-%/bin/pip

demo: .venv-$(DEMO_VERSION)/installed
	.venv-$(DEMO_VERSION)/bin/odtk demo

test: .venv-3.14/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal --durations 10

test-3.15: .venv-3.15/installed-test-core
	OMP_NUM_THREADS=1 .venv-3.15/bin/pytest $(QUICK_TESTS) -k 'not onnx'

# Every test and benchmark that needs a GPU. Where the libraries are installed already, run benchmarks/gpu.sh itself.
gpu: .venv-3.14/installed-benchmark
	PATH="$(CURDIR)/$(BIN):$$PATH" benchmarks/gpu.sh

.venv-%/bin/pip:
	$(if $(call python_path,$*),,$(error Install Python $* as python$*, such as with `pyenv install $*` or `uv python install $*`))
	$(call python_path,$*) -m venv .venv-$*

.venv-%/installed: pyproject.toml | .venv-%/bin/pip
	$(@D)/bin/pip install --quiet --editable .
	touch $@

.venv-3.14/installed-%: pyproject.toml | .venv-3.14/bin/pip
	$(@D)/bin/pip install --quiet --no-compile --editable '.[$*]'
	touch $@

.venv-3.15/installed-%: pyproject.toml | .venv-3.15/bin/pip
	$(@D)/bin/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
