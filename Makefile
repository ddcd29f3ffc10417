# `make run` and `make test` set up all that they need, in a virtual environment of their own.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/dev

BIN := $(abspath $(VENV))/bin
# Python compiles the few modules that get imported, in far less time than pip takes for all.
PIP := "$(BIN)/python" -m pip install --quiet --no-compile
BUILD_REQUIRES := import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\n')

export PATH := $(BIN):$(PATH)
# The tests start Python hundreds of times, and each start would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

PYTEST := python -m pytest --numprocesses=auto --dist=worksteal
QUICK_TESTS ?= tests/core/graph $(patsubst %,tests/core/test_%.py,dispatch elementwise errors nn shapes)

.PHONY: run test quick lint lint-sources install gpu-bundle clean

run: install
	ferrule run --device custom:npu

test: install $(VENV)/.test
	$(PYTEST) $(PYTEST_ARGS)

# For use while working: the linters, with clang-tidy on uncommitted sources alone, and the core tests.
quick: lint-sources
	python tools/tidy.py --uncommitted $(BUILD) build/test-plugins
	$(PYTEST) --quiet --exitfirst $(QUICK_TESTS)

lint: lint-sources
	python tools/tidy.py $(BUILD) build/test-plugins

lint-sources: install $(VENV)/.test $(VENV)/.lint
	ruff check
	ruff format --check
	mypy
	lint-imports --no-cache
	python tools/check_headers.py
	python tools/check_abi.py
	git ls-files -z '*.c' '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror
	cmake --log-level=WARNING -GNinja -S tests/plugins/sources -B build/test-plugins

# Edits to Python take effect at once, and those to C or C++ at the next `make`.
install: $(VENV)/.build
	$(PIP) --no-build-isolation --config-settings=build-dir=$(BUILD) --editable .

# One file that checks ferrule-cuda on a machine with a GPU. See plugins/cuda/README.md.
gpu-bundle: $(VENV)/.build
	python tools/gpu_bundle.py

clean:
	rm -rf build dist

$(VENV)/.build: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	"$(BIN)/python" -c "$(BUILD_REQUIRES)" > $(VENV)/build-requirements.txt
	$(PIP) 'cmake>=3.26' ninja --requirement $(VENV)/build-requirements.txt
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.build
	$(PIP) --group $*
	touch $@
