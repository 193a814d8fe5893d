# Each target sets up the environment that it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
BUILD_INPUTS := pyproject.toml setup.py $(shell find src -name "*.[ch]")

.PHONY: demo test lint test-integration test-gpu benchmarks

demo: $(VENV)/.demo
	$(BIN)/twinrun demo

test: lint
	$(BIN)/pytest --ignore tests/integration --numprocesses auto --maxprocesses 8

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Servers, clusters, a browser and downloaded models. Needs Debian's packages, so root or sudo.
test-integration: $(VENV)/.integration
	.ci/install-system-packages
	$(BIN)/pytest tests/integration --numprocesses 2 --dist loadfile --durations 10

# Needs a CUDA build of torch and a GPU. `make test` runs the same tests on the CPU.
test-gpu: $(VENV)/.test
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit(f'no GPU: torch {torch.__version__} finds no CUDA device')"
	TWINRUN_TEST_DEVICE=cuda $(BIN)/pytest tests/gpu --numprocesses 4 -rxs --durations 5

# One of them: make benchmarks ONLY=compare
ONLY ?= compare shards files yardstick judges engine engine_onnx_tests locate locate_torch bisect trace gate launchers pages
benchmarks: $(VENV)/.integration
	for name in $(ONLY); do $(BIN)/python -m benchmarks.$$name || exit; done

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	touch $@

$(VENV)/.package: $(VENV)/.pip $(BUILD_INPUTS)
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.demo $(VENV)/.test $(VENV)/.integration: $(VENV)/.%: $(VENV)/.package
	$(INSTALL) --group $*
	touch $@
