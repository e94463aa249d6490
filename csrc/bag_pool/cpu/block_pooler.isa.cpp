#include "bag_pool/cpu/block_pooler.h"

#include <algorithm>
#include <optional>
#include <type_traits>

#include "bag_pool/cpu/pooler.h"
#include "bag_pool/cpu/screen/screener.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

template <class Real>
class BlockPooler<Real>::Kernels {
 public:
  Kernels(const Blocking& blocking, const WindowReader<Real>& reader, int64_t filters)
      : reader_(reader),
        maxima_(blocking.segments, blocking.windows, blocking.filters, blocking.work.top),
        pooler_(blocking.work, maxima_),
        windows_(blocking, reader_, maxima_),
        values_(blocking.filters * blocking.work.top),
        indices_(blocking.filters * blocking.work.top) {
    if constexpr (kScreens) {
      if (const ScreenPolicy policy(blocking, filters, screening()); policy.ever_screens())
        screener_.emplace(blocking, policy, pooler_, maxima_);
    }
  }

  ~Kernels() {
    if (screener_) add_screen_counts(screener_->counts);
  }

  void take_filters(const Real* filters, int64_t count) {
    pooler_.take_filters(filters, count);
    if (screener_) screener_->forget_filters();
  }

  void pool(const std::vector<Bag>& bags, const Block& block, const Block& next) {
    if (block.skipped == 0) maxima_.clear(block.segments.size());
    windows_.take(bags, block);
    spans_.clear();
    for (const Segment& segment : next.segments)
      reader_.list_memory(bags[segment.bag], segment.first + next.skipped, next.windows_of(segment),
                          spans_);
    Lookahead ahead(spans_);
    int64_t screened = 0;
    if constexpr (kScreens) {
      if (screener_) screened = screener_->pool(block, windows_, ahead);
    }
    if (const int64_t filters = pooler_.filter_count(); screened < filters)
      pooler_.pool(windows_.reals(), block.windows, screened, filters, ahead);
  }

  Winners<Real> winners(int64_t segment) {
    const int32_t slot = maxima_.slot_of(segment);
    if (const Places<Real> own = maxima_.places(slot, 0); own.top == 1)
      return {own.values, own.indices};
    maxima_.read(slot, pooler_.filter_count(), values_.data(), indices_.data());
    return {values_.data(), indices_.data()};
  }

 private:
  static constexpr bool kScreens = std::is_same_v<Real, float>;

  const WindowReader<Real> reader_;
  Maxima<Real> maxima_;
  Pooler<Real> pooler_;
  std::optional<Screener> screener_;
  BlockWindows<Real> windows_;
  std::vector<Span> spans_;  // of the next block's rows
  Buffer<Real> values_;
  Buffer<IndexOf<Real>> indices_;
};

template <class Real>
BlockPooler<Real>::BlockPooler(const Blocking& blocking, const WindowReader<Real>& reader,
                               int64_t filters)
    : kernels_(new Kernels(blocking, reader, filters)) {}

template <class Real>
BlockPooler<Real>::~BlockPooler() = default;

template <class Real>
void BlockPooler<Real>::take_filters(const Real* filters, int64_t count) {
  kernels_->take_filters(filters, count);
}

template <class Real>
void BlockPooler<Real>::pool(const std::vector<Bag>& bags, const BlockCursor& cursor) {
  kernels_->pool(bags, cursor.block(), cursor.next());
}

template <class Real>
Winners<Real> BlockPooler<Real>::winners(int64_t segment) {
  return kernels_->winners(segment);
}

template class BlockPooler<float>;
template class BlockPooler<double>;

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
