PYTHON ?= python3
BIN := .venv/bin

# Tests start many Python processes, and each would otherwise compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install-dev test pytest test-llm lint

demo: .venv/installed
	$(BIN)/h3 generate "A red ball bounces to the right with a low tone" --model demo --seed 0 -o demo.mp4

install-dev: .venv/installed-dev .venv/oracles

test: lint pytest

# tests/conftest.py orders the files, the slowest first.
pytest: install-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile --no-loadscope-reorder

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
	$(BIN)/pip install -q $(PIP_FLAGS) -e ".[dev]"
	touch $@ .venv/installed

# Tests compare h3 with a few of vllm-omni's source files. It stays off the import path, and needs no dependencies.
.venv/oracles: Makefile | $(BIN)/pip
	$(BIN)/pip install -q --no-deps --no-compile --upgrade --target $@ vllm-omni==0.32.0rc1
	touch $@
