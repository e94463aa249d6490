// Deals the forward pass into tasks, and a task's windows into blocks.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_pool/bags.h"
#include "bag_pool/cpu/response.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// The windows of one bag that fall to one task.
struct Piece {
  int64_t bag, first, count;
};

// The windows that are pooled together: whole pieces of one group, or a part of one long piece.
struct Block {
  std::vector<Piece> pieces;
  int64_t skipped = 0;  // windows of a long piece that earlier blocks took
  int64_t windows = 0;

  int64_t windows_of(const Piece& piece) const { return std::min(piece.count, windows); }
  bool ends_pieces() const { return pieces.empty() || skipped + windows >= pieces[0].count; }
};

// A task is one run of all the windows, bag after bag, against one range of each bag's filters. The
// maximum is exact, so no way of cutting changes the result.
class Plan {
 public:
  Plan(const Problem& problem, const std::vector<Bag>& bags, const Threads& available,
       int64_t real_bytes)
      : bags_per_group(problem.bags_per_group()), ends_(bags.size()) {
    for (size_t b = 0; b < bags.size(); ++b) {
      const int64_t count = problem.windows_in(bags[b].length);
      ends_[b] = windows += count;
      longest = std::max(longest, count);
    }
    few_windows = windows <= kFewWindows * problem.groups;
    threads = available.limited_to(double(windows) * problem.filters * (problem.depth() + 8),
                                   kProductsPerThread);

    const int64_t filter_bytes = std::max<int64_t>(problem.depth(), 1) * real_bytes;
    const int64_t most_filters =
        std::clamp<int64_t>((few_windows ? kCachedBytes : kRangeBytes) / filter_bytes, 64,
                            std::min(kMaxRange, kMaxPlaces / problem.top));
    const int64_t least_ranges = ceil_div(problem.filters, most_filters);
    const int64_t wanted = threads.count == 1 ? 1 : kTasksPerThread * threads.count;
    runs = std::max(std::clamp<int64_t>(windows / kMinRun, 1, ceil_div(wanted, least_ranges)),
                    ceil_div(windows, kMaxRun));
    range_filters =
        round_up(ceil_div(problem.filters, std::max(ceil_div(threads.count, runs), least_ranges)),
                 kTileVectors * kVectorBytes / real_bytes);
    ranges = ceil_div(problem.filters, range_filters);

    const int64_t tiles = std::clamp<int64_t>(kBlockBytes / (kTileRows * filter_bytes), 8, 64);
    block_windows = std::min(kTileRows * tiles, round_up(windows, kTileRows));
    const int64_t maxima_bytes = 2 * real_bytes * range_filters * problem.top;
    block_pieces = std::min({std::max<int64_t>(kCachedBytes / maxima_bytes, kTileRows),
                             block_windows, int64_t(bags.size())});
  }

  // Hands out the blocks of one run.
  class Cursor {
   public:
    Cursor(const Plan& plan, int64_t run)
        : plan_(plan),
          at_(part_begin(plan.windows, plan.runs, run)),
          end_(part_begin(plan.windows, plan.runs, run + 1)) {
      next_piece();
    }

    // After the last, `block` has no windows.
    void take(Block& block) {
      block.pieces.clear();
      block.skipped = skipped_;
      block.windows = 0;
      if (piece_.count > plan_.block_windows) return take_part(block);
      const int64_t group_end = round_up(piece_.bag + 1, plan_.bags_per_group);
      while (piece_.count > 0 && piece_.bag < group_end &&
             block.windows + piece_.count <= plan_.block_windows &&
             int64_t(block.pieces.size()) < plan_.block_pieces) {
        block.pieces.push_back(piece_);
        block.windows += piece_.count;
        next_piece();
      }
    }

   private:
    void take_part(Block& block) {
      const int64_t left = piece_.count - skipped_;
      const int64_t even = ceil_div(left, ceil_div(left, plan_.block_windows));
      block.pieces.push_back(piece_);
      block.windows = std::min(left, round_up(even, kTileRows));
      if ((skipped_ += block.windows) == piece_.count) next_piece();
    }

    void next_piece() {
      const std::vector<int64_t>& ends = plan_.ends_;
      skipped_ = piece_.count = 0;
      if (at_ == end_) return;
      int64_t bag = piece_.bag;
      if (ends[bag] <= at_) ++bag;
      if (ends[bag] <= at_)
        bag = std::upper_bound(ends.begin() + bag, ends.end(), at_) - ends.begin();
      piece_ = {bag, at_ - (bag ? ends[bag - 1] : 0), std::min(ends[bag], end_) - at_};
      at_ += piece_.count;
    }

    const Plan& plan_;
    int64_t at_;  // among all windows, after `piece_`
    const int64_t end_;
    Piece piece_{};
    int64_t skipped_ = 0;
  };

  const int64_t bags_per_group;
  int64_t windows = 0, longest = 0;  // of all bags together, and of one
  bool few_windows;                  // for each group's filters
  Threads threads;
  int64_t runs, ranges, range_filters;  // the last is whole panels
  int64_t block_windows, block_pieces;  // at most; the first is whole tiles

 private:
  static constexpr double kProductsPerThread = 1 << 19;
  static constexpr int64_t kTasksPerThread = 8;
  static constexpr int64_t kFewWindows = 12;
  static constexpr int64_t kMinRun = 384;
  static constexpr int64_t kMaxRun = 1 << 30;  // a window's index in its piece has 32 bits
  // These bound a thread's scratch space.
  static constexpr int64_t kMaxRange = 1 << 10, kMaxPlaces = 1 << 14, kRangeBytes = 2 << 20;
  static constexpr int64_t kBlockBytes = 400 << 10, kCachedBytes = 192 << 10;

  std::vector<int64_t> ends_;  // of each bag's windows
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
