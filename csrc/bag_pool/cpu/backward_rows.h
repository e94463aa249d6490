// The gradient of the rows. A bag's winners are sorted by window, so that each row is summed in
// registers and written once. A task owns some features of a block of positions, and so also zeroes
// the padding and the holes among them.
#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "bag_pool/cpu/backward_terms.h"
#include "common/range.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// Filters that fit the cache are all used at once. Others pass through it a tile at a time, and
// serve all bags of a block while they are there: the narrower the tile, the more bags. Only
// `filters` bears on the order of terms, and neither the batch nor the threads bear on it.
struct RowTiling {
  int64_t filters, features, positions;

  RowTiling(const Problem& problem, int64_t real_bytes)
      : filters(problem.filters), features(problem.bags.features) {
    constexpr int64_t kCachedBytes = 6 << 20, kSliceBytes = 512, kWinnerBytes = 32;
    const auto filter_bytes = [&](int64_t width) {
      return problem.window * width * real_bytes + problem.top * kWinnerBytes;
    };
    if (filters > kCachedBytes / filter_bytes(features)) {
      const int64_t slice = kSliceBytes / real_bytes;
      filters = ceil_div(kSumsBytes / 2, filter_bytes(std::min(features, slice)));
      const int64_t rows = ceil_div(problem.bags.total_rows(), problem.groups);
      features =
          std::min(features, slice * std::clamp<int64_t>(kSumsBytes / kSliceBytes / rows, 1, 8));
    }
    positions = ceil_div(kSumsBytes, std::max<int64_t>(features * real_bytes, 16));
  }
};

// Some of a bag's winners, in order of their windows.
template <class Real>
class WinnersByWindow {
 public:
  explicit WinnersByWindow(const BackwardParams& params) : params_(params), scale_reader_(params) {}

  // Keeps the winners of bag `b` and of `filters` that have a gradient, and reach one of `rows`.
  // `tile` holds those filters, with `features` values in each tap.
  void sort(const Bag& bag, int64_t b, Range rows, Range filters, Matrix<Real> tile,
            int64_t features) {
    const int64_t top = params_.top, count = filters.size() * top;
    const int64_t first = (b * params_.filters + filters.begin) * top;
    Real* scales = scales_.reserve(2 * count);
    scale_reader_.read(bag, first, count, scales);

    // Row r of `rows` is tap r + margin - key of a window. The key `windows` is for the rest.
    const int64_t margin = params_.window - 1, *indices = params_.indices + first;
    const uint64_t origin = rows.begin + params_.padding - margin, windows = rows.size() + margin;
    int32_t* keys = keys_.reserve(round_up(count, kMaskBits));
    for (int64_t i = 0; i < count; ++i)
      keys[i] = scales[i] != 0 ? std::min(indices[i] - origin, windows) : windows;

    tile_ = tile.data, features_ = features;
    entries_.reserve(count);
    starts_.reserve(windows + 3);
    if (top == 1 && windows <= kFewWindows) {
      sort_by_masks(count, windows, tile.stride);
    } else {
      sort_by_counting(count, windows, tile.stride);
    }
  }

  // Adds their terms to `count` of those rows from `first` on, whose sums lie `stride` apart, in
  // `order` if there is one.
  [[gnu::noinline]] void add_to(int64_t first, int64_t count, Real* sums, int64_t stride,
                                bool from_zero, const int64_t* order = nullptr) const {
    const uint32_t* starts = starts_.data() + first;
    const Entry* entries = entries_.data();
    const Real* tile = tile_;
    const int64_t window = params_.window, features = features_;
    add_terms<Real>(count, features, from_zero, [=](int64_t r) {
      const auto term_at = [=, shift = (first + r) * features](int64_t t) {
        return Term<Real>{entries[t].scale, tile + (shift + entries[t].offset)};
      };
      return Sum{starts[r], starts[r + window], term_at, sums + (order ? order[r] : r) * stride};
    });
  }

 private:
  struct Entry {
    Real scale;
    int64_t offset;  // in the tile, of the tap that would lie on the first row
  };

  static constexpr int64_t kMaskBits = 64, kFewWindows = 8;

  void sort_by_counting(int64_t count, int64_t windows, int64_t stride) {
    const int64_t top = params_.top, features = features_;
    const int32_t* keys = keys_.data();
    std::fill_n(starts_.data(), windows + 3, 0);
    uint32_t* places = starts_.data() + 1;
    for (int64_t i = 0; i < count; ++i) ++places[keys[i] + 1];
    std::partial_sum(places, places + windows + 1, places);
    for (int64_t i = 0, offset = (params_.window - 1) * features, rank = 0; i < count; ++i) {
      entries_[places[keys[i]]++] = {scales_[i], offset - keys[i] * features};
      if (++rank == top) rank = 0, offset += stride;
    }
  }

