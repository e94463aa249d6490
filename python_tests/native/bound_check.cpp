// Screening's bound on inputs whose rounding errors line up, so that Cauchy-Schwarz is nearly
// tight: the bound keeps the winner, and a tighter one would drop it.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "bag_max/screen/bounds.h"
#include "support.h"

using namespace ordinal_ext;
using namespace ordinal_ext::bag_max::baseline;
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
bool survives(const ScreenKernels& kernels, const Values& winner, const Values& rival,
              const Values& filter, float factor) {
  const int64_t width = words_in(kDepth, kernels.bits);
  Values origin(kDepth), scratch(kDepth);
  const auto to_words = [&](const Values& vector, int offset, int32_t* words) {
    return kernels.to_words(vector.data(), origin.data(), kDepth, offset, scratch.data(), words);
  };
  std::vector<int32_t> rows(kTileRows * width), weights(width), panel(kScreenPanel * width);
  std::vector<RowTerms> row_terms;
  for (int r = 0; r < kTileRows; ++r)
    row_terms.emplace_back(to_words(r ? rival : winner, kernels.row_offset, &rows[r * width]), 0,
                           kDepth);
  PanelTerms terms{};
  terms.set(0, to_words(filter, 0, weights.data()));
  terms.norm[0] *= factor, terms.residual[0] *= factor;
  for (int i = 0; i < kDepth; ++i)
    terms.start[0] -= kernels.row_offset * reinterpret_cast<signed char*>(weights.data())[i];
  interleave(weights.data(), 1, width, 1, panel.data());

  Values thresholds(kScreenPanel, -INFINITY), uppers(kTileRows * kScreenPanel);
  Lookahead nothing;
  kernels.bound({rows.data(), row_terms.data(), kTileRows, width}, panel.data(), terms,
                thresholds.data(), uppers.data(), nothing);
  return uppers[0] >= thresholds[0];
}

// The winner's integers understate it by nearly the whole bound, and the rival's overstate it by as
// much. A first element of `limit` sets a vector's scale, and makes one integer step worth 1.
template <class Product>
void check() {
  const ScreenKernels& kernels = kScreenKernels<Product>;
  const float limit = Product::kLimit;
  const auto require_tight = [&](Values winner, Values rival, Values filter, float factor) {
    const auto respond = [&](const Values& row) {
      return std::inner_product(row.begin(), row.end(), filter.begin(), 0.0);
    };
    require(respond(winner) > respond(rival), "the winner does not win", Product::kBits);
    require(survives(kernels, winner, rival, filter, 1), "the winner is dropped", Product::kBits);
    require(!survives(kernels, winner, rival, filter, factor), "the bound is loose",
            Product::kBits);
  };
  require_tight(values(limit, 2, 256, 0.49f), values(limit, 2, 244, 0.51f), values(0, 2, 256, 1),
                0.9f);
  Values filter = values(limit, 2, 64, 0.49f);
  std::fill_n(&filter[66], 64, 0.51f);
  require_tight(values(0, 2, 64, 1), values(0, 66, 64, 0.95f), filter, 0.6f);
}

int main() {
  check<PortableInt16>();
  check<PortableInt8>();
  std::printf("bound: it holds, and is nearly tight, with 16 and 8 bits\n");
}
