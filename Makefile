PYTHON ?= python3
BIN := .venv/bin
DEMO := $(BIN)/prdup --store .demo

.PHONY: demo test lint

demo: .venv/installed
	$(DEMO) index acme/shop --file examples/shop.jsonl
	$(DEMO) find acme/shop 812 -k 3

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/installed
