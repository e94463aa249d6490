// The forward pass: each thread takes tasks, pools their blocks, and writes the results.
#include <algorithm>
#include <utility>
#include <vector>

#include "bag_pool/cpu/block_pooler.h"
#include "bag_pool/cpu/kernels.h"
#include "bag_pool/cpu/output.h"
#include "bag_pool/cpu/plan.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// One thread's.
template <class Real>
class Worker {
 public:
  Worker(const ForwardParams& params, const std::vector<Bag>& bags, const Plan& plan,
         const Output<Real>& output)
      : params_(params),
        bags_(bags),
        plan_(plan),
        output_(output),
        pooler_(plan.blocking, WindowReader<Real>(params),
                std::min(params.filters, plan.blocking.filters)) {}

  void run(int64_t run, int64_t range, std::vector<Partial<Real>>& partials) {
    const int64_t begin = range * plan_.blocking.filters;
    const int64_t filters = std::min(plan_.blocking.filters, params_.filters - begin);
    for (BlockCursor cursor = plan_.blocks_of(run); cursor.advance();) {
      const std::vector<Segment>& segments = cursor.block().segments;
      take_filters(segments[0].bag / plan_.bags_per_group * params_.filters + begin, filters);
      pooler_.pool(bags_, cursor);
      if (!cursor.block().ends_segments()) continue;
      for (size_t s = 0; s < segments.size(); ++s)
        finish(segments[s], pooler_.winners(s), begin, filters, partials);
    }
  }

 private:
  void take_filters(int64_t first, int64_t count) {
    if (std::exchange(first_filter_, first) != first)
      pooler_.take_filters(read_filters(params_, first, count, converted_), count);
  }

  void finish(const Segment& segment, Winners<Real> winners, int64_t begin, int64_t filters,
              std::vector<Partial<Real>>& partials) {
    const auto [values, indices] = winners;
    if (segment.count == params_.windows_in(bags_[segment.bag].length))
      return output_.write(segment.bag, segment.count, begin, filters, values, indices);
    const int64_t size = filters * params_.top;
    partials.push_back(
        {segment.bag, segment.count, {values, values + size}, {indices, indices + size}});
    for (int64_t& index : partials.back().indices) index += segment.first;
  }

  const ForwardParams& params_;
  const std::vector<Bag>& bags_;
  const Plan& plan_;
  const Output<Real>& output_;
  BlockPooler<Real> pooler_;
  int64_t first_filter_ = -1;  // that `pooler_` holds, counted over all groups
  Buffer<Real> converted_;
};

template <class Real>
void forward_as(const ForwardParams& params, const std::vector<Bag>& bags, const Threads& threads) {
  if (params.filters == 0 || bags.empty()) return;
  const Output<Real> output(params);
  for (size_t b = 0; b < bags.size(); ++b) {
    if (bags[b].length == 0) output.write_empty(b);
  }
  const Plan plan(params, bags, threads, sizeof(Real));
  if (plan.windows == 0) return;

  std::vector<std::vector<Partial<Real>>> partials(plan.ranges * plan.runs);
  plan.threads.share(partials.size(), [&](TaskQueue& queue) {
    Worker<Real> worker(params, bags, plan, output);
    for (int64_t task; queue.pop(task);)
      worker.run(task % plan.runs, task / plan.runs, partials[task]);
  });
  for (int64_t range = 0; range < plan.ranges; ++range)
    join_partials(&partials[range * plan.runs], plan.runs, range * plan.blocking.filters,
                  params.top, output);
}

void forward(const ForwardParams& params, const std::vector<Bag>& bags, const Threads& threads) {
  (params.dtype == DType::Float64 ? forward_as<double> : forward_as<float>)(params, bags, threads);
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
