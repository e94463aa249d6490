// The windows of one block, listed for the kernels.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "bag_pool/cpu/blocks.h"
#include "bag_pool/cpu/maxima.h"
#include "bag_pool/cpu/operands.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// A list is filled up to whole tiles with copies of its last window.
template <class Real>
class BlockWindows {
 public:
  BlockWindows(const Blocking& blocking, const WindowReader<Real>& reader,
               const Maxima<Real>& maxima)
      : reader_(reader),
        maxima_(maxima),
        room_(blocking.windows),
        staging_size_(reader.windows_are_rows() ? 0 : room_ * blocking.work.depth) {}

  void take(const std::vector<Bag>& bags, const Block& block) {
    bags_ = bags.data(), block_ = &block, has_reals_ = false;
  }

  // Copied and converted if need be, when they are first asked for.
  const Window<Real>* reals() {
    if (std::exchange(has_reals_, true)) return reals_.data();
    Real* staged = staging_.reserve(staging_size_);
    return list(reals_, [&](const Bag& bag, int64_t first, int64_t count, const auto& add) {
      reader_.for_each(bag, first, count, staged, add);
    });
  }

  // Calls `body` with the windows: where they lie if they are rows in half precision, and otherwise
  // as `reals`.
  template <class Body>
  auto visit(const Body& body) {
    if (reader_.windows_are_stored_rows()) {
      if (reader_.dtype() == DType::Float16) return body(in_place(float16_));
      if (reader_.dtype() == DType::BFloat16) return body(in_place(bfloat16_));
    }
    return body(reals());
  }

 private:
  template <class Stored>
  const Window<Stored>* in_place(Buffer<Window<Stored>>& windows) const {
    return list(windows, [&](const Bag& bag, int64_t first, int64_t count, const auto& add) {
      for (int64_t row = first; row < first + count; ++row)
        add(reader_.template stored_row<Stored>(bag, row));
    });
  }

  template <class Stored, class Read>
  const Window<Stored>* list(Buffer<Window<Stored>>& windows, const Read& read) const {
    Window<Stored>* listed = windows.reserve(room_);
    for (size_t s = 0; s < block_->segments.size(); ++s) {
      const Segment& segment = block_->segments[s];
      const int32_t slot = maxima_.slot_of(s);
      int32_t index = block_->skipped;
      read(bags_[segment.bag], segment.first + index, block_->windows_of(segment),
           [&](const Stored* values) { *listed++ = {values, slot, index++}; });
    }
    std::fill(listed, &windows[round_up(block_->windows, kTileRows)], listed[-1]);
    return windows.data();
  }

  const WindowReader<Real>& reader_;
  const Maxima<Real>& maxima_;
  const int64_t room_, staging_size_;
  const Bag* bags_ = nullptr;
  const Block* block_ = nullptr;
  bool has_reals_ = false;
  Buffer<Real> staging_;
  Buffer<Window<Real>> reals_;
  Buffer<Window<Float16>> float16_;
  Buffer<Window<BFloat16>> bfloat16_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
