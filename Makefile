PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint docs

setup: .venv/.ready

.venv/.ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[train,openvino,litert,coreml,ray,s3,dev]"
	$(BIN)/python -m compileall -q src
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

docs: setup
	$(BIN)/mkdocs build --quiet

lint: setup
	$(BIN)/ruff check src tests benchmarks examples docs
	$(BIN)/ruff format --check src tests benchmarks examples docs
	$(BIN)/mypy
	$(BIN)/lint-imports
