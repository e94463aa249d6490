// The bag kernels on seeded random problems, with each instruction set and each screening product.
// Arrays have no spare element, so a sanitizer sees any overrun. Usage: bag_pool_check [SEEDS]
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "bag_pool/bags.h"
#include "bag_pool/cpu.h"
#include "isa/dispatch.h"
#include "support.h"

using namespace ordinal_ext;
using namespace ordinal_ext::bag_pool;
using namespace ordinal_ext::checks;

template <class Stored, class Value>
struct Results {
  std::vector<Value> values;
  std::vector<int64_t> indices;
  std::vector<Stored> grad_x, grad_weight, grad_bias;
};

// `Value` is the type of the values and their gradients.
template <class Stored, class Value>
class Case {
 public:
  // With `exact`, small integers make every sum exact.
  Case(DType dtype, int seed, bool exact) : random_(seed) {
    problem_.dtype = dtype;
    problem_.wide = !std::is_same_v<Stored, Value>;
    if (seed % 37 == 36) {
      draw_many_filters();
    } else {
      const Layout layout = Layout(random_.between(0, 3));
      draw_layout(draw_sizes(seed % 3 == 0), layout, 1);
    }
    if (random_.one_in(2)) draw_order();

    const auto draw = [&](auto& array, size_t size) {
      array.resize(size);
      for (auto& value : array)
        value = std::decay_t<decltype(value)>(exact ? random_.between(-2, 2) : random_.real());
    };
    std::vector<Stored> row;
    x_.assign(problem_.bags.total_rows() * problem_.bags.features, Stored(NAN));
    for (const Bag& bag : locate_bags(problem_.bags)) {
      for (int64_t r = 0; r < bag.length; ++r) {
        draw(row, problem_.bags.features);
        for (size_t c = 0; c < row.size(); ++c) x_[place(row_of(bag, r), c)] = row[c];
      }
    }
    draw(bias_, problem_.groups * problem_.filters);
    draw(weight_, bias_.size() * problem_.depth());
    draw(upstream_, problem_.bags.count * problem_.filters * problem_.top);
    problem_.bags.x = x_.data();
    problem_.weight = weight_.data();
  }

  Results<Stored, Value> run(int64_t threads) const {
    auto out = filled_with<Stored, Value>(NAN, kMaxIndex);
    forward_on_cpu({problem_, bias_.data(), out.values.data(), out.indices.data()},
                   plain_threads(threads));
    // The backward pass must not trust an index, which may come from anywhere.
    std::vector<int64_t> indices = out.indices;
    for (size_t i = 0; i < indices.size(); i += 2)
      if (indices[i] < 0) indices[i] = i % 4 ? kMaxIndex : -kMaxIndex;
    const auto backward = [&](Stored* grad_x, Stored* grad_weight, Stored* grad_bias) {
      backward_on_cpu({problem_, upstream_.data(), out.values.data(), indices.data(), grad_x,
                       grad_weight, grad_bias},
                      plain_threads(threads));
    };
    if (threads % 2) {
      backward(out.grad_x.data(), out.grad_weight.data(), out.grad_bias.data());
    } else {
      backward(out.grad_x.data(), nullptr, nullptr);
      backward(nullptr, out.grad_weight.data(), nullptr);
      backward(nullptr, nullptr, out.grad_bias.data());
    }
    return out;
  }

  Results<double, double> reference() const {
    auto out = filled_with<double, double>(0, -1);
    const std::vector<Bag> bags = locate_bags(problem_.bags);
    for (int64_t b = 0; b < problem_.bags.count; ++b) {
      for (int64_t f = 0; f < problem_.filters; ++f) {
        const int64_t filter = b / problem_.bags_per_group() * problem_.filters + f;
        int64_t at = (b * problem_.filters + f) * problem_.top;
        for (const Winner& winner : winners(bags[b], filter))
          record(bags[b], filter, winner, at++, out);
      }
    }
    return out;
  }

 private:
  static constexpr int64_t kMaxIndex = std::numeric_limits<int64_t>::max();

