PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	rm -rf .venv/demo
	$(BIN)/lotnext simulate --preset city --out .venv/demo/city.txt
	$(BIN)/lotnext train .venv/demo/city.txt --out .venv/demo/run --epochs 12
	@echo "These figures are from a simulated city."

test: install
	$(BIN)/pytest -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
