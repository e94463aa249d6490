#include "runtime/memory.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "runtime/emulator.h"

namespace emulator::memory {
namespace {

// ASan and the access hooks cannot be compiled into one build.
#ifdef EMULATOR_SANITIZED
constexpr bool kChecking = false;
#else
constexpr bool kChecking = true;
#endif

constexpr size_t kCellBytes = 2;  // the smallest element
constexpr int16_t kSeveralThreads = -1;

// Time moves on at each barrier, block and grid. 0 is never, and 1 is before any grid.
using Time = uint32_t;

struct Cell {
  Time written = 0, read = 0;
  int16_t writer = 0, reader = 0;
};

struct Region {
  const char* begin;
  size_t bytes;
  Kind kind;
  std::vector<Cell> cells;

  bool holds(const void* address, size_t size) const {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin);
    return offset < bytes && size <= bytes - offset;
  }

  Cell* cell(const void* address) {
    return &cells[(static_cast<const char*>(address) - begin) / kCellBytes];
  }
};

std::vector<Region> regions;
Time now = 1, grid_began, block_began;
const Fiber* running;
int thread;
bool only_bounds;
std::array<uint64_t, 32> warp_accesses;

// The newest comes first: that is the shared memory.
Region* find(const void* address, size_t bytes) {
  for (size_t i = regions.size(); i-- > 0;) {
    if (regions[i].holds(address, bytes)) return &regions[i];
  }
  return nullptr;
}

bool is_read_only(Kind kind) { return kind == Kind::Input || kind == Kind::Parameters; }

bool by_another_block(Time time) { return grid_began <= time && time < block_began; }

bool unordered(Time time, int by) { return time == now ? by != thread : by_another_block(time); }

[[noreturn, gnu::cold]] void report(const char* what, const Region* region, const void* address) {
  running = nullptr;
  if (!region) fault(what);
  const char* names[] = {"an input", "the parameters", "an output", "workspace", "shared memory"};
  fault(what + std::string(" at byte ") +
        std::to_string(static_cast<const char*>(address) - region->begin) + " of " +
        names[static_cast<int>(region->kind)]);
}

bool is_checked(const void* address) { return kChecking && running && !running->owns(address); }

bool is_set(Region& region, const void* begin, size_t bytes) {
  if (!kChecking || is_read_only(region.kind)) return true;
  const Cell* cells = region.cell(begin);
  return std::all_of(cells, cells + bytes / kCellBytes, [](Cell cell) { return cell.written; });
}

Region& declared(const void* begin, size_t bytes) {
  Region* region = find(begin, bytes);
  if (!region) throw std::runtime_error("emulator: a library call is out of bounds");
  return *region;
}

}  // namespace

void add(const void* begin, size_t bytes, Kind kind) {
  const Region* known = find(begin, bytes);
  if (bytes == 0 || (known && (is_read_only(kind) || kind == known->kind))) return;
  if (kind == Kind::Workspace) ++counts.allocations, counts.workspace_bytes += bytes;
  if (kind == Kind::Output) counts.output_bytes += bytes;
  if (!is_read_only(kind)) std::memset(const_cast<void*>(begin), 0xfe, bytes);
  const size_t cells = kChecking && !is_read_only(kind) ? (bytes + 1) / kCellBytes : 0;
  regions.push_back({static_cast<const char*>(begin), bytes, kind, std::vector<Cell>(cells)});
}

void remove(const void* begin) {
  const auto starts_there = [&](const Region& region) { return region.begin == begin; };
  regions.erase(std::remove_if(regions.begin(), regions.end(), starts_there), regions.end());
}

void remove_all() {
  regions.clear();
  now = 1;
}

void mark_set(const void* begin, size_t bytes) {
  Region& region = declared(begin, bytes);
  if (kChecking) std::fill_n(region.cell(begin), bytes / kCellBytes, Cell{1});
}

void require_set(const void* begin, size_t bytes) {
  if (is_set(declared(begin, bytes), begin, bytes)) return;
  throw std::runtime_error("emulator: a library call reads unset memory");
}

