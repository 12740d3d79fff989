PYTHON ?= python3
DATA ?= ../shared/data
CASES ?= grader repetition tally bookkeeping diagnosis responses voting labels
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup demo test test-slow chaos lint bench

setup: $(READY)

demo: $(READY)
	$(BIN)/diagevo run smoke

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -m slow

chaos: $(READY)
	$(BIN)/python tests/chaos/campaign.py

bench: $(READY)
	for case in $(CASES); do $(BIN)/python benchmarks/$$case.py $(DATA) || exit; done

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml scripts/install_torch.sh
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("diagevo needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	sh scripts/install_torch.sh $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	@# On all cores, where pip would use one. A few packages ship templates that do not compile.
	$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib || true
	touch $@
