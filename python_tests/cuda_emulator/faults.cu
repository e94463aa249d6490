// A small kernel with a choice of planted faults, to show that the emulator catches each.
#include <string>
#include <vector>

#include "common/cuda/intrinsics.cuh"
#include "common/cuda/launch.cuh"

namespace ordinal_ext::cuda {
namespace {

// Mirrored by `Fault` in test_faults.py.
enum class Fault {
  None,
  MissingBarrier,
  MissingSecondBarrier,
  DivergentBarrier,
  DivergentShuffle,
  UnsetSharedMemory,
  MissingCopyWait,
  MisalignedCopy,
  SharedOutOfBounds,
  WriteOutOfBounds,
  ReadOutOfBounds,
  WriteToInput,
  RaceBetweenBlocks,
  TooMuchSharedMemory,
  LimitOfAnotherKernel,
  LimitOnAnotherDevice,
  LimitLoweredByAnotherThread,
};

std::string complaint;

constexpr int kBlocks = 2;
using Values = int[kBlockThreads];

// Each block reverses its values.
__global__ void reverse(const int* input, int* output, Fault fault) {
  int* values = shared_memory<Values>();
  const int thread = threadIdx.x, mirror = kBlockThreads - 1 - thread;
  const char* source = reinterpret_cast<const char*>(&input[grid_thread()]);
  if (fault == Fault::ReadOutOfBounds) source += sizeof(int);
  if (fault == Fault::MisalignedCopy) source += 1;
  if (fault != Fault::UnsetSharedMemory || thread != 7)
    copy_async<4>(&values[thread], source, true);
  commit_copies();
  if (fault != Fault::MissingCopyWait) wait_for_copies<0>();
  if (fault == Fault::DivergentBarrier && warp() == 0) return;
  if (fault != Fault::MissingBarrier) __syncthreads();

  int value = values[mirror];
  if (fault != Fault::MissingSecondBarrier) __syncthreads();
  values[thread + (fault == Fault::SharedOutOfBounds)] = value;
  if (fault != Fault::DivergentShuffle || lane() > 0) value = __shfl_sync(kAllLanes, value, lane());

  int* destination = fault == Fault::WriteToInput ? const_cast<int*>(input) : output;
  destination += fault == Fault::RaceBetweenBlocks ? thread : grid_thread();
  destination[fault == Fault::WriteOutOfBounds] = value;
}

template <int kWhich>
__global__ void do_nothing(int* never_written) {
  if (never_written) *never_written = kWhich;
}

Context current_context() { return {emulator::current_device(), emulator::current_stream(), {}}; }

// Sets the limit of shared memory to a launch's own need, as `launch` must not.
void set_limit(void (*kernel)(int*), int bytes) {
  check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserving shared memory");
}

void launch_by_hand(Fault fault) {
  constexpr int kBytes = 60 * 1024;
  set_limit(do_nothing<0>, kBytes);
  if (fault == Fault::LimitOnAnotherDevice) emulator::gpu.shared_per_multiprocessor -= 1024;
  if (fault == Fault::LimitLoweredByAnotherThread) {
    emulator::before_next_launch = [] { set_limit(do_nothing<0>, kBytes - 1); };
  }
  set_limit(do_nothing<1>, 0);  // which must change nothing for the others
  const cudaLaunchConfig_t config{1, kWarpSize, kBytes, emulator::current_stream()};
  const auto kernel = fault == Fault::LimitOfAnotherKernel ? do_nothing<2> : do_nothing<0>;
  check(cudaLaunchKernelEx(&config, kernel, nullptr), "launching a kernel");
}

}  // namespace

// Just before one launch, another host thread launches the same kernel. Returns a complaint, or
// null.
extern "C" [[gnu::visibility("default")]] const char* emulator_launch_side_by_side(
    size_t shared_bytes, size_t other_shared_bytes) {
  const auto start = [](size_t bytes) {
    launch(current_context(), do_nothing<3>, {1, bytes}, nullptr);
  };
  emulator::before_next_launch = [&] { start(other_shared_bytes); };
  try {
    start(shared_bytes);
  } catch (const std::runtime_error& error) {
    emulator::before_next_launch = {};
    return (complaint = error.what()).c_str();
  }
  return nullptr;
}

// Returns the emulator's complaint, or null if there is none and the answer is right.
extern "C" [[gnu::visibility("default")]] const char* emulator_run_fault(Fault fault) {
  using emulator::memory::Kind;
  std::vector<int> input(kBlocks * kBlockThreads), output(input.size());
  for (size_t i = 0; i < input.size(); ++i) input[i] = i ^ (kBlockThreads - 1);
  emulator::memory::add(input.data(), input.size() * sizeof(int), Kind::Input);
  emulator::memory::add(output.data(), output.size() * sizeof(int), Kind::Output);
  try {
    launch_by_hand(fault);
    const size_t shared_bytes = fault == Fault::TooMuchSharedMemory ? 1 << 20 : sizeof(Values);
    launch(current_context(), reverse, {kBlocks, shared_bytes}, input.data(), output.data(), fault);
  } catch (const std::runtime_error& error) {
    return (complaint = error.what()).c_str();
  }
  for (size_t i = 0; i < output.size(); ++i) {
    if (output[i] != static_cast<int>(i)) return "a wrong answer";
  }
  return nullptr;
}

}  // namespace ordinal_ext::cuda
