PYTHON ?= python3
BIN := .venv/bin

# More than there are cores, as most tests spend their time waiting.
WORKERS ?= $(shell echo $$((3 * $$(nproc) > 16 ? 16 : 3 * $$(nproc))))
# Each of these has a testbed of its own.
REAL_WORKERS ?= 4
CHAOS_JOBS ?= 2000
CHAOS_SEED ?= 1

.PHONY: demo test test-real bench chaos kerberos lint

demo: .venv/installed
	$(BIN)/jobtrail demo

# Needs neither root nor the network.
test: .venv/installed-test
	$(BIN)/pytest -m 'not real and not slow' --numprocesses $(WORKERS) --dist worksteal

# The other tests: real HTCondor, Slurm, systemd and packages, and the slow ones. Without root, the real ones skip.
test-real: .venv/installed-test
	$(BIN)/pytest -m 'real or slow' --numprocesses $(REAL_WORKERS) --dist loadgroup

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
