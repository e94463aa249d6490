#include "bag_rows/cpu.h"

#include <algorithm>
#include <numeric>

#include "common/check.h"

namespace ordinal_ext::bag_rows {

void list_on_cpu(const MaskParams& params) {
  const auto [mask, bags, rows, orders, lengths] = params;
  for (int64_t bag = 0; bag < bags; ++bag) {
    int64_t* order = orders + bag * rows;
    int64_t front = 0, back = rows - 1;
    for (int64_t row = 0; row < rows; ++row) {
      // Writing to both ends saves a branch that holes would make unpredictable.
      const bool kept = mask[bag * rows + row] != 0;
      order[front] = order[back] = row;
      front += kept;
      back -= !kept;
    }
    lengths[bag] = front;
  }
}

// A counting sort. Each offset starts at its bag's end, and steps back as the bag is filled.
void list_on_cpu(const BatchParams& params) {
  const auto [batch, samples, rows, bags, orders, all_offsets] = params;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t first = sample * rows;
    int64_t* offsets = all_offsets + sample * (bags + 1);
    std::fill_n(offsets, bags + 1, 0);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t bag = batch[first + row];
      OX_CHECK(0 <= bag && bag < bags, "batch[", row, "] is ", bag,
               ", but must be at least 0 and below num_bags, which is ", bags);
      ++offsets[bag];
    }
    std::partial_sum(offsets, offsets + bags + 1, offsets);
    for (int64_t row = rows; row-- > 0;) orders[first + --offsets[batch[first + row]]] = row;
  }
}

}  // namespace ordinal_ext::bag_rows
