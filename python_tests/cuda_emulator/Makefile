# Builds the unchanged CUDA sources and their binding against the emulator. device.py runs this.
#   BUILD  where the library goes        TORCH  torch's folder        SANITIZE=1  for ASan and UBSan
CSRC := ../../csrc

KERNELS := $(wildcard $(CSRC)/*/cuda/*.cu) ./faults.cu
HOST := $(wildcard ./runtime/*.cpp) $(CSRC)/bag_pool/bags.cpp $(CSRC)/maxsim/corpus.cpp \
        $(addprefix $(CSRC)/binding/,cuda.cpp bag_pool.cpp bag_rows.cpp losses.cpp maxsim.cpp tensors.cpp)
# The host's objects come first, so that the linker keeps their copies of inline functions.
OBJECTS := $(patsubst $(CSRC)/%,$(BUILD)/%.o,$(patsubst ./%,$(BUILD)/%.o,$(HOST) $(KERNELS)))

# Renaming the namespace keeps these kernels apart from those of a real CUDA build.
CPPFLAGS  = -Iinclude -I. -I$(CSRC) -isystem $(TORCH)/include -MMD -MP -MT $@ \
            -DTORCH_TARGET_VERSION=0x020a000000000000 -Dordinal_ext=ordinal_ext_emulated \
            -Dtorch_get_const_data_ptr=emulator_const_data_ptr \
            -Dtorch_get_mutable_data_ptr=emulator_mutable_data_ptr
CXXFLAGS := -std=c++17 -O2 -fPIC -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off \
            -Wall -Wno-unknown-pragmas \
            $(shell grep -qsw fma /proc/cpuinfo && echo -mfma)

ifeq ($(SANITIZE),1)
CXXFLAGS += -O1 -g1 -DEMULATOR_SANITIZED -fsanitize=address,undefined -fno-sanitize-recover=all
else
# For its hooks alone: see runtime/memory.cpp. It has none for the atomics that guard a static.
KERNEL_FLAGS := -fsanitize=thread -fno-threadsafe-statics
endif

$(BUILD)/emulator.so: $(OBJECTS)
	$(CXX) $(CXXFLAGS) -shared $^ -o $@ -L$(TORCH)/lib -ltorch_cpu

# One of the sweep's variants, from $(BUILD)/variant-*.cu, with an emulator of its own.
$(BUILD)/variant-%.so: $(BUILD)/variant-%.cu $(filter $(BUILD)/runtime/% %/prepare.cu.o %/combine.cu.o %/sort_terms.cu.o %/sort.cu.o,$(OBJECTS))
	$(CXX) $(CPPFLAGS) -I../.. $(CXXFLAGS) $(KERNEL_FLAGS) -x c++ -c $< -o $@.o
	$(CXX) $(CXXFLAGS) -shared $@.o $(filter %.o,$^) -o $@ -L$(TORCH)/lib -ltorch_cpu

$(BUILD)/%.cu.o: %.cu Makefile
	@mkdir -p $(@D)
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) $(KERNEL_FLAGS) -x c++ -c $< -o $@

$(BUILD)/%.cpp.o: %.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -c $< -o $@

# `make check-cuda` runs this, with the real CUDA headers and CuTe's, from TOOLS.
.PHONY: layouts
layouts:
	$(CXX) -std=c++17 -w -I. -I$(TORCH_HEADERS) -I$(TOOLS)/cutlass_library/source/include \
		-I$(TOOLS)/nvidia/cu13/include -I$(TOOLS)/nvidia/cu13/include/cccl \
		fragment_layouts.cpp runtime/instructions.cpp -o $(TOOLS)/fragment_layouts
	$(TOOLS)/fragment_layouts

VPATH := $(CSRC)
-include $(OBJECTS:.o=.d)
