// Cuts the windows of some bags into blocks that fit the cache.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_pool/cpu/response.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// The windows of one bag that fall to one task.
struct Segment {
  int64_t bag, first, count;
};

// The windows that are pooled together: whole segments of one group, or a part of one long segment.
struct Block {
  std::vector<Segment> segments;
  int64_t skipped = 0;  // windows of a long segment that earlier blocks took
  int64_t windows = 0;

  int64_t windows_of(const Segment& segment) const { return std::min(segment.count, windows); }
  bool ends_segments() const { return segments.empty() || skipped + windows >= segments[0].count; }
};

// The sizes of a problem that bear on how it is best computed. No result depends on the last three.
struct Workload {
  int64_t real_bytes, depth, top;
  int64_t bags;
  int64_t windows;  // that each filter meets
  int64_t longest;  // in windows

  int64_t filter_bytes() const { return std::max<int64_t>(depth, 1) * real_bytes; }
  // Too few to repay packing the filters into panels.
  bool has_few_windows() const { return windows <= 12; }
};

// How much a thread holds at once, which bounds its scratch space.
struct Blocking {
  static int64_t most_filters(const Workload& work) {
    const int64_t room = work.has_few_windows() ? kCachedBytes : kFilterBytes;
    return std::clamp<int64_t>(room / work.filter_bytes(), 64,
                               std::min(kMaxFilters, kMaxPlaces / work.top));
  }

  Blocking() = default;
  Blocking(const Workload& work, int64_t wanted_filters)
      : work(work),
        filters(round_up(wanted_filters, kTileVectors * kVectorBytes / work.real_bytes)) {
    const int64_t tiles = kBlockBytes / (kTileRows * work.filter_bytes());
    windows = kTileRows * std::clamp<int64_t>(tiles, 8, 64);
    const int64_t maxima_bytes = 2 * work.real_bytes * filters * work.top;
    segments =
        std::min({std::max<int64_t>(kCachedBytes / maxima_bytes, kTileRows), windows, work.bags});
  }

  Workload work;
  int64_t filters;            // whole panels
  int64_t windows, segments;  // of a block; the first is whole tiles

 private:
  static constexpr int64_t kMaxFilters = 1 << 10, kMaxPlaces = 1 << 14, kFilterBytes = 2 << 20;
  static constexpr int64_t kBlockBytes = 400 << 10, kCachedBytes = 192 << 10;
};

// Hands out the blocks of windows `begin .. end`, which are counted bag after bag. `ends` has the
// end of each bag's.
class BlockCursor {
 public:
  static constexpr int64_t kMaxSegment = 1 << 30;  // a window's index in its segment has 32 bits

  BlockCursor(const Blocking& blocking, const std::vector<int64_t>& ends, int64_t bags_per_group,
              int64_t begin, int64_t end)
      : blocking_(blocking), ends_(ends), bags_per_group_(bags_per_group), at_(begin), end_(end) {
    next_segment();
    take(next_);
  }

  // Moves on to the next block, and returns whether there is one.
  bool advance() {
    check_interrupt();
    std::swap(block_, next_);
    take(next_);
    return block_.windows > 0;
  }

  const Block& block() const { return block_; }
  const Block& next() const { return next_; }

 private:
  void take(Block& block) {
    block.segments.clear();
    block.skipped = skipped_;
    block.windows = 0;
    if (segment_.count > blocking_.windows) return take_part(block);
    const int64_t group_end = round_up(segment_.bag + 1, bags_per_group_);
    while (segment_.count > 0 && segment_.bag < group_end &&
           block.windows + segment_.count <= blocking_.windows &&
           int64_t(block.segments.size()) < blocking_.segments) {
      block.segments.push_back(segment_);
      block.windows += segment_.count;
      next_segment();
    }
  }

  void take_part(Block& block) {
    const int64_t left = segment_.count - skipped_;
    const int64_t even = ceil_div(left, ceil_div(left, blocking_.windows));
    block.segments.push_back(segment_);
    block.windows = std::min(left, round_up(even, kTileRows));
    if ((skipped_ += block.windows) == segment_.count) next_segment();
  }

  void next_segment() {
    skipped_ = segment_.count = 0;
    if (at_ == end_) return;
    int64_t bag = segment_.bag;
    if (ends_[bag] <= at_) ++bag;
    if (ends_[bag] <= at_)
      bag = std::upper_bound(ends_.begin() + bag, ends_.end(), at_) - ends_.begin();
    const int64_t count = std::min({ends_[bag], end_, at_ + kMaxSegment}) - at_;
    segment_ = {bag, at_ - (bag ? ends_[bag - 1] : 0), count};
    at_ += count;
  }

  const Blocking& blocking_;
  const std::vector<int64_t>& ends_;
  const int64_t bags_per_group_;
  int64_t at_;  // after `segment_`
  const int64_t end_;
  Segment segment_{};
  int64_t skipped_ = 0;
  Block block_, next_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