  // Among a few windows, each count would wait for the one before.
  void sort_by_masks(int64_t count, int32_t windows, int64_t stride) {
    const Real* scales = scales_.data();
    int32_t* keys = keys_.data();
    std::fill(keys + count, keys + round_up(count, kMaskBits), windows);
    Entry* entry = entries_.data();
    starts_[0] = 0;
    for (int32_t key = 0; key < windows; ++key) {
      const int64_t shift = (params_.window - 1 - key) * features_;
      for (int64_t first = 0; first < count; first += kMaskBits) {
        uint64_t mask = 0;
        OX_UNROLL for (int lane = 0; lane < kMaskBits; lane += kLanes<int32_t>) mask |=
            uint64_t{equal_lanes(load(keys + first + lane), broadcast(key))} << lane;
        for (; mask; mask &= mask - 1) {
          const int64_t i = first + __builtin_ctzll(mask);
          *entry++ = {scales[i], shift + i * stride};
        }
      }
      starts_[key + 1] = entry - entries_.data();
    }
  }

  const BackwardParams& params_;
  const ScaleReader<Real> scale_reader_;
  Buffer<Real> scales_;
  Buffer<int32_t> keys_;
  Buffer<Entry> entries_;
  Buffer<uint32_t> starts_;  // of each window's entries
  const Real* tile_ = nullptr;
  int64_t features_ = 0;
};

// One thread's work.
template <class Real>
class RowSums {
 public:
  RowSums(const BackwardParams& params, const std::vector<Bag>& bags, const RowTiling& tiling)
      : params_(params), bags_(bags), tiling_(tiling), convert_(params.dtype), winners_(params) {}

  void write(Range positions, Range features) {
    features_ = features;
    slices_.clear();
    int64_t done = positions.begin;
    const auto ends_before = [&](const Bag& bag) { return bag.first_row + bag.length <= done; };
    int64_t b = std::partition_point(bags_.begin(), bags_.end(), ends_before) - bags_.begin();
    for (; b < params_.bags.count && bags_[b].first_row < positions.end; ++b) {
      const BagSlice slice{b,
                           {std::max(done, bags_[b].first_row),
                            std::min(positions.end, bags_[b].first_row + bags_[b].length)}};
      if (b % kBagsPerCheck == 0) check_interrupt();
      if (slice.positions.size() == 0) continue;
      write_zeros({done, slice.positions.begin});
      done = slice.positions.end;
      if (tiling_.filters >= params_.filters) {
        write_at_once(slice);
        continue;
      }
      if (!slices_.empty() && group_of(slice) != group_of(slices_[0])) write_by_tiles();
      slices_.push_back(slice);
    }
    if (!slices_.empty()) write_by_tiles();
    write_zeros({done, positions.end});
  }

 private:
  static constexpr int64_t kStripValues = 4096, kFiltersAhead = 8, kBagsPerCheck = 16;

  struct BagSlice {
    int64_t bag;
    Range positions;
  };

  int64_t group_of(const BagSlice& slice) const { return slice.bag / params_.bags_per_group(); }
  bool whole_rows() const { return features_.size() == params_.bags.features; }

  void write_at_once(const BagSlice& slice) {
    sort_winners(slice, {0, params_.filters});
    const int64_t width = features_.size(), features = params_.bags.features;
    if (convert_.is_identity()) {
      const Bags& x = params_.bags;
      const int64_t begin = slice.positions.begin;
      const int64_t origin = !x.order                     ? begin
                             : x.layout == Layout::Padded ? bags_[slice.bag].first_row
                                                          : 0;
      Real* to = static_cast<Real*>(params_.grad_x) + origin * features + features_.begin;
      return winners_.add_to(0, slice.positions.size(), to, features, true,
                             x.order ? x.order + begin : nullptr);
    }
    // Half precision passes through a strip of sums that stays in the L1 cache.
    const int64_t most = ceil_div(kStripValues, width);
    for_each_run(slice.positions, most, [&](int64_t first, int64_t row, int64_t count) {
      winners_.add_to(first, count, sums_.reserve(most * width), width, true);
      write_rows(sums_.data(), row, count);
    });
  }

  // Empties `slices_`, which are of one group.
  void write_by_tiles() {
    const int64_t width = features_.size(), origin = slices_[0].positions.begin;
    Real* all = sums_.reserve((slices_.back().positions.end - origin) * width);
    const auto sums_of = [&](const BagSlice& slice) {
      return all + (slice.positions.begin - origin) * width;
    };
    for (int64_t f = 0; f < params_.filters; f += tiling_.filters) {
      check_interrupt();
      for (const BagSlice& slice : slices_) {
        sort_winners(slice, {f, std::min(f + tiling_.filters, params_.filters)});
        winners_.add_to(0, slice.positions.size(), sums_of(slice), width, f == 0);
      }
    }
    for (const BagSlice& slice : slices_) {
      for_each_run(slice.positions, slice.positions.size(),
                   [&](int64_t first, int64_t row, int64_t count) {
                     write_rows(sums_of(slice) + first * width, row, count);
                   });
    }
    slices_.clear();
  }

