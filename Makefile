PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-fast check wheel-check

demo: $(VENV)/installed  ## Search the built-in digits under a size constraint, and export the best model to demo/model
	$(BIN)/evocnn search digits --max-params 3k --candidates 24 --out demo/run --resume
	$(BIN)/evocnn export demo/run --out demo/model

test: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

test-fast: $(VENV)/installed-dev  ## Without real training
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

check: $(VENV)/installed-dev  ## Style, types and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check:  ## The main job, from the built wheel and outside this directory
	.ci/wheel-check $(PYTHON)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/installed
