// The Pos@Top loss. A training batch is one launch of one block; a larger one has a launch for each
// step. The top negatives are selected one at a time, or sorted if they are many.
#include <utility>

#include "common/cuda/ordered_bits.cuh"
#include "common/cuda/sort.h"
#include "pos_at_top_loss/cuda.h"
#include "pos_at_top_loss/cuda/steps.cuh"

namespace ordinal_ext::cuda {

inline constexpr int64_t kMostScoresInOneBlock = 1 << 15;
inline constexpr int64_t kMostSelected = 128;
inline constexpr int64_t kLeastRowsPerThread = 8;

template <class Real>
__global__ void __launch_bounds__(kMostBlockThreads, 1)
    pos_at_top_in_one_block(const TopParams params, const TopWorkspace workspace) {
  const TopSteps<Real> steps(params, workspace);
  // Each step's first reduction is the barrier behind the step before it.
  steps.tally();
  steps.summarise(/*from_nominees=*/false);
  steps.push();
  steps.finish();
}

template <class Real>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    tally_segments(const TopParams params, const TopWorkspace workspace) {
  TopSteps<Real>(params, workspace).tally();
}

template <class Real>
__global__ void __launch_bounds__(kMostBlockThreads, 1)
    summarise_tasks(const TopParams params, const TopWorkspace workspace) {
  TopSteps<Real>(params, workspace).summarise(/*from_nominees=*/workspace.nominees != nullptr);
}

template <class Real>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    push_positives(const TopParams params, const TopWorkspace workspace) {
  TopSteps<Real>(params, workspace).push();
}

template <class Real>
__global__ void __launch_bounds__(kMostBlockThreads, 1)
    finish_tasks(const TopParams params, const TopWorkspace workspace) {
  TopSteps<Real>(params, workspace).finish();
}

// What to prepare: the keys of the first stable sort, those of the second, or the result.
enum class TopKeys { Scores, Tasks, Rows };

template <class Real>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    make_top_keys(const TopParams params, const SortBuffers buffers, TopKeys which) {
  for (int64_t i = grid_thread(); i < params.rows * params.tasks; i += grid_threads()) {
    if (which == TopKeys::Scores) {
      // 0 - score is never -0. No number's key is 0 or all ones, which leaves those two free.
      const Real score = load_as<Real>(params.scores, i);
      const uint64_t key = score != score ? 0 : ordered_bits(Real{0} - score);
      buffers.keys[i] = sign_at(params, i) < 0 ? key : ~uint64_t{0};
      buffers.values[i] = i;
    } else if (which == TopKeys::Tasks) {
      buffers.keys[i] = buffers.values[i] % params.tasks;
    } else {
      buffers.values[i] /= params.tasks;
    }
  }
}

namespace {

// Returns [tasks, rows]: each task's negatives, highest first, and then its other rows.
template <class Real>
int64_t* sort_rows(const TopParams& params, const Context& context) {
  const int64_t size = params.rows * params.tasks;
  SortBuffers buffers{context.allocate<uint64_t>(size), context.allocate<int64_t>(size),
                      context.allocate<uint64_t>(size), context.allocate<int64_t>(size)};
  const Grid grid{striding_blocks(context, size)};
  launch(context, make_top_keys<Real>, grid, params, buffers, TopKeys::Scores);
  sort_pairs(context, buffers, size, 0, 8 * sizeof(Real));
  if (params.tasks == 1) return buffers.values;

  launch(context, make_top_keys<Real>, grid, params, buffers, TopKeys::Tasks);
  sort_pairs(context, buffers, size, 0, count_bits(params.tasks));
  launch(context, make_top_keys<Real>, grid, params, buffers, TopKeys::Rows);
  return buffers.values;
}

// With `selects` false, the top rows are left for the caller to supply.
TopWorkspace allocate_workspace(const TopParams& params, int64_t segments, bool selects,
                                const Context& context) {
  const int64_t parts = segments * params.tasks, listed = selects ? params.top_k : 0;
  static_assert(sizeof(ClassSizes) == 16 && sizeof(Hinges) == 16 && sizeof(TaskSummary) == 24);
  int64_t* next = context.allocate<int64_t>(parts * (4 + listed) + params.tasks * (3 + listed));
  const auto take = [&](int64_t words) { return std::exchange(next, next + words); };
  return {segments,
          ceil_div(params.rows, segments),
          reinterpret_cast<ClassSizes*>(take(2 * parts)),
          reinterpret_cast<Hinges*>(take(2 * parts)),
          reinterpret_cast<TaskSummary*>(take(3 * params.tasks)),
          selects ? take(parts * listed) : nullptr,
          next,
          listed};
}

template <class Real>
void run(const TopParams& params, const Context& context) {
  const int64_t size = params.rows * params.tasks;
  const bool selects = params.top_k <= kMostSelected || size == 0;
  if (selects && size <= kMostScoresInOneBlock) {
    TopWorkspace workspace = allocate_workspace(params, 1, selects, context);
    workspace.top_rows = workspace.nominees;
    return launch(context, pos_at_top_in_one_block<Real>,
                  Columns::grid(1, threads_of_one_block(size)), params, workspace);
  }

  const int64_t tiles = ceil_div(params.tasks, kBlockThreads);
  const int64_t blocks = striding_blocks(context, ceil_div(size, kLeastRowsPerThread));
  TopWorkspace workspace = allocate_workspace(params, ceil_div(blocks, tiles), selects, context);
  if (!selects) {
    workspace.top_rows = sort_rows<Real>(params, context);
    workspace.top_stride = params.rows;
  }
  const Grid parts = Columns::grid(tiles * workspace.segments, kBlockThreads);
  const int threads =
      threads_of_one_block(params.tasks * std::max(workspace.segments, params.top_k));
  launch(context, tally_segments<Real>, parts, params, workspace);
  launch(context, summarise_tasks<Real>, Columns::grid(ceil_div(params.tasks, threads), threads),
         params, workspace);
  launch(context, push_positives<Real>, parts, params, workspace);
  launch(context, finish_tasks<Real>, Columns::grid(1, threads), params, workspace);
}

}  // namespace

void run_loss(const TopParams& params, const Context& context) {
  params.scores.type == DType::Float64 ? run<double>(params, context) : run<float>(params, context);
}

}  // namespace ordinal_ext::cuda
