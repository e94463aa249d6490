# The CPU kernels and the QP solver without torch: under sanitizers, and on emulated processors, and
# for other systems.
SOURCE := ../../csrc
FLAGS := -std=c++17 -ffp-contract=off -fno-math-errno -fno-trapping-math -pthread -I$(SOURCE) \
	-Wall -Wextra -Werror -MMD
CHECKS := bag_pool_check bound_check losses_check maxsim_check rank_hinge_check top_push_check
OBJECTS := $(patsubst $(SOURCE)/%.cpp,%.o,$(filter-out $(SOURCE)/binding/%, \
	$(shell find $(SOURCE) -name '*.cpp' -not -path '*cuda*')))
PER_ISA := $(filter %.isa.o,$(OBJECTS))
BINDING := $(patsubst $(SOURCE)/%.cpp,%.o,$(filter-out %/cuda.cpp,$(wildcard $(SOURCE)/binding/*.cpp)))
KERNELS := $(OBJECTS) $(if $(findstring x86_64,$(shell $(CXX) -dumpmachine)), \
	$(PER_ISA:.o=.AVX2.o) $(PER_ISA:.o=.AVX512.o))
vpath %.cpp $(SOURCE)

.PHONY: sanitized arm no-avx macos windows run compile
.SECONDARY:

sanitized:
	$(MAKE) run TARGET=$@ EXTRA='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'

arm: needs-aarch64-linux-gnu-g++ needs-qemu-aarch64
	$(MAKE) run TARGET=$@ EXTRA='-O3 -static' CXX=aarch64-linux-gnu-g++ RUN=qemu-aarch64

# Nehalem has no AVX, so any wide instruction that leaked into shared code would trap.
no-avx: needs-qemu-x86_64
	$(MAKE) run TARGET=x86 EXTRA='-O3 -static' RUN='qemu-x86_64 -cpu Nehalem'

# These two need ZIG, the compiler; and HEADERS, the folders of torch's, pybind11's and Python's.
macos:
	$(MAKE) compile TARGET=$@ EXTRA=-O0 CXX='$(ZIG) c++ -target aarch64-macos'

windows: CROSS = TARGET=windows CXX='$(ZIG) c++ -target x86_64-windows-gnu -mcpu=baseline' EXTRA=-O1
windows: export WINEPREFIX := $(abspath ../../build/native/wine)
windows: export WINEDEBUG := -all
windows: export WINEDLLOVERRIDES := mscoree,mshtml=
windows:
	$(MAKE) compile $(CROSS) BINDING_FLAGS='-include windows_pyconfig.h'
	$(if $(shell command -v wine),$(MAKE) run $(CROSS) RUN=wine,@echo 'Not run for Windows: no wine')

needs-%:
	@command -v $* >/dev/null || { echo "$* is missing: install qemu-user and g++-aarch64-linux-gnu"; exit 1; }

OUT = ../../build/native/$(TARGET)

run: $(addprefix $(OUT)/,$(CHECKS))
	$(foreach check,$^,$(RUN) $(check) &&) true

compile: $(addprefix $(OUT)/,$(KERNELS) $(BINDING))

$(OUT)/binding/%.o: FLAGS += -std=c++20 $(addprefix -isystem ,$(HEADERS)) $(BINDING_FLAGS) \
	-DTORCH_TARGET_VERSION=0x020a000000000000
$(OUT)/binding/%.o: override EXTRA = -O0

$(OUT)/%_check: $(OUT)/%_check.o $(addprefix $(OUT)/,$(KERNELS))
	$(CXX) $(FLAGS) $(EXTRA) $^ -o $@

$(OUT)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(EXTRA) -c $< -o $@

$(OUT)/%.AVX2.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(EXTRA) -DOX_TARGET_AVX2 -c $< -o $@

$(OUT)/%.AVX512.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(EXTRA) -DOX_TARGET_AVX512 -c $< -o $@

-include $(wildcard $(OUT)/*.d $(OUT)/*/*.d $(OUT)/*/*/*.d $(OUT)/*/*/*/*.d)
