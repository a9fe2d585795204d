BIN := .venv/bin

# A folder with rows.jsonl, schema.json and system.txt. docs/performance.md describes them.
DATA ?= $(firstword $(wildcard ../shared/data/e2e) examples/listings)

.PHONY: setup demo test test-long chaos lint docs bench

setup:
	@bash scripts/setup.sh

demo: setup
	@$(BIN)/python -m examples.demo

# One thread for each process's products: pools that share the cores only wait for each other.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

test: setup
	$(PYTEST) --dist loadfile -m "not long" $(ARGS)

test-long: setup
	$(PYTEST) -m long $(ARGS)

chaos: setup
	$(BIN)/python -m tests.chaos $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m scripts.reference

bench: setup
	$(BIN)/python -m benchmarks --data $(DATA) $(ARGS)
