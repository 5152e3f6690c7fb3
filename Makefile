PYTHON ?= python3
BIN := .venv/bin
# Python compiles the few modules that are used, which is much quicker than compiling them all.
INSTALL := $(BIN)/pip install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs kernels lint test

demo: .venv/installed
	$(BIN)/relkg demo

docs: .venv/installed-dev
	$(BIN)/sphinx-build -q -W -E docs/api build/api

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# The kernels compile while pip runs. Each process of the tests would otherwise compile them again.
kernels: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/relkg demo > /dev/null

test:
	$(MAKE) -j2 kernels lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -c constraints.txt -e .
	$(BIN)/python -c "import pyg_relkg.api.training, matplotlib.figure"
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) -c constraints.txt -e ".[dev]"
	touch $@
