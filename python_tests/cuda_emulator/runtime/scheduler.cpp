// Runs a grid block by block, and a block's threads by turns, from one barrier to the next.
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "runtime/emulator.h"
#include "runtime/instructions.h"
#include "runtime/memory.h"

namespace emulator {

Site dropped_barrier;
Gpu gpu;
Counts counts;
std::vector<Launch> launches;

namespace {

enum class State { Ready, AtBarrier, AtInstruction, Done, Asserted };

struct Copy {
  void* shared;
  char data[16];
  int bytes;
  size_t group;
};

struct Thread {
  std::unique_ptr<Fiber> fiber;
  State state;
  Site barrier;
  WarpInstruction instruction;
  std::vector<Copy> copies;
  size_t committed_groups;
};

constexpr unsigned kMaxThreads = 1024;

Thread threads[kMaxThreads];
Registers registers[kMaxThreads / kLanes][kLanes];
Fiber scheduler;
Place here;
void* shared;
void (*kernel)(const void*);
const void* kernel_params;
std::string fault_message, assertion_message;

Thread& running() { return threads[here.thread.x]; }

void yield(State state) {
  memory::set_running(nullptr, 0);
  running().state = state;
  running().fiber->switch_to(scheduler);
}

// A fiber serves one thread after another, which saves setting it up again.
void serve() {
  for (;;) {
    kernel(kernel_params);
    if (!running().copies.empty()) fault("a copy is still in flight at the end of the kernel");
    yield(State::Done);
  }
}

void resume(unsigned index) {
  Thread& thread = threads[index];
  here.thread.x = index;
  if (!thread.fiber) thread.fiber = std::make_unique<Fiber>(serve);
  memory::set_running(thread.fiber.get(), index);
  scheduler.switch_to(*thread.fiber);
  if (!fault_message.empty()) throw std::runtime_error(fault_message);
}

std::vector<unsigned> shuffled(unsigned count, std::minstd_rand& random) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

bool same_site(Site a, Site b) {
  const size_t shared_end = std::min(a.file.size(), b.file.size());
  return a.line == b.line &&
         a.file.substr(a.file.size() - shared_end) == b.file.substr(b.file.size() - shared_end);
}

// One of the threads in `state`, or null. If there is one, all must wait at the same place.
const Thread* waiting(const Thread* begin, const Thread* end, State state, const char* where) {
  const Thread* first = std::find_if(begin, end, [&](auto& other) { return other.state == state; });
  if (first == end) return nullptr;
  const bool together = std::all_of(begin, end, [&](const Thread& other) {
    return other.state == state &&
           (state == State::AtBarrier ? same_site(other.barrier, first->barrier)
                                      : other.instruction == first->instruction);
  });
  if (together || !assertion_message.empty()) return first;
  throw std::runtime_error(std::string("emulator: not every thread reaches ") + where);
}

void release(Thread* begin, Thread* end, State state) {
  for (Thread* thread = begin; thread < end; ++thread) {
    if (thread->state == state) thread->state = State::Ready;
  }
}

void run_warp_to_barrier(unsigned warp, const std::vector<unsigned>& lane_order) {
  Thread* lanes = &threads[warp * kLanes];
  for (;;) {
    for (const unsigned lane : lane_order) {
      if (lanes[lane].state == State::Ready) resume(warp * kLanes + lane);
    }
    const Thread* first =
        waiting(lanes, lanes + kLanes, State::AtInstruction, "a warp instruction");
    if (!first) return;
    first->instruction(registers[warp]);
    counts.tf32_products += first->instruction == multiply_add_tf32;
    release(lanes, lanes + kLanes, State::AtInstruction);
  }
}

void run_block(size_t shared_bytes, std::minstd_rand& random) {
  Thread* const end = threads + here.threads.x;
  for (Thread* thread = threads; thread < end; ++thread) {
    if (thread->state == State::Asserted) thread->fiber.reset();
    thread->state = State::Ready;
    thread->copies.clear();
  }
  memory::remove(shared);
  memory::add(shared, shared_bytes, memory::Kind::Shared);
  memory::begin_block();
  const std::vector<unsigned> lane_order = shuffled(kLanes, random);
  for (;;) {
    for (const unsigned warp : shuffled(here.threads.x / kLanes, random)) {
      run_warp_to_barrier(warp, lane_order);
    }
    if (!waiting(threads, end, State::AtBarrier, "a barrier")) return;
    release(threads, end, State::AtBarrier);
    memory::pass_barrier();
  }
}

}  // namespace

void run_grid(const Launch& launch, void (*body)(const void*), const void* params) {
  launches.push_back(launch);
  const size_t shared_bytes = launch.shared_bytes;
  // Of exactly the size asked for, so that ASan sees an overrun.
  if (posix_memalign(&shared, 128, std::max<size_t>(shared_bytes, 1))) throw std::bad_alloc();
  const auto release_shared = [](void* bytes) { memory::remove(bytes), std::free(bytes); };
  const std::unique_ptr<void, decltype(release_shared)> owner(shared, release_shared);
  kernel = body;
  kernel_params = params;
  here.threads.x = launch.threads;
  here.blocks.x = launch.blocks;
  fault_message.clear();
  assertion_message.clear();
  std::minstd_rand random(gpu.seed + launches.size());
  memory::begin_grid();
  try {
    for (const unsigned block : shuffled(launch.blocks, random)) {
      here.block.x = block;
      run_block(shared_bytes, random);
      uint64_t& busiest = launches.back().busiest_warp;
      busiest = std::max(busiest, memory::accesses_of_busiest_warp());
    }
  } catch (...) {
    for (Thread& thread : threads) thread.fiber.reset();  // they are stuck in this kernel
    throw;
  }
  if (assertion_message.empty()) return;
  throw std::runtime_error("device-side assert triggered: " + assertion_message);
}

Place place() { return here; }
void* shared_memory() { return shared; }
bool has_tensor_cores() { return gpu.tensor_cores; }

void block_barrier(const char* file, int line) {
  if (same_site({file, line}, dropped_barrier)) return;
  running().barrier = {file, line};
  yield(State::AtBarrier);
}

Registers execute_with_warp(WarpInstruction instruction, Registers operands) {
  Registers& own = registers[here.thread.x / kLanes][here.thread.x % kLanes];
  own = operands;
  running().instruction = instruction;
  yield(State::AtInstruction);
  return own;
}

// The destination is unset from now until the wait, so a stage that is read early is a fault.
void start_copy(void* destination, const void* source, int bytes, int source_bytes) {
  if ((reinterpret_cast<uintptr_t>(destination) | reinterpret_cast<uintptr_t>(source)) % bytes) {
    fault("a copy is misaligned");
  }
  Copy copy{destination, {}, bytes, running().committed_groups};
  if (source_bytes < 0 || source_bytes > bytes) fault("a copy reads more than it writes");
  if (source_bytes) {
    memory::read(source, source_bytes);
    std::memcpy(copy.data, source, source_bytes);
  }
  memory::unset(destination, bytes);
  running().copies.push_back(copy);
}

void commit_copies() { ++running().committed_groups; }

void wait_for_copies(size_t pending) {
  std::vector<Copy>& copies = running().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + pending < running().committed_groups; ++copy) {
    memory::write(copy->shared, copy->bytes);
    std::memcpy(copy->shared, copy->data, copy->bytes);
  }
  copies.erase(copies.begin(), copy);
}

void trip_assertion(const char* format, ...) {
  memory::set_running(nullptr, 0);
  memory::check_only_bounds();
  char message[512];
  va_list values;
  va_start(values, format);
  std::vsnprintf(message, sizeof message, format, values);
  va_end(values);
  if (assertion_message.size() < 1000) assertion_message += message;
  yield(State::Asserted);
  std::abort();
}

void fault(const std::string& message) {
  memory::set_running(nullptr, 0);
  fault_message = "emulator: " + message + ", in thread " + std::to_string(here.thread.x) +
                  " of block " + std::to_string(here.block.x) + " of launch " +
                  std::to_string(launches.size());
  yield(State::Done);
  std::abort();
}

}  // namespace emulator
