#include "bag_pool/bags.h"

#include "common/check.h"

namespace ordinal_ext::bag_pool {
namespace {

void check_offsets(const Bags& bags) {
  const int64_t first = bags.offsets[0], last = bags.offsets[bags.count];
  const bool covers = bags.layout == Layout::Offsets;
  OX_CHECK(covers ? first == 0 : first >= 0, "offsets must start at 0, but offsets[0] is ", first);
  for (int64_t b = 0; b < bags.count; ++b) {
    OX_CHECK(bags.offsets[b] <= bags.offsets[b + 1], "offsets must not decrease, but offsets[", b,
             "] is ", bags.offsets[b], " and offsets[", b + 1, "] is ", bags.offsets[b + 1]);
  }
  OX_CHECK(covers ? last == bags.rows : last <= bags.rows, "offsets must end at the ", bags.rows,
           " rows of x, but offsets[", bags.count, "] is ", last);
}

int64_t checked_length(const Bags& bags, int64_t b, int64_t room) {
  const int64_t length = bags.lengths[b];
  OX_CHECK(0 <= length && length <= room, "lengths[", b, "] is ", length,
           ", but must be in the range 0..", room, ", the rows that x has for that bag");
  return length;
}

void check_order(const Bags& bags) {
  for (int64_t i = 0; i < bags.total_rows(); ++i) {
    OX_CHECK(0 <= bags.order[i] && bags.order[i] < bags.rows, "order[", i, "] is ", bags.order[i],
             ", but x has ", bags.rows, " rows");
  }
}

}  // namespace

std::vector<Bag> locate_bags(const Bags& bags) {
  if (bags.order) check_order(bags);
  if (bags.offsets.data) check_offsets(bags);
  std::vector<Bag> located(bags.count);
  int64_t end = 0;
  for (int64_t b = 0; b < bags.count; ++b) {
    if (bags.layout == Layout::Padded) {
      const int64_t length = bags.lengths.data ? checked_length(bags, b, bags.rows) : bags.rows;
      located[b] = {b * bags.rows, length, b * bags.bag_stride};
      continue;
    }
    const int64_t first = bags.offsets.data ? bags.offsets[b] : end;
    // The sum of the lengths is checked below, where the message can give it.
    const int64_t room = bags.offsets.data ? bags.offsets[b + 1] - first : bags.rows;
    const int64_t length = bags.lengths.data ? checked_length(bags, b, room) : room;
    OX_CHECK(!__builtin_add_overflow(first, length, &end), "the sum of lengths overflows");
    located[b] = {first, length, end <= bags.rows ? first * bags.row_stride : 0};
  }
  OX_CHECK(bags.layout != Layout::Lengths || end == bags.rows, "lengths must sum to the ",
           bags.rows, " rows of x, but they sum to ", end);
  return located;
}

void write_table(const Bags& bags, const std::vector<Bag>& located, int64_t* table) {
  int64_t* lengths = table + bags.count + 1;
  for (int64_t b = 0; b < bags.count; ++b) {
    table[b] = located[b].first_row;
    lengths[b] = located[b].length;
  }
  table[bags.count] = bags.total_rows();
  lengths[bags.count] = 0;
}

}  // namespace ordinal_ext::bag_pool
