// The forward pass: each thread takes tasks, and screens or pools their blocks.
#include <algorithm>
#include <atomic>
#include <optional>
#include <type_traits>
#include <vector>

#include "bag_pool/cpu/kernels.h"
#include "bag_pool/cpu/output.h"
#include "bag_pool/cpu/plan.h"
#include "bag_pool/cpu/pooler.h"
#include "bag_pool/cpu/screen/screener.h"
#include "common/interrupt.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// One thread's scratch space.
template <class Real>
class Worker {
 public:
  Worker(const ForwardParams& params, const std::vector<Bag>& bags, const Plan& plan,
         const Output<Real>& output, ScreenProduct product)
      : params_(params),
        bags_(bags),
        plan_(plan),
        output_(output),
        reader_(params),
        maxima_(plan.block_pieces, plan.block_windows, plan.range_filters, params.top),
        pooler_(params, maxima_, plan.few_windows),
        windows_(plan.block_windows),
        staging_(plan.block_windows * params.depth()),
        values_(plan.range_filters * params.top),
        indices_(plan.range_filters * params.top) {
    if constexpr (kScreens) {
      if (const ScreenPolicy policy(params, plan, product); policy.ever_screens())
        screener_.emplace(params, plan, policy, pooler_, maxima_);
    }
  }

  ScreenCounts counts() const { return screener_ ? screener_->counts : ScreenCounts{}; }

  void run(int64_t run, int64_t range, std::vector<Partial<Real>>& partials) {
    const int64_t begin = range * plan_.range_filters;
    const int64_t filters = std::min(plan_.range_filters, params_.filters - begin);
    Plan::Cursor cursor(plan_, run);
    for (cursor.take(next_); next_.windows > 0;) {
      check_interrupt();
      std::swap(block_, next_);
      cursor.take(next_);
      take_filters(block_.pieces[0].bag / plan_.bags_per_group * params_.filters + begin, filters);
      pool_block(filters);
      for (size_t p = 0; p < block_.pieces.size() && block_.ends_pieces(); ++p)
        finish(block_.pieces[p], maxima_.slot_of(p), begin, filters, partials);
    }
  }

 private:
  static constexpr bool kScreens = std::is_same_v<Real, float>;

  void take_filters(int64_t first, int64_t count) {
    if (std::exchange(first_filter_, first) == first) return;
    pooler_.take_filters(first, count);
    if (screener_) screener_->forget_filters();
  }

  void pool_block(int64_t filters) {
    if (block_.skipped == 0) maxima_.clear(block_.pieces.size());
    list_windows();
    spans_.clear();
    for (const Piece& piece : next_.pieces)
      reader_.list_memory(bags_[piece.bag], piece.first + next_.skipped, next_.windows_of(piece),
                          spans_);
    Lookahead ahead(spans_);
    int64_t screened = 0;
    if constexpr (kScreens) {
      if (screener_) screened = screener_->pool(block_, windows_.data(), ahead);
    }
    if (screened < filters) pooler_.pool(windows_.data(), block_.windows, screened, filters, ahead);
  }

  void list_windows() {
    Window<Real>* listed = windows_.data();
    Real* staged = staging_.data();
    for (size_t p = 0; p < block_.pieces.size(); ++p) {
      const Piece& piece = block_.pieces[p];
      const int32_t slot = maxima_.slot_of(p);
      int32_t index = block_.skipped;
      reader_.for_each(bags_[piece.bag], piece.first + index, block_.windows_of(piece), staged,
                       [&](const Real* values) { *listed++ = {values, slot, index++}; });
    }
    std::fill(listed, &windows_[round_up(block_.windows, kTileRows)], listed[-1]);
  }

  void finish(const Piece& piece, int32_t slot, int64_t begin, int64_t filters,
              std::vector<Partial<Real>>& partials) {
    const int64_t top = params_.top, size = filters * top;
    auto [values, indices, places] = maxima_.places(slot, 0);
    if (places > 1) maxima_.read(slot, filters, values = values_.data(), indices = indices_.data());
    if (piece.count == params_.windows_in(bags_[piece.bag].length))
      return output_.write(piece.bag, piece.count, begin, filters, values, indices);
    partials.push_back(
        {piece.bag, piece.count, {values, values + size}, {indices, indices + size}});
    for (int64_t& index : partials.back().indices) index += piece.first;
  }

  const ForwardParams& params_;
  const std::vector<Bag>& bags_;
  const Plan& plan_;
  const Output<Real>& output_;
  const WindowReader<Real> reader_;
  Maxima<Real> maxima_;
  Pooler<Real> pooler_;
  std::optional<Screener> screener_;
  int64_t first_filter_ = -1;  // that `pooler_` holds, counted over all groups
  Block block_, next_;
  std::vector<Span> spans_;  // of the next block's rows
  Buffer<Window<Real>> windows_;
  Buffer<Real> staging_, values_;
  Buffer<IndexOf<Real>> indices_;
};

template <class Real>
ScreenCounts forward_as(const ForwardParams& params, const std::vector<Bag>& bags,
                        const Threads& threads, ScreenProduct product) {
  if (params.filters == 0 || bags.empty()) return {};
  const Output<Real> output(params);
  for (size_t b = 0; b < bags.size(); ++b) {
    if (bags[b].length == 0) output.write_empty(b);
  }
  const Plan plan(params, bags, threads, sizeof(Real));
  if (plan.windows == 0) return {};

  std::vector<std::vector<Partial<Real>>> partials(plan.ranges * plan.runs);
  std::atomic<int64_t> screened{0}, recomputed{0};
  plan.threads.share(partials.size(), [&](TaskQueue& queue) {
    Worker<Real> worker(params, bags, plan, output, product);
    for (int64_t task; queue.pop(task);)
      worker.run(task % plan.runs, task / plan.runs, partials[task]);
    screened += worker.counts().screened;
    recomputed += worker.counts().recomputed;
  });
  for (int64_t range = 0; range < plan.ranges; ++range)
    join_partials(&partials[range * plan.runs], plan.runs, range * plan.range_filters, params.top,
                  output);
  return {screened, recomputed};
}

ScreenCounts forward(const ForwardParams& params, const std::vector<Bag>& bags,
                     const Threads& threads, ScreenProduct product) {
  const auto run = params.dtype == DType::Float64 ? forward_as<double> : forward_as<float>;
  return run(params, bags, threads, product);
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
