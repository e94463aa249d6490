// A CUDA device on the CPU, for tests: what the twins of CUDA's headers are built on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace emulator {

inline constexpr int kLanes = 32;

// Mirrored by `Gpu` in device.py.
struct Gpu {
  int multiprocessors;
  int shared_per_multiprocessor;
  int reserved_shared_per_block;
  int l2_bytes;
  int tensor_cores;
  int bags_on_host;  // whether offsets and lengths count as the host's memory
  int capturing;
  int seed;  // of the order in which blocks, warps and lanes run
};

// Mirrored by `Launch` in device.py.
struct Launch {
  uint64_t kernel;  // its address
  uint64_t blocks, threads, shared_bytes;
  uint64_t busiest_warp;  // the most accesses that one warp's lanes made, to all but the parameters
};

// A line of source. The file is named as the compiler found it.
struct Site {
  std::string_view file;
  int line;
};

// Of the current op. Mirrored by `Counts` in device.py.
struct Counts {
  uint64_t allocations;  // beside the outputs
  uint64_t workspace_bytes;
  uint64_t output_bytes;
  uint64_t shared_accesses;  // one for each thread's load, store or copy
  uint64_t input_accesses;   // likewise, of the op's input tensors
  uint64_t tf32_products;
};

extern Gpu gpu;
extern Counts counts;
extern Site dropped_barrier;  // a `__syncthreads()` to leave out, by the end of its file's name
extern std::vector<Launch> launches;  // of the current op

struct Index {
  unsigned x;
};

struct Place {
  Index thread, block, threads, blocks;
};

// Runs `body(params)` once for each thread. Throws at the first fault, or if a thread tripped an
// assertion.
void run_grid(const Launch& launch, void (*body)(const void*), const void* params);

// The rest is for the running thread.
[[gnu::const]] Place place();
[[gnu::const]] void* shared_memory();
[[gnu::const]] bool has_tensor_cores();

void block_barrier(const char* file, int line);

// A lane's operands for an instruction that the warp executes together, and then its results.
struct Registers {
  uint32_t words[10];
};
using WarpInstruction = void (*)(Registers (&lanes)[kLanes]);
Registers execute_with_warp(WarpInstruction instruction, Registers operands);

void start_copy(void* shared, const void* global, int bytes, int source_bytes);
void commit_copies();
void wait_for_copies(size_t pending);

// Ends this thread. As on a GPU, the others go on.
[[noreturn, gnu::format(printf, 1, 2)]] void trip_assertion(const char* format, ...);

// Ends the whole grid.
[[noreturn]] void fault(const std::string& message);

}  // namespace emulator