  struct Winner {
    double response;
    int64_t index;
  };

  // Returns the most rows of a bag.
  int64_t draw_sizes(bool screened) {
    Bags& bags = problem_.bags;
    const bool many_bags = !screened && random_.one_in(8);
    problem_.groups = random_.among({1, 1, 2, screened ? 1 : 3});
    problem_.top = random_.among<int64_t>({1, 1, 1, 2, 5, 16, kMaxTop});
    problem_.window = random_.among({1, 1, 2, screened ? 1 : 5});
    problem_.padding = random_.among({0, 0, 1, 3});
    problem_.activation = random_.among({Activation::None, Activation::Relu});
    if (screened) {
      const int64_t longest = random_.among({40, 120, 500});
      bags.count = longest < 100 ? 8 : 2;
      bags.features = random_.between(96, 150);
      problem_.filters = random_.between(28, 90);
      return longest;
    }
    bags.count = problem_.groups * (many_bags ? random_.between(10, 300) : random_.between(0, 6));
    bags.features = random_.between(1, many_bags ? 20 : random_.among({4, 20, 160, 300}));
    problem_.filters = random_.between(1, many_bags ? 6 : random_.among({6, 70}));
    return random_.among({2, 12, many_bags ? 12 : 60});
  }

  // Too many for the cache. Wide holes make enough rows to cut the features into slices, cheaply.
  void draw_many_filters() {
    problem_.groups = random_.between(1, 2);
    problem_.top = kMaxTop;
    problem_.window = random_.between(1, 2);
    problem_.filters = random_.between(2500, 2600);
    problem_.bags.count = 2 * problem_.groups;
    problem_.bags.features = random_.between(129, 150);
    draw_layout(4, Layout::Holes, 300);
  }

  void draw_layout(int64_t longest, Layout layout, int64_t hole) {
    Bags& bags = problem_.bags;
    bags.layout = layout;
    for (int64_t b = 0; b < bags.count; ++b) {
      lengths_.push_back(random_.between(longest < 100 ? 0 : longest - 30, longest));
      offsets_.push_back(offsets_.back() + lengths_.back() + (layout == Layout::Holes) * hole);
    }
    const bool padded = bags.layout == Layout::Padded, transposed = random_.one_in(4);
    bags.rows = padded ? longest : offsets_.back();
    bags.row_stride = transposed ? 1 : bags.features;
    bags.feature_stride = transposed ? bags.total_rows() : 1;
    bags.bag_stride = padded ? longest * bags.row_stride : 0;
    if (bags.layout != Layout::Offsets) bags.lengths.data = lengths_.data();
    if (bags.layout == Layout::Offsets || bags.layout == Layout::Holes)
      bags.offsets.data = offsets_.data();
  }

  // Some orders leave long runs of rows as they were, like a mask with a few holes.
  void draw_order() {
    const int64_t rows = problem_.bags.rows, odds = random_.among({1, 20});
    order_.resize(problem_.bags.total_rows());
    for (auto first = order_.begin(); first != order_.end(); first += rows) {
      std::iota(first, first + rows, 0);
      for (int64_t i = 0; i < rows; ++i)
        if (random_.one_in(odds)) std::swap(first[i], first[random_.between(i, rows - 1)]);
    }
    problem_.bags.order = order_.data();
  }

  // Counted over all rows of x.
  int64_t row_of(const Bag& bag, int64_t row) const {
    if (order_.empty()) return bag.first_row + row;
    return (problem_.bags.layout == Layout::Padded ? bag.first_row : 0) +
           order_[bag.first_row + row];
  }

  int64_t place(int64_t row, int64_t feature) const {
    return row * problem_.bags.row_stride + feature * problem_.bags.feature_stride;
  }

  template <class S, class V>
  Results<S, V> filled_with(float value, int64_t index) const {
    const auto array = [&](size_t size) { return std::vector<S>(size, S(value)); };
    return {std::vector<V>(upstream_.size(), V(value)),
            std::vector<int64_t>(upstream_.size(), index), array(x_.size()), array(weight_.size()),
            array(bias_.size())};
  }

