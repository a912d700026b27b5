# Every target sets up .venv first. PIP_FLAGS reaches pip, such as an --index-url for another CUDA build.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install demo test test-exhaustive lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) -e '.[dev]'
	touch $@

demo: install
	PATH="$(abspath $(BIN)):$$PATH" bash examples/demo.sh out/demo

test: install
	$(BIN)/pytest -n 2 --dist worksteal

test-exhaustive: install
	$(BIN)/pytest -n 2 --dist worksteal --exhaustive

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p foldchunk
