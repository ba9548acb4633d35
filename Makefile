PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEED ?= 1
DELIVERIES ?= 10000
ROUNDS ?= 3
DATABASE ?= sqlite
SECONDS_EACH ?= 120
ENDS ?= oldest newest
MATRIX ?= $(VENV)-matrix
TESTS ?= -n 4

.PHONY: demo test test-long ready-to-test matrix fuzz chaos lint docs bench

demo: $(VENV)/.core
	@$(BIN)/onceper demo

test: lint ready-to-test
	$(BIN)/pytest -q -n 4 -m "not long"

test-long: ready-to-test
	$(BIN)/pytest -q -n 4 -m long

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the source anew.
ready-to-test: $(VENV)/.dev
	@$(BIN)/python -m tests.programs
	@$(BIN)/python -m compileall -q src tests examples

# The tests on the oldest and the newest Python, PostgreSQL and libraries. TESTS holds pytest's arguments.
matrix:
	$(PYTHON) -m tests.matrix $(ENDS) --folder $(MATRIX) --tests $(TESTS)

# Damaged inputs for each parser. PARSERS may name some of them.
fuzz: $(VENV)/.dev
	$(BIN)/python -m tests.fuzz $(PARSERS) --seconds $(SECONDS_EACH) --seed $(SEED)

# DATABASE is sqlite, postgres or pgbouncer. The run starts its own.
chaos: ready-to-test
	$(BIN)/python -u -m tests.chaos --database $(DATABASE) --seed $(SEED) --deliveries $(DELIVERIES) --rounds $(ROUNDS)

bench: $(VENV)-bench/.peers
	@$(VENV)-bench/bin/python -m tests.programs
	$(VENV)-bench/bin/python -m bench.compare

docs: $(VENV)/.dev
	$(BIN)/mkdocs build

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.core

# The peers get an environment of their own, since they are no dependency of ours.
$(VENV)-bench/.peers: pyproject.toml bench/peers.txt
	$(PYTHON) -m venv $(VENV)-bench
	$(VENV)-bench/bin/python -m pip install --quiet --editable '.[postgres,redis]' pytest --requirement bench/peers.txt
	@touch $@