bool outputs_are_set() {
  return std::all_of(regions.begin(), regions.end(), [](Region& region) {
    return region.kind != Kind::Output || is_set(region, region.begin, region.bytes);
  });
}

void begin_grid() {
  grid_began = ++now;
  only_bounds = false;
}

void begin_block() {
  block_began = ++now;
  warp_accesses = {};
}

uint64_t accesses_of_busiest_warp() {
  return *std::max_element(warp_accesses.begin(), warp_accesses.end());
}

void pass_barrier() { ++now; }

void set_running(const Fiber* fiber, int index) {
  running = fiber;
  thread = index;
}

void check_only_bounds() { only_bounds = true; }

void read(const void* address, size_t bytes) {
  if (!is_checked(address)) return;
  Region* region = find(address, bytes);
  if (!region) report("a read out of bounds", region, address);
  counts.shared_accesses += region->kind == Kind::Shared;
  warp_accesses[thread / kLanes] += region->kind != Kind::Parameters;
  counts.input_accesses += region->kind == Kind::Input;
  if (is_read_only(region->kind) || only_bounds) return;
  for (Cell *cell = region->cell(address), *end = cell + (bytes + 1) / kCellBytes; cell < end;
       ++cell) {
    if (!cell->written) report("a read of unset memory", region, address);
    if (unordered(cell->written, cell->writer)) report("a read races a write", region, address);
    if (by_another_block(cell->read)) continue;  // which no barrier will ever order
    cell->reader = cell->read == now && cell->reader != thread ? kSeveralThreads : thread;
    cell->read = now;
  }
}

void write(const void* address, size_t bytes) {
  if (!is_checked(address)) return;
  Region* region = find(address, bytes);
  if (!region) report("a write out of bounds", region, address);
  if (is_read_only(region->kind)) report("a write to read-only memory", region, address);
  counts.shared_accesses += region->kind == Kind::Shared;
  warp_accesses[thread / kLanes] += region->kind != Kind::Parameters;
  if (only_bounds) return;
  for (Cell *cell = region->cell(address), *end = cell + (bytes + 1) / kCellBytes; cell < end;
       ++cell) {
    if (unordered(cell->written, cell->writer)) report("a write races a write", region, address);
    if (unordered(cell->read, cell->reader)) report("a write races a read", region, address);
    cell->written = now;
    cell->writer = thread;
  }
}

void unset(const void* address, size_t bytes) {
  if (!is_checked(address)) return;
  write(address, bytes);
  --counts.shared_accesses;  // it counts when it lands
  std::fill_n(find(address, bytes)->cell(address), bytes / kCellBytes, Cell{});
}

}  // namespace emulator::memory

// With -fsanitize=thread the compiler calls these before every access. They stand in for that
// sanitizer's own library, which knows nothing of barriers or blocks.
#ifndef EMULATOR_SANITIZED
extern "C" {

#define ACCESS_HOOKS(ACCESS, BYTES)                                                        \
  void __tsan_##ACCESS##BYTES(void* address) { emulator::memory::ACCESS(address, BYTES); } \
  void __tsan_unaligned_##ACCESS##BYTES(void* address) { __tsan_##ACCESS##BYTES(address); }
#define HOOKS(BYTES) ACCESS_HOOKS(read, BYTES) ACCESS_HOOKS(write, BYTES)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

void __tsan_read_range(void* address, size_t bytes) { emulator::memory::read(address, bytes); }
void __tsan_write_range(void* address, size_t bytes) { emulator::memory::write(address, bytes); }

void* __tsan_memset(void* destination, int value, size_t bytes) {
  __tsan_write_range(destination, bytes);
  return std::memset(destination, value, bytes);
}

void* __tsan_memmove(void* destination, void* source, size_t bytes) {
  __tsan_read_range(source, bytes);
  __tsan_write_range(destination, bytes);
  return std::memmove(destination, source, bytes);
}

void* __tsan_memcpy(void* destination, void* source, size_t bytes) {
  return __tsan_memmove(destination, source, bytes);
}

void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void**) {}
void __tsan_vptr_update(void**, void*) {}

}  // extern "C"
#endif
