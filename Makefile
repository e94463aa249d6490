# Every target sets up what it needs, in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(abspath $(VENV))/bin
CUDA_VENV ?= .venv-cuda
CUDA_TORCH ?= torch==2.14.1 torchvision==0.29.1
OLDEST_VENV ?= .venv-oldest
OLDEST_TORCH ?= torch==2.10.0
CUDA_TOOLS := $(abspath build/cuda-tools)
INSTALLED_PYTHON := $(shell command -v $(PYTHON))
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint ci check-full build bench clean
.PHONY: check-oldest check-cuda test-native test-sanitized gpu-check

demo: build
	$(BIN)/ordinal-ext demo

test: build
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	git ls-files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs $(BIN)/clang-format --dry-run --Werror
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

ci: lint test test-native check-cuda test-sanitized

check-full: ci check-oldest $(CUDA_VENV)/.installed
	$(MAKE) -sC python_tests/native arm no-avx
	PATH="$(CUDA_TOOLS)/nvidia/cu13/bin:$$PATH" $(BIN)/python -m tools.sweep --build-only 90
	$(CUDA_VENV)/bin/python -m pytest -q -m slow

# The quick tests under the oldest torch and libraries that we support, on a library built with its headers.
check-oldest: $(OLDEST_VENV)/.installed
	ORDINAL_EXT_CUDA=off PATH="$(abspath $(OLDEST_VENV))/bin:$$PATH" \
		python setup.py -q build_ext --inplace --force --build-temp build/oldest
	OMP_NUM_THREADS=1 $(OLDEST_VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# The CPU kernels and the QP solver, on random shapes.
test-native:
	$(MAKE) -sj2 -C python_tests/native sanitized

# What nvcc can show without a GPU.
check-cuda: export PATH := $(CUDA_TOOLS)/nvidia/cu13/bin:$(PATH)
check-cuda: TORCH_HEADERS = $(shell $(BIN)/python -c 'import torch; print(*torch.__path__)')/include
check-cuda: build $(CUDA_TOOLS)/.installed
	$(BIN)/python -m tools.kernel_resources
	$(CXX) -std=c++17 -fsyntax-only -fvisibility=hidden -Icsrc \
		-DUSE_CUDA -DTORCH_TARGET_VERSION=0x020a000000000000 \
		-isystem $(TORCH_HEADERS) -isystem $(CUDA_TOOLS)/nvidia/cu13/include csrc/binding/cuda.cpp
	$(MAKE) -sC python_tests/cuda_emulator layouts TORCH_HEADERS=$(TORCH_HEADERS) TOOLS=$(CUDA_TOOLS)

# Python is not built with ASan, so its runtime is preloaded, with the one that throws exceptions.
test-sanitized: build
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --capture=sys -rf \
		python_tests/ops python_tests/cuda_emulator -k emulator -m 'not slow and not gpu'

# Installs nothing: it runs where there is a GPU, perhaps offline.
gpu-check:
	$(INSTALLED_PYTHON) -m tools.gpu_check

# Installing also builds, so compile only if the sources are newer than the last build of either kind.
build: $(VENV)/.installed
	test -z "$$(find setup.py csrc -newer build/.built 2>&1)" || \
		{ $(BIN)/python setup.py -q build_ext --inplace && touch build/.built; }

bench: build
	$(BIN)/python -m benchmarks.suite --results build/results

clean:
	rm -rf build dist ordinal_ext/*.so

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q 'pip>=25.1'
	$(BIN)/python -m pip install -q '$(TORCH)' --group build --group test --group lint
	$(BIN)/python -m pip install -q --no-build-isolation -e '.[formats]'
	mkdir -p build && touch $@ build/.built

$(CUDA_VENV)/.installed: pyproject.toml
	test -x $(CUDA_VENV)/bin/python || $(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install -q 'pip>=25.1'
	$(CUDA_VENV)/bin/python -m pip install -q $(CUDA_TORCH) --group build --group test --group experiments
	ORDINAL_EXT_CUDA=off $(CUDA_VENV)/bin/python -m pip install -q --no-build-isolation -e '.[formats,vision]'
	touch $@

$(OLDEST_VENV)/.installed: pyproject.toml
	test -x $(OLDEST_VENV)/bin/python || $(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python -m pip install -q 'pip>=25.1'
	$(OLDEST_VENV)/bin/python -m pip install -q '$(OLDEST_TORCH)' --group build --group test --group oldest
	ORDINAL_EXT_CUDA=off $(OLDEST_VENV)/bin/python -m pip install -q --no-build-isolation -e '.[formats]'
	touch $@

$(CUDA_TOOLS)/.installed: pyproject.toml | $(VENV)/.installed
	$(BIN)/python -m pip install -q --no-deps --upgrade --target $(CUDA_TOOLS) --group cuda-tools
	touch $@
