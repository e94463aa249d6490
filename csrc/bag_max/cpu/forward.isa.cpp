// The forward pass: each thread takes tasks, and screens or pools their windows.
#include <algorithm>
#include <atomic>
#include <limits>
#include <list>
#include <vector>

#include "bag_max/cpu/kernels.h"
#include "bag_max/cpu/output.h"
#include "bag_max/cpu/plan.h"
#include "bag_max/cpu/pooler.h"
#include "bag_max/screen/screen.h"
#include "common/interrupt.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

template <class Real>
constexpr bool kScreens = std::is_same_v<Real, float>;

// One thread's scratch space. Queues windows, from as many bags as fit, and pools a block at a
// time.
template <class Real>
class Runner {
 public:
  Runner(const ForwardParams& params, const std::vector<Bag>& bags, const Plan& plan,
         Pooler<Real>& pooler, std::list<Screen>& screens, const Output<Real>& output)
      : params_(params),
        bags_(bags),
        plan_(plan),
        pooler_(pooler),
        output_(output),
        reader_(params),
        block_windows_(
            std::min(fitting(params.depth() * sizeof(Real)), round_up(plan.windows, kTileRows))),
        block_pieces_(
            std::min<int64_t>(fitting(plan.group_filters * 2 * sizeof(Real)), bags.size())),
        windows_(block_windows_),
        staging_(block_windows_ * params.depth()),
        values_(block_pieces_ * plan.group_filters),
        indices_(block_pieces_ * plan.group_filters),
        staged_(staging_.data()) {
    if constexpr (kScreens<Real>) {
      for (Screen& screen : screens) screeners_.emplace_back(params, screen, pooler);
    }
  }

  const std::list<Screener>& screeners() const { return screeners_; }

  void run(int64_t run, int64_t group, std::vector<Partial<Real>>& partials) {
    begin_ = group * plan_.group_filters;
    end_ = std::min(params_.filters, begin_ + plan_.group_filters);
    partials_ = &partials;
    const int64_t end = part_begin(plan_.windows, plan_.runs, run + 1);
    Piece piece{};
    for (int64_t at = part_begin(plan_.windows, plan_.runs, run); at < end; at += piece.count) {
      piece = plan_.piece_at(at, end, piece.bag);
      enter(piece);
    }
    finish_pieces();
  }

 private:
  static constexpr int64_t kBlockBytes = 96 << 10;

  // How many items of `bytes` each make a block, in whole tiles.
  static int64_t fitting(int64_t bytes) {
    return kTileRows * std::clamp<int64_t>(kBlockBytes / (kTileRows * bytes + 1), 4, 64);
  }

  Maxima<Real> maxima(int64_t slot) const { return {&values_[slot], &indices_[slot]}; }

  void enter(const Piece& piece) {
    if (int64_t(pieces_.size()) == block_pieces_) finish_pieces();
    const int32_t slot = pieces_.size() * plan_.group_filters;
    pieces_.push_back(piece);
    std::fill_n(&values_[slot], plan_.group_filters, -std::numeric_limits<Real>::infinity());
    std::fill_n(&indices_[slot], plan_.group_filters, 0);

    int32_t index = 0;
    if constexpr (kScreens<Real>) {
      for (Screener& screener : screeners_)
        index = screener.run(bags_[piece.bag], piece, index, begin_, end_, maxima(slot));
    }
    while (index < piece.count) {
      if (queued_ == block_windows_) pool_queued();
      const int64_t count = std::min(piece.count - index, block_windows_ - queued_);
      const Matrix<Real> rows = reader_.read(bags_[piece.bag], piece.first + index, count, staged_);
      for (int64_t i = 0; i < count; ++i) windows_[queued_++] = {rows[i], slot, index++};
    }
  }

  void pool_queued() {
    check_interrupt();
    // A window that enters again ties with itself, and changes nothing.
    for (int64_t i = queued_; i % kTileRows; ++i) windows_[i] = windows_[i - 1];
    if (queued_) pooler_.run(windows_.data(), queued_, begin_, end_, maxima(0));
    queued_ = 0;
    staged_ = staging_.data();
  }

