VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt

.PHONY: install demo test lint benchmark sweep lock

install: .venv/installed
	@$(BIN)/python -m compileall -q src/fullcount flows tasks params data_contracts

.venv/installed: .python-version pyproject.toml constraints.txt
	test -x $(BIN)/uv && $(BIN)/python -V | grep -qF ' $(VERSION).' || \
		{ $(PYTHON) -m venv --clear .venv && $(BIN)/python -m pip install --quiet uv; }
	$(INSTALL) -e '.[test,lint]'
	touch $@

demo: install
	$(BIN)/fullcount demo

test: install
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(INSTALL) -e '.[benchmark]'
	$(BIN)/python benchmarks/fit.py
	$(BIN)/python benchmarks/selection.py
	$(BIN)/python benchmarks/selection.py --census --skip peers first-run

sweep: install
	$(INSTALL) -e '.[benchmark]'
	$(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/imputation_network.py
	$(BIN)/python benchmarks/imputation_scale.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/sweep.py $(SWEEP)

lock: install
	$(BIN)/uv pip compile --quiet --universal --upgrade --python-version $(VERSION) --all-extras \
		--no-header --no-annotate pyproject.toml -o constraints.txt
