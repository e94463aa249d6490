// Screening's bound on inputs whose rounding errors line up, so that Cauchy-Schwarz is nearly
// tight: the bound keeps the winner, and a tighter one would drop it.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "bag_pool/cpu/screen/bounds.h"
#include "support.h"

using namespace ordinal_ext;
using namespace ordinal_ext::bag_pool::baseline;
using namespace ordinal_ext::checks;

constexpr int kDepth = 320;
using Values = std::vector<float>;

// `count` copies of `value` from `first` on, after `head`, and zeros elsewhere.
Values values(float head, int first, int count, float value) {
  Values result(kDepth);
  result[0] = head;
  std::fill_n(&result[first], count, value);
  return result;
}

// Whether `winner` survives beside `rival`, with `factor` times the bound.
template <class Product>
bool survives(const Values& winner, const Values& rival, const Values& filter, float factor) {
  const int64_t width = words_in(kDepth, Product::kBits);
  std::vector<int32_t> rows(2 * kBatchSize * width), weights(kBatchSize * width);
  float step[kBatchSize], norm[kBatchSize], error[kBatchSize];
  const RowTerms row_terms{step, norm, error};
  Lookahead nothing;
  const Window<float> both[] = {{winner.data(), 0, 0}, {rival.data(), 0, 1}};
  const Window<float> only{filter.data(), 0, 0};
  quantise_rows<Product, float>({both, 2, kDepth}, {}, rows.data(), row_terms, nothing);
  PanelTerms terms{};
  quantise_filters<Product>({&only, 1, kDepth}, weights.data(), terms, 0, nothing);
  terms.norm[0] *= factor, terms.residual[0] *= factor;

  std::vector<int32_t> panel(kScreenPanel * width), products(kTileRows * kScreenPanel);
  interleave<1>(weights.data(), 1, width, panel.data());
  multiply<Product, kStripVectors>(rows.data(), 2, width, panel.data(), terms.start,
                                   products.data(), nothing);
  const StripProducts strip(products.data(), row_terms, terms, 0);
  uint32_t marks[kStrip];
  strip.mark_survivors(0, 2, strip.bound(0, 2), marks);
  return marks[0] & 1;
}

// The winner's integers understate it by nearly the whole bound, and the rival's overstate it by as
// much. A first element of `limit` sets a vector's scale, and makes one integer step worth 1.
template <class Product>
void check(float rows_factor, float filter_factor) {
  const float limit = Product::kRowLimit;
  const auto require_tight = [&](Values winner, Values rival, Values filter, float factor) {
    const auto respond = [&](const Values& row) {
      return std::inner_product(row.begin(), row.end(), filter.begin(), 0.0);
    };
    require(respond(winner) > respond(rival), "the winner does not win", Product::kBits);
    require(survives<Product>(winner, rival, filter, 1), "the winner is dropped", Product::kBits);
    require(!survives<Product>(winner, rival, filter, factor), "the bound is loose",
            Product::kBits);
  };
  require_tight(values(limit, 2, 256, 0.49f), values(limit, 2, 244, 0.51f), values(0, 2, 256, 1),
                rows_factor);
  Values filter = values(limit, 2, 64, 0.49f);
  std::fill_n(&filter[66], 64, 0.51f);
  require_tight(values(0, 2, 64, 1), values(0, 66, 64, 0.95f), filter, filter_factor);
}

int main() {
  check<PortableInt16>(0.9f, 0.6f);
  check<PortableInt8>(0.9f, 0.6f);
  check<Unmeasured<PortableInt8>>(0.8f, 0.3f);
  std::printf("bound: it holds, and is nearly tight, with 16 and 8 bits\n");
}
