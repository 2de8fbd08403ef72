PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test widths calibrate lint benchmark

demo: $(VENV)/.ready
	$(BIN)/python examples/penguins.py

test: $(VENV)/.ready
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4

widths:
	for width in 2 4 8; do PPL_VECTOR_WIDTH=$$width $(MAKE) test || exit 1; done

calibrate: $(VENV)/.ready
	$(BIN)/python -m tests.calibration 1000

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.ready
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
