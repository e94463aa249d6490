// Indices from `begin` up to `end`.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/threads.h"

namespace ordinal_ext {

struct Range {
  int64_t begin, end;

  // One of `parts` near-equal runs of `total` items.
  static Range part(int64_t total, int64_t parts, int64_t part) {
    return {part_begin(total, parts, part), part_begin(total, parts, part + 1)};
  }

  int64_t size() const { return end - begin; }
  bool operator==(Range other) const { return begin == other.begin && end == other.end; }
  // The size is 0 or less if the two do not overlap.
  Range operator&(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

}  // namespace ordinal_ext
