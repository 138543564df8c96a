PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint

setup: .venv/.ready

.venv/.ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[train,openvino,litert,coreml,dev]"
	touch $@

demo: setup
	rm -rf demo
	$(BIN)/python examples/solar_cells.py demo
	cd demo && ../$(BIN)/fieldsight fit cells.csv --group module --normal functional --slice type
	cd demo && ../$(BIN)/fieldsight test
	cd demo && ../$(BIN)/fieldsight predict new -o decisions.csv

# Without the wait policy, torch's idle threads spin and starve the other worker.
test: setup
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check src tests benchmarks examples
	$(BIN)/ruff format --check src tests benchmarks examples
	$(BIN)/mypy
	$(BIN)/lint-imports
