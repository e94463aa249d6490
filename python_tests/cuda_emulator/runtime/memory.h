// Checks each access of a kernel: that it is in bounds, reads only what was set, and has no race.
// The checks do not depend on the order in which threads happen to run.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/fiber.h"

namespace emulator::memory {

enum class Kind { Input, Parameters, Output, Workspace, Shared };

// Declares memory that kernels may use. All but inputs are poisoned, and count as unset.
void add(const void* begin, size_t bytes, Kind kind);
void remove(const void* begin);
void remove_all();

// Declares memory set, or requires it to be, on behalf of the host or a library.
void mark_set(const void* begin, size_t bytes);
void require_set(const void* begin, size_t bytes);

bool outputs_are_set();

// Accesses on different sides of these are ordered; but those of different blocks are not.
void begin_grid();
void begin_block();
void pass_barrier();

// Of the current block. See `Launch::busiest_warp`.
uint64_t accesses_of_busiest_warp();

// Whose accesses follow. Without a fiber they are the emulator's own, and go unchecked.
void set_running(const Fiber* fiber, int thread);

// After an assertion only bounds matter.
void check_only_bounds();

void read(const void* address, size_t bytes);
void write(const void* address, size_t bytes);

// A write that has started: until it lands, the memory is unset.
void unset(const void* address, size_t bytes);

}  // namespace emulator::memory
