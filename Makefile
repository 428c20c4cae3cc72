PYTHON ?= python3
WHEELS ?= $(HOME)/.cache/lotnext-pyg/wheels
BIN := .venv/bin
SPARSE := torch-scatter torch-sparse
# The workers keep torch's threads, so that the parallel kernels are tested. Idle threads must then not spin.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q --numprocesses 2 --dist worksteal

.PHONY: install demo test test-sparse lint

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python examples/demo.py

test: install
	$(PYTEST)

# The extensions go in a folder of their own, so that `make test` still runs without them.
test-sparse: .venv/sparse/installed
	LOTNEXT_REQUIRE_SPARSE=1 PYTHONPATH=.venv/sparse $(PYTEST) tests/nn tests/models tests/test_examples.py -k 'not papers_study'

# They compile against the installed torch, which takes minutes, so the wheels are kept for each version of it.
.venv/sparse/installed: .venv/installed
	$(BIN)/pip install --quiet 'setuptools>=70.1' ninja
	wheels="$(WHEELS)/$$($(BIN)/python -c 'import torch; print(torch.__version__)')" && \
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip wheel --quiet --no-build-isolation --no-deps --no-cache-dir \
		--constraint constraints.txt --find-links "$$wheels" --wheel-dir "$$wheels" $(SPARSE) && \
	$(BIN)/pip install --quiet --no-index --no-deps --upgrade --constraint constraints.txt \
		--find-links "$$wheels" --target .venv/sparse $(SPARSE)
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
