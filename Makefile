PYTHON ?= python3
BIN := .venv/bin

CHAOS_JOBS ?= 2000
CHAOS_SEED ?= 1

.PHONY: demo test bench chaos kerberos lint

demo: .venv/installed
	$(BIN)/jobtrail demo

test: .venv/installed-test
	$(BIN)/pytest

# Needs root, for the HTCondor testbed. CI=1 makes it fail, not skip, without that.
chaos: .venv/installed-test
	CI=1 CHAOS_JOBS=$(CHAOS_JOBS) CHAOS_SEED=$(CHAOS_SEED) $(BIN)/pytest tests/daemon/test_chaos.py --timeout=0 -rP --show-capture=stdout

# Needs root too, and a quiet machine.
bench: .venv/installed-test
	$(BIN)/python -m tests.bench

# Needs a C compiler and Kerberos's headers, so the tests skip without it.
kerberos: .venv/installed-kerberos

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict monitor
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