  void finish_pieces() {
    pool_queued();
    const int64_t count = end_ - begin_;
    for (size_t p = 0; p < pieces_.size(); ++p) {
      const Piece& piece = pieces_[p];
      const auto [values, indices] = maxima(p * plan_.group_filters);
      if (piece.count == params_.windows_in(bags_[piece.bag].length)) {
        output_.write(piece.bag, begin_, count, values, indices);
      } else {
        partials_->push_back({piece.bag, {values, values + count}, {indices, indices + count}});
        for (int64_t& index : partials_->back().indices) index += piece.first;
      }
    }
    pieces_.clear();
  }

  const ForwardParams& params_;
  const std::vector<Bag>& bags_;
  const Plan& plan_;
  Pooler<Real>& pooler_;
  const Output<Real>& output_;
  const WindowReader<Real> reader_;
  const int64_t block_windows_, block_pieces_;
  Buffer<Window<Real>> windows_;
  Buffer<Real> staging_, values_;
  Buffer<IndexOf<Real>> indices_;
  std::list<Screener> screeners_;

  int64_t begin_ = 0, end_ = 0;  // the task's filters
  std::vector<Partial<Real>>* partials_ = nullptr;
  std::vector<Piece> pieces_;  // those whose maxima are not yet written
  int64_t queued_ = 0;
  Real* staged_;
};

// Each of `products` in turn takes a bag as far as it pays, and the rest is pooled in float.
template <class Real>
ScreenCounts forward_as(const ForwardParams& params, const std::vector<Bag>& bags,
                        const Threads& threads, const ScreenProducts& products) {
  if (params.filters == 0) return {};
  const Output<Real> output(params);
  for (size_t b = 0; b < bags.size(); ++b) {
    if (bags[b].length == 0) output.write_empty(b);
  }
  const Plan plan(params, bags, threads, kPanelFilters<Real>);
  if (plan.windows == 0) return {};

  Pooler<Real> pooler(params, plan.windows);
  std::list<Screen> screens;
  if constexpr (kScreens<Real>) {
    for (const ScreenKernels* product : products) {
      if (product && Screen::pays(params, *product, plan.longest))
        screens.emplace_back(params, pooler.filters(), *product);
    }
  }
  std::vector<std::vector<Partial<Real>>> partials(plan.groups * plan.runs);
  std::atomic<int64_t> screened{0}, recomputed{0};
  plan.threads.share(partials.size(), [&](TaskQueue& queue) {
    Runner<Real> runner(params, bags, plan, pooler, screens, output);
    for (int64_t task; queue.pop(task);)
      runner.run(task % plan.runs, task / plan.runs, partials[task]);
    for (const Screener& screener : runner.screeners()) {
      screened += screener.counts.screened;
      recomputed += screener.counts.recomputed;
    }
  });
  for (int64_t group = 0; group < plan.groups; ++group) {
    join_partials(&partials[group * plan.runs], plan.runs, group * plan.group_filters, output);
  }
  return {screened, recomputed};
}

// The portable products are slower than floats. Without VNNI, AVX-512's multiply and add take the
// same two ports as the two float multiply-adds that they replace, and so save nothing.
inline ScreenProducts best_screening() {
#if defined(OX_TARGET_AVX512)
  if (has_vnni()) return {&kScreenKernels<VnniInt8>, &kScreenKernels<VnniInt16>};
#elif defined(OX_TARGET_AVX2)
  return {&kScreenKernels<Int16>};
#endif
  return {};
}

inline ScreenProducts choose_screening(ScreenProduct product) {
  switch (product) {
    case ScreenProduct::Best:
      return best_screening();
    case ScreenProduct::Int16:
      return {&kScreenKernels<Int16>};
    case ScreenProduct::PortableInt8:
      return {&kScreenKernels<PortableInt8>, &kScreenKernels<Int16>};
    default:
      return {};
  }
}

ScreenCounts forward(const ForwardParams& params, const std::vector<Bag>& bags,
                     const Threads& threads, ScreenProduct product) {
  const auto run = params.dtype == DType::Float64 ? forward_as<double> : forward_as<float>;
  return run(params, bags, threads, choose_screening(product));
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
