PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-llm lint

demo: .venv/installed
	$(BIN)/h3 generate "A red ball bounces to the right with a low tone" --model demo --seed 0 -o demo.mp4

test: lint .venv/installed-dev .venv/oracles
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile

test-llm: .venv/installed-dev
	$(BIN)/pytest -q -m llm tests/expansion

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/installed

# Tests compare h3 with a few of vllm-omni's source files. It stays off the import path, and needs no dependencies.
.venv/oracles: Makefile | $(BIN)/pip
	$(BIN)/pip install -q --no-deps --no-compile --upgrade --target $@ vllm-omni==0.32.0rc1
	touch $@
