PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install -q

# Tests start many Python processes, and each would otherwise compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

# glibc would hand each freed tensor's pages back, and fault them in again for the next.
KEEP_FREED := MALLOC_MMAP_THRESHOLD_=268435456 MALLOC_TRIM_THRESHOLD_=536870912

.PHONY: demo install-dev test pytest test-llm lint

demo: .venv/installed
	$(BIN)/h3 generate "A red ball bounces to the right with a low tone" --model demo --seed 0 -o demo.mp4

install-dev: .venv/installed-dev .venv/oracles

test: lint pytest

# One process collects first, or every worker would compile the same imports. tests/conftest.py shares the files out.
pytest: install-dev
	-$(BIN)/pytest --collect-only >/dev/null
	OMP_NUM_THREADS=1 $(KEEP_FREED) $(BIN)/pytest -q -n auto --no-loadscope-reorder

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
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e ".[dev]"
	touch $@ .venv/installed

# Tests compare h3 with a few of vllm-omni's source files. It stays off the import path, and needs no dependencies.
.venv/oracles: Makefile | $(BIN)/pip
	$(INSTALL) --no-deps --no-compile --upgrade --target $@ vllm-omni==0.32.0rc1
	touch $@
