# Every target sets up what it needs, in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(abspath $(VENV))/bin
CUDA_VENV ?= .venv-cuda
CUDA_TORCH ?= torch==2.14.1 torchvision==0.29.1
OLDEST_VENV ?= .venv-oldest
OLDEST_TORCH ?= torch==2.10.0
RELEASE_VENV ?= .venv-release
RELEASE_BIN := $(abspath $(RELEASE_VENV))/bin
CUDA_TOOLS := $(abspath build/cuda-tools)
INSTALLED_PYTHON := $(shell command -v $(PYTHON))
export PATH := $(BIN):$(PATH)
export ORDINAL_EXT_DATA ?= $(abspath ../shared/data)

JOBS := $(or $(MAX_JOBS),$(shell getconf _NPROCESSORS_ONLN))
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist worksteal
STABLE_ABI := -DTORCH_TARGET_VERSION=0x020a000000000000
torch_headers = $(shell $(1)/bin/python -c 'import torch; print(*torch.__path__)')/include

# Each part of `make check-full` is a target that can be run alone.
FULL := check-wheel check-oldest check-newest check-clang check-cross check-qemu test-sanitized \
	test-slow check-rehearsal check-workflow

.PHONY: demo test lint ci test-native check-cuda check-full $(FULL)
.PHONY: build wheel bench bench-clang gpu-check clean

demo: build
	$(BIN)/ordinal-ext demo

test: build
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	git ls-files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs $(BIN)/clang-format --dry-run --Werror
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

ci: lint test test-native check-cuda

check-full: ci $(FULL)

# The CPU kernels and the QP solver, on random shapes.
test-native:
	$(MAKE) -sj$(JOBS) -C python_tests/native sanitized

# What nvcc can show without a GPU.
check-cuda: export PATH := $(CUDA_TOOLS)/nvidia/cu13/bin:$(PATH)
check-cuda: TORCH_HEADERS = $(call torch_headers,$(VENV))
check-cuda: build $(CUDA_TOOLS)/.installed
	$(BIN)/python -m tools.kernel_resources
	$(CXX) -std=c++17 -fsyntax-only -fvisibility=hidden -Icsrc \
		-DUSE_CUDA $(STABLE_ABI) \
		-isystem $(TORCH_HEADERS) -isystem $(CUDA_TOOLS)/nvidia/cu13/include csrc/binding/cuda.cpp
	$(MAKE) -sC python_tests/cuda_emulator layouts TORCH_HEADERS=$(TORCH_HEADERS) TOOLS=$(CUDA_TOOLS)

# Python is not built with ASan, so its runtime is preloaded, with the one that throws exceptions.
test-sanitized: build
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --capture=sys -rf \
		python_tests/ops python_tests/cuda_emulator -k emulator -m 'not slow and not gpu'