  void sort_winners(const BagSlice& slice, Range filters) {
    const Bag& bag = bags_[slice.bag];
    const int64_t before = group_of(slice) * params_.filters;
    const Range rows{slice.positions.begin - bag.first_row, slice.positions.end - bag.first_row};
    winners_.sort(bag, slice.bag, rows, filters,
                  read_tile({before + filters.begin, before + filters.end}), features_.size());
  }

  // These filters, counted over all groups, as [filters, window, the task's features].
  Matrix<Real> read_tile(Range filters) {
    const int64_t depth = params_.depth(), window = params_.window, width = features_.size();
    if (convert_.is_identity() && window == 1 && whole_rows())
      return {static_cast<const Real*>(params_.weight) + filters.begin * depth, depth};
    if (!(filters == tile_filters_ && features_ == tile_features_)) {
      tile_filters_ = filters, tile_features_ = features_;
      Real* to = tile_.reserve(filters.size() * window * width);
      for (int64_t f = filters.begin; f < filters.end; ++f) {
        const int64_t first = f * depth + features_.begin * window;
        if (!whole_rows()) prefetch_weights(first + kFiltersAhead * depth, width * window);
        for (int64_t tap = 0; tap < window; ++tap, to += width)
          convert_.read(params_.weight, first + tap, window, width, to);
      }
    }
    return {tile_.data(), window * width};
  }

  // The processor does not foresee such short and distant runs. They need not exist.
  void prefetch_weights(int64_t first, int64_t count) const {
    const uintptr_t begin = reinterpret_cast<uintptr_t>(params_.weight) + first * convert_.bytes;
    for (int64_t byte = 0; byte < count * convert_.bytes; byte += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(begin + byte), 0, 2);
  }

  // Calls `body(first, row, count)` for each run of at most `most` of these positions whose rows
  // follow one another in x. `first` counts from the first position.
  template <class Body>
  void for_each_run(Range positions, int64_t most, const Body& body) const {
    const Bags& x = params_.bags;
    for (int64_t at = positions.begin, base = 0, limit = at, count; at < positions.end;
         at += count) {
      if (at == limit) {
        const bool per_bag = x.order && x.layout == Layout::Padded;
        base = per_bag ? at / x.rows * x.rows : 0;
        limit = per_bag ? std::min(positions.end, base + x.rows) : positions.end;
      }
      const int64_t room = std::min(most, limit - at);
      count = x.order ? 1 : room;
      while (count < room && x.order[at + count] == x.order[at] + count) ++count;
      body(at - positions.begin, x.order ? base + x.order[at] : at, count);
    }
  }

  // Calls `body(first, element, count)` for each contiguous part of the task's share of these rows.
  template <class Body>
  void for_each_part(int64_t row, int64_t rows, const Body& body) const {
    const int64_t width = features_.size(), step = whole_rows() ? rows : 1;
    for (int64_t r = 0; r < rows; r += step)
      body(r * width, (row + r) * params_.bags.features + features_.begin, step * width);
  }

  void write_rows(const Real* sums, int64_t row, int64_t rows) const {
    for_each_part(row, rows, [&](int64_t first, int64_t element, int64_t count) {
      convert_.write(sums + first, count, params_.grad_x, element, 1);
    });
  }

  void write_zeros(Range positions) const {
    for_each_run(positions, positions.size(), [&](int64_t, int64_t row, int64_t rows) {
      for_each_part(row, rows, [&](int64_t, int64_t element, int64_t count) {
        std::memset(static_cast<char*>(params_.grad_x) + element * convert_.bytes, 0,
                    count * convert_.bytes);
      });
    });
  }

  const BackwardParams& params_;
  const std::vector<Bag>& bags_;
  const RowTiling& tiling_;
  const Converter<Real> convert_;
  WinnersByWindow<Real> winners_;
  Range features_{};
  std::vector<BagSlice> slices_;
  Buffer<Real> sums_, tile_;
  Range tile_filters_{}, tile_features_{};
};

template <class Real>
void row_gradients(const BackwardParams& params, const std::vector<Bag>& bags,
                   const Threads& available) {
  const int64_t rows = params.bags.total_rows(), features = params.bags.features;
  if (rows == 0 || features == 0) return;
  const RowTiling tiling(params, sizeof(Real));
  const double terms = double(bags.size()) * params.filters * params.top;
  const Threads threads =
      available.limited_to(double(rows) * features + terms * params.depth(), kTermWorkPerThread);
  const int64_t slices = ceil_div(features, tiling.features);
  const int64_t blocks =
      std::max(ceil_div(rows, tiling.positions), ceil_div(threads.count, slices));
  threads.share(blocks * slices, [&](TaskQueue& queue) {
    RowSums<Real> sums(params, bags, tiling);
    for (int64_t task; queue.pop(task);) {
      const int64_t block = task / slices, first = task % slices * tiling.features;
      sums.write(Range::part(rows, blocks, block),
                 {first, std::min(features, first + tiling.features)});
    }
  });
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