  // Calls `visit(row of x, feature, element of the weight)` over the part of a window in its bag.
  template <class Visit>
  void visit_window(const Bag& bag, int64_t index, int64_t filter, Visit visit) const {
    for (int64_t tap = 0; tap < problem_.window; ++tap) {
      const int64_t row = index + tap - problem_.padding;
      if (row < 0 || row >= bag.length) continue;
      for (int64_t c = 0; c < problem_.bags.features; ++c)
        visit(row_of(bag, row), c, filter * problem_.depth() + c * problem_.window + tap);
    }
  }

  std::vector<Winner> winners(const Bag& bag, int64_t filter) const {
    std::vector<Winner> all;
    for (int64_t i = 0; i < problem_.windows_in(bag.length); ++i) {
      double response = bias_[filter];
      visit_window(bag, i, filter,
                   [&](auto row, auto c, auto w) { response += x_[place(row, c)] * weight_[w]; });
      all.push_back({response, i});
    }
    std::stable_sort(all.begin(), all.end(),
                     [](const Winner& a, const Winner& b) { return a.response > b.response; });
    all.resize(std::min<int64_t>(all.size(), problem_.top));
    return all;
  }

  void record(const Bag& bag, int64_t filter, const Winner& winner, int64_t at,
              Results<double, double>& out) const {
    out.indices[at] = winner.index;
    if (problem_.activation == Activation::Relu && winner.response <= 0) return;
    out.values[at] = winner.response;
    out.grad_bias[filter] += upstream_[at];
    visit_window(bag, winner.index, filter, [&](auto row, auto c, auto w) {
      out.grad_x[row * problem_.bags.features + c] += upstream_[at] * weight_[w];
      out.grad_weight[w] += upstream_[at] * x_[place(row, c)];
    });
  }

  Random random_;
  Problem problem_{};
  std::vector<int64_t> lengths_, offsets_{0}, order_;
  std::vector<Stored> x_, weight_, bias_;
  std::vector<Value> upstream_;
};

template <class Actual, class Expected>
void require_equal(const Actual& actual, const Expected& expected, int seed) {
  require(holds(actual.values, expected.values), "the values", seed);
  require(actual.indices == expected.indices, "the indices", seed);
  require(holds(actual.grad_x, expected.grad_x), "the gradient of x", seed);
  require(holds(actual.grad_weight, expected.grad_weight), "the gradient of the weight", seed);
  require(holds(actual.grad_bias, expected.grad_bias), "the gradient of the bias", seed);
}

template <class Stored, class Value>
void check(DType dtype, int seed) {
  const Case<Stored, Value> exact(dtype, seed, true), rounded(dtype, seed, false);
  const auto expected = exact.reference();
  for (int isa = 0; isa <= int(best_isa()); ++isa) {
    cap_isa(Isa(isa));
    set_screening(ScreenProduct::Off);
    const auto plain = rounded.run(1);
    for (int product = 0; product <= int(ScreenProduct::PortableInt8); ++product) {
      set_screening(ScreenProduct(product));
      require_equal(exact.run(1 + product), expected, seed);
      require_equal(rounded.run(4 - product % 4), plain, seed);
    }
  }
}

int main(int argc, char** argv) {
  const int seeds = argc > 1 ? std::atoi(argv[1]) : 120;
  for (int seed = 0; seed < seeds; ++seed) {
    const DType dtype = DType(seed % 4);
    with_type(dtype, [&](auto type) {
      using Stored = decltype(type);
      (seed / 4 % 2 ? check<Stored, RealOf<Stored>> : check<Stored, Stored>)(dtype, seed);
    });
  }
  const ScreenCounts counts = take_screen_counts();
  require(counts.recomputed < counts.screened / 4, "screening pruned too little", seeds);
  const char* names[] = {"baseline", "avx2", "avx512"};
  std::printf("bag_pool: %d random problems are right, up to %s%s\n", seeds, names[int(best_isa())],
              has_amx()    ? " with AMX"
              : has_vnni() ? " with VNNI"
                           : "");
}
