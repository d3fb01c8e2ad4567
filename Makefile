PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-oldest lint bench

install: .venv/.test

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[test]'
	@touch $@ .venv/.product

demo: .venv/.product
	$(BIN)/spangate demo

test: install
	$(BIN)/pytest --quiet --numprocesses auto

# The tests that lean on OpenTelemetry or openai, with the oldest releases that pyproject.toml allows.
.venv/oldest/.test: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[judge]' hypothesis pytest \
		$$(grep -oE '(opentelemetry-[a-z-]+|openai)>=[0-9.]+' pyproject.toml | sed 's/>=/==/')
	@touch $@

test-oldest: .venv/oldest/.test
	.venv/oldest/bin/pytest --quiet tests/scoring/judge/test_judge.py \
		$(patsubst %,tests/tracing/test_%.py,concurrency otlp_sender providers runs sampling) \
		tests/otlp/test_destination.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ONLY)
