PYTHON ?= python3
BIN := .venv/bin
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11
# The lock without the dev tools. It is in the package, for images and Dataflow workers.
PINS := pipeline/cloud/container/requirements

.PHONY: install demo test test-slow lint lock

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode -r requirements.lock -e .
	touch $@

demo: install
	$(BIN)/python examples/demo.py out/demo

# JAX has an environment of its own, where it does not slow each import of TensorFlow.
.venv/readers/installed: examples/readers/requirements.txt .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/readers
	$(BIN)/uv pip install --quiet --python .venv/readers -r $<
	touch $@

test: install .venv/readers/installed
	$(BIN)/pytest -n auto --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(COMPILE) --extra dev pyproject.toml -o requirements.lock
	$(COMPILE) -c requirements.lock pyproject.toml -o $(PINS).txt
	$(COMPILE) -c requirements.lock --extra gpu pyproject.toml -o $(PINS)-gpu.txt
