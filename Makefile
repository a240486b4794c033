PYTHON ?= python3
BIN = .venv/bin
PYTEST = $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal --benchmark-disable -ra

.PHONY: bench test quick lint compiled gpu-kit

bench: .venv/installed-base
	$(BIN)/pytest --benchmark-only $(ARGS)

test: compiled
	$(PYTEST) $(ARGS)

quick: compiled
	$(PYTEST) -m "not slow" $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

gpu-kit: .venv/installed-base
	$(BIN)/python tests/gpu/kit/build.py dist/gpu-kit $(ARGS)

# The tests start hundreds of processes. Where Python is told to write no bytecode, each would compile tazza again.
compiled: .venv/installed-dev
	$(BIN)/python -m compileall -q engine bench tests/support

.venv/installed-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed-base

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tazza needs Python 3.11 or newer; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
