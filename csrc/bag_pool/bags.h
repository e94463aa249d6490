// Reads and checks, on the host, how the rows divide into bags.
#pragma once

#include <cstdint>
#include <vector>

#include "bag_pool/params.h"

namespace ordinal_ext::bag_pool {

struct Bag {
  int64_t first_row;  // among all rows, counting those of a padded batch end to end
  int64_t length;
  int64_t first_element;  // its offset from `Bags::x`
};

// The bags in order of their rows. Throws, naming the value, unless `offsets` and `lengths` are
// what the layout asks for, and `order` stays within the rows. Does not read `x`.
std::vector<Bag> locate_bags(const Bags& bags);

// Fills `ForwardParams::table`.
void write_table(const Bags& bags, const std::vector<Bag>& located, int64_t* table);

}  // namespace ordinal_ext::bag_pool
