# Every target sets up .venv first. PIP_FLAGS reaches pip. For another CUDA build, install PyTorch there first.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install bytecode demo test test-exhaustive test-oldest test-newest lint gpu-report gpu-rehearsal

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) -e '.[dev]'
	touch $@

demo: install
	PATH="$(abspath $(BIN)):$$PATH" bash examples/demo.sh out/demo

# The tests start hundreds of processes. Where PYTHONDONTWRITEBYTECODE is set, each would compile the source again.
bytecode: install
	$(BIN)/python -m compileall -q foldchunk kernels benchmarks configs tests

test: bytecode
	$(BIN)/pytest -n 2 --dist worksteal

test-exhaustive: bytecode
	$(BIN)/pytest -n 2 --dist worksteal --exhaustive

# The ends of the ranges in pyproject.toml, in 6 GB each. Between them, these tests use every dependency.
ENDS ?= build/versions
END_TESTS ?= tests/inputs tests/outputs tests/comparing tests/search tests/weights tests/cli tests/test_locks.py \
	tests/test_api.py tests/engine/test_stored_formats.py tests/bench/test_sweeps.py tests/device/test_kernel_cache.py \
	tests/kernels/test_numerics.py tests/kernels/test_cpu.py tests/kernels/test_compilation.py
REQUIREMENTS = import tomllib; file = tomllib.load(open("pyproject.toml", "rb")); project = file["project"]; \
	print(*file["build-system"]["requires"], *project["dependencies"], *project["optional-dependencies"]["relax"], sep="\n")
BOUND_oldest = ==
BOUND_newest = >=

test-oldest test-newest: test-%:
	$(PYTHON) -m venv $(ENDS)/$*
	$(PYTHON) -c '$(REQUIREMENTS)' | sed 's/>=/$(BOUND_$*)/' >$(ENDS)/$*/requirements.txt
	$(ENDS)/$*/bin/pip install $(PIP_FLAGS) --upgrade -r $(ENDS)/$*/requirements.txt pytest hypothesis modelcif zstandard
	$(ENDS)/$*/bin/pip install $(PIP_FLAGS) --no-build-isolation --no-deps -e .
	$(ENDS)/$*/bin/python -m pytest $(END_TESTS) $(PYTEST_FLAGS)

# For whoever has a card. Deadlines hold it to ten minutes, and its last line names the one file to send.
gpu-report: bytecode
	$(BIN)/python -m benchmarks.gpu_report out/gpu-report --part folds

gpu-rehearsal: bytecode
	$(BIN)/python -m tests.stand_in $(BIN)/python -m benchmarks.gpu_report out/gpu-rehearsal --part folds --tiny

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p foldchunk