# The sdist and a manylinux wheel, in dist/. Its CUDA kernels need a CUDA build of torch to link to.
HAS_NVCC := $(shell command -v nvcc || ls $(or $(CUDA_HOME),/usr/local/cuda)/bin/nvcc 2>/dev/null)
WHEEL_VENV := $(if $(and $(HAS_NVCC),$(filter-out off,$(or $(ORDINAL_EXT_CUDA),auto))),$(CUDA_VENV),$(VENV))
wheel: $(WHEEL_VENV)/.installed $(RELEASE_VENV)/.installed
	PATH="$(abspath $(WHEEL_VENV))/bin:$(RELEASE_BIN):$$PATH" python -m tools.build_wheel
	$(RELEASE_BIN)/twine check --strict dist/*

# A copy of the working tree. A package that is installed into it is the one that its tests import.
copy_tree = rm -rf $(1) && mkdir -p $(1) && \
	git ls-files -co --exclude-standard | tar -c --ignore-failed-read -T - | tar -xC $(1)
install_into = $(BIN)/python -m pip install -q --no-deps --no-build-isolation --upgrade --target
SOURCES := setup.py pyproject.toml $(shell git ls-files -co --exclude-standard csrc ordinal_ext 2>/dev/null)

# One wheel serves every check. It has the first and last architectures; check-cuda compiles two between.
build/wheel/.built: $(wildcard $(SOURCES))
	TORCH_CUDA_ARCH_LIST='7.5;12.0' $(MAKE) wheel
	touch $@

build/wheel/tree: build/wheel/.built $(VENV)/.installed FORCE
	$(call copy_tree,$@)
	$(install_into) $@ dist/*.whl
FORCE:

# test_wheel(environment, extras, pytest's options). The emulator does not depend on torch's version.
define test_wheel
	$(1)/bin/python -m pip install -q "$$(echo dist/*.whl)[$(2)]"
	cd build/wheel/tree && OMP_NUM_THREADS=1 PYTHONPATH=$$PWD \
		$(abspath $(1))/bin/python $(PYTEST) -k 'not emulator' $(3)
endef

# Away from the clone, with no compiler, under a CPU build of torch.
check-wheel: build/wheel/.built $(VENV)/.installed
	$(BIN)/python -m pytest -q -m slow python_tests/packaging/test_wheel.py

# The quick tests under the oldest torch and libraries, whose headers must also compile the binding.
check-oldest: build/wheel/tree $(OLDEST_VENV)/.installed
	$(CXX) -std=c++17 -fsyntax-only -fvisibility=hidden -Icsrc $(STABLE_ABI) \
		-isystem $(call torch_headers,$(OLDEST_VENV)) \
		$$(grep -L 'pybind11\|cuda_device' csrc/binding/*.cpp)
	$(call test_wheel,$(OLDEST_VENV),formats)

check-newest: build/wheel/tree $(CUDA_VENV)/.installed
	$(call test_wheel,$(CUDA_VENV),formats$(COMMA)vision)
COMMA := ,

# Those of the emulator run where it is built already, and the rest where timm is installed.
test-slow: build build/wheel/tree $(CUDA_VENV)/.installed $(CUDA_TOOLS)/.installed
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) -m slow -k emulator
	PATH="$(CUDA_TOOLS)/nvidia/cu13/bin:$$PATH" $(BIN)/python -m tools.sweep --build-only 90
	$(call test_wheel,$(CUDA_VENV),formats$(COMMA)vision,-m slow --ignore python_tests/packaging)

# Every step of gpu-check that needs no GPU, in a copy of the tree.
check-rehearsal: build build/wheel/.built $(CUDA_VENV)/.installed
	$(CUDA_VENV)/bin/python -m pip install -q "$$(echo dist/*.whl)[formats]"
	$(CUDA_VENV)/bin/python -m pytest -q -m slow python_tests/packaging/test_gpu_check.py

# This one build shows both that Clang gives no warning, and that pip installs from a git URL.
build/clang/.built: $(wildcard $(SOURCES)) | $(VENV)/.installed
	$(call copy_tree,$(@D))
	cd $(@D) && git init -q && git add . && \
		git -c user.name=check -c user.email=check@example.org commit -qm check --no-gpg-sign
	ORDINAL_EXT_CUDA=off CC=clang CXX=clang++ CPPFLAGS=-Werror \
		$(install_into) $(@D) --no-cache-dir git+file://$(abspath $(@D))
	touch $@

check-clang: build/clang/.built
	cd build/clang && export OMP_NUM_THREADS=1 PYTHONPATH=$$PWD && \
		bin/ordinal-ext doctor && bin/ordinal-ext demo && \
		$(BIN)/python $(PYTEST) python_tests/ops -k 'not emulator'

bench-clang: build build/clang/.built
	$(BIN)/python -m tools.compare_builds . build/clang

# Every CPU source for macOS and Windows, and the native checks under Wine if it is installed.
check-cross: HEADERS = $(call torch_headers,$(VENV)) $(shell $(BIN)/python -c \
	'import pybind11, sysconfig; print(pybind11.get_include(), sysconfig.get_path("include"))')
check-cross: $(VENV)/.installed $(RELEASE_VENV)/.installed
	$(MAKE) -sj$(JOBS) -C python_tests/native macos windows \
		ZIG='$(RELEASE_BIN)/python -m ziglang' HEADERS='$(HEADERS)'

check-qemu:
	$(MAKE) -sj$(JOBS) -C python_tests/native arm no-avx

check-workflow: $(RELEASE_VENV)/.installed
	test -x build/actionlint/bin/actionlint || \
		micromamba create -qy -p $(abspath build/actionlint) -c conda-forge actionlint
	build/actionlint/bin/actionlint
	$(RELEASE_BIN)/cibuildwheel --print-build-identifiers --platform linux --archs x86_64,aarch64
	$(RELEASE_BIN)/cibuildwheel --print-build-identifiers --platform macos --archs arm64
	$(RELEASE_BIN)/cibuildwheel --print-build-identifiers --platform windows --archs AMD64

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
	touch $@

$(OLDEST_VENV)/.installed: pyproject.toml
	test -x $(OLDEST_VENV)/bin/python || $(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python -m pip install -q 'pip>=25.1'
	$(OLDEST_VENV)/bin/python -m pip install -q '$(OLDEST_TORCH)' --group build --group test --group oldest
	touch $@

$(RELEASE_VENV)/.installed: pyproject.toml
	test -x $(RELEASE_BIN)/python || $(PYTHON) -m venv $(RELEASE_VENV)
	$(RELEASE_BIN)/python -m pip install -q 'pip>=25.1'
	$(RELEASE_BIN)/python -m pip install -q --group release
	touch $@

$(CUDA_TOOLS)/.installed: pyproject.toml | $(VENV)/.installed
	$(BIN)/python -m pip install -q --no-deps --upgrade --target $(CUDA_TOOLS) --group cuda-tools
	touch $@
