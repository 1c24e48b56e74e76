PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := runs/demo

# Packages are installed uncompiled, which is quick. Without bytecode each command would start slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint benchmark costs

demo: $(VENV)/.has-product
	$(BIN)/wsms-keras train --model wsms_preresnet29 --data digits --out $(DEMO) --epochs 20 --zoom 0.5 2
	$(BIN)/wsms-keras export $(DEMO) --data digits --saved-model $(DEMO)/serving --tflite $(DEMO)/digits.tflite
	$(BIN)/wsms-keras evaluate $(DEMO) --data digits --scales --report $(DEMO)/report.html

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/.has-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.has-benchmark
	$(BIN)/python -m benchmarks.speed steps muon predictions

costs: $(VENV)/.has-product
	$(BIN)/python -m benchmarks.costs

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A stamp for each set of packages that has been installed.
$(VENV)/.has-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.$(if $(filter product,$*),,[$*])'
	touch $@
