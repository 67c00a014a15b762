PYTHON ?= python3
BIN := .venv/bin
# The uv on PATH, or else a private copy that the first build installs.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python \
	--constraint constraints.txt --editable

.PHONY: demo test lint gpu-check lock

demo: .venv/installed
	$(BIN)/gcnkit demo

# Threads that wait for a busy core spin, so each worker has one, and those of the tests that ask
# for more sleep while they wait.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/installed-dev
	$(BIN)/python benchmarks/gpu_check.py

lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-annotate \
		--custom-compile-command "make lock" --output-file constraints.txt pyproject.toml

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
