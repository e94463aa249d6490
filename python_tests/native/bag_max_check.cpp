// The bag kernels on seeded random shapes, with each instruction set and each screening product.
// Arrays have no spare element, so a sanitizer sees any overrun. Usage: bag_max_check [SEEDS]
#include <cmath>

#include "bag_max/bags.h"
#include "bag_max/cpu.h"
#include "isa/dispatch.h"
#include "support.h"

using namespace ordinal_ext;
using namespace ordinal_ext::bag_max;
using namespace ordinal_ext::checks;

template <class T>
struct Results {
  std::vector<T> values;
  std::vector<int64_t> indices;
  std::vector<T> grad_x, grad_weight, grad_bias;
};

template <class Stored>
struct Case {
  Problem problem{};
  std::vector<int64_t> lengths, offsets{0};
  std::vector<Stored> x, weight, bias, upstream;
  int64_t all_rows;

  // With `exact`, small integers make every sum exact.
  Case(DType dtype, int seed, bool exact) {
    Random random(seed);
    const bool wide = seed % 3 == 0;  // enough to be screened
    Bags& bags = problem.bags;
    bags.layout = Layout(random.between(0, 3));
    bags.count = wide ? 2 : random.between(0, 9);
    bags.features = wide ? random.between(128, 150) : random.between(1, random.among({4, 20, 160}));
    problem.dtype = dtype;
    problem.filters = wide ? random.between(48, 90) : random.between(1, random.among({6, 70}));
    problem.window = random.among({1, 1, 2, wide ? 1 : 5});
    problem.padding = random.among({0, 0, 1, 3});
    problem.activation = random.among({Activation::None, Activation::Relu});

    const int64_t longest = wide ? random.among({120, 120, 500}) : random.among({2, 12, 60});
    for (int64_t b = 0; b < bags.count; ++b) {
      lengths.push_back(random.between(wide ? longest - 30 : 0, longest));
      offsets.push_back(offsets.back() + lengths.back() + (bags.layout == Layout::Holes));
    }
    const bool padded = bags.layout == Layout::Padded;
    bags.rows = padded ? longest : offsets.back();
    all_rows = padded ? bags.count * longest : bags.rows;
    const bool transposed = random.one_in(4);
    bags.row_stride = transposed ? 1 : bags.features;
    bags.feature_stride = transposed ? all_rows : 1;
    bags.bag_stride = padded ? longest * bags.row_stride : 0;
    if (bags.layout != Layout::Offsets) bags.lengths.data = lengths.data();
    if (bags.layout == Layout::Offsets || bags.layout == Layout::Holes)
      bags.offsets.data = offsets.data();

    const auto draw = [&] { return Stored(exact ? random.between(-2, 2) : random.real()); };
    x.assign(all_rows * bags.features, Stored(NAN));
    for (const Bag& bag : locate_bags(bags)) {
      for (int64_t r = 0; r < bag.length; ++r) {
        for (int64_t c = 0; c < bags.features; ++c) x[place(bag, r, c)] = draw();
      }
    }
    std::generate_n(std::back_inserter(weight), problem.filters * problem.depth(), draw);
    std::generate_n(std::back_inserter(bias), problem.filters, draw);
    std::generate_n(std::back_inserter(upstream), bags.count * problem.filters, draw);
    weight.shrink_to_fit(), bias.shrink_to_fit(), upstream.shrink_to_fit();
    bags.x = x.data();
    problem.weight = weight.data();
  }

  int64_t place(const Bag& bag, int64_t row, int64_t feature) const {
    return bag.first_element + row * problem.bags.row_stride +
           feature * problem.bags.feature_stride;
  }

  template <class T>
  Results<T> filled_with(T value) const {
    const auto array = [&](size_t size) { return std::vector<T>(size, value); };
    return {array(upstream.size()), std::vector<int64_t>(upstream.size(), -1), array(x.size()),
            array(weight.size()), array(bias.size())};
  }

  Results<Stored> run(int64_t threads) const {
    Results<Stored> out = filled_with(Stored(NAN));
    forward_on_cpu({problem, bias.data(), out.values.data(), out.indices.data()},
                   plain_threads(threads));
    backward_on_cpu({problem, upstream.data(), out.values.data(), out.indices.data(),
                     out.grad_x.data(), out.grad_weight.data(), out.grad_bias.data()},
                    plain_threads(threads));
    return out;
  }

  // Calls `visit(row, feature, element of the weight)` over the part of a window inside its bag.
  template <class Visit>
  void visit_window(const Bag& bag, int64_t index, int64_t filter, Visit visit) const {
    for (int64_t tap = 0; tap < problem.window; ++tap) {
      const int64_t row = index + tap - problem.padding;
      if (row < 0 || row >= bag.length) continue;
      for (int64_t c = 0; c < problem.bags.features; ++c)
        visit(row, c, filter * problem.depth() + c * problem.window + tap);
    }
  }

  Results<double> reference() const {
    Results<double> out = filled_with(0.0);
    int64_t at = 0;
    for (const Bag& bag : locate_bags(problem.bags)) {
      for (int64_t f = 0; f < problem.filters; ++f, ++at) {
        if (bag.length == 0) continue;
        double best = -INFINITY;
        for (int64_t i = 0; i < problem.windows_in(bag.length); ++i) {
          double response = bias[f];
          visit_window(bag, i, f, [&](auto r, auto c, auto w) {
            response += x[place(bag, r, c)] * weight[w];
          });
          if (response > best) best = response, out.indices[at] = i;
        }
        if (problem.activation == Activation::Relu && best <= 0) continue;
        out.values[at] = best;
        out.grad_bias[f] += upstream[at];
        visit_window(bag, out.indices[at], f, [&](auto r, auto c, auto w) {
          out.grad_x[(bag.first_row + r) * problem.bags.features + c] += upstream[at] * weight[w];
          out.grad_weight[w] += upstream[at] * x[place(bag, r, c)];
        });
      }
    }
    return out;
  }
};

template <class Stored, class Exact>
void require_equal(const Results<Stored>& actual, const Results<Exact>& expected, int seed) {
  require(holds(actual.values, expected.values), "the values", seed);
  require(actual.indices == expected.indices, "the indices", seed);
  require(holds(actual.grad_x, expected.grad_x), "the gradient of x", seed);
  require(holds(actual.grad_weight, expected.grad_weight), "the gradient of the weight", seed);
  require(holds(actual.grad_bias, expected.grad_bias), "the gradient of the bias", seed);
}

template <class Stored>
void check(DType dtype, int seed) {
  const Case<Stored> exact(dtype, seed, true), rounded(dtype, seed, false);
  const Results<double> expected = exact.reference();
  for (int isa = 0; isa <= int(best_isa()); ++isa) {
    cap_isa(Isa(isa));
    set_screening(ScreenProduct::Off);
    const Results<Stored> plain = rounded.run(1);
    for (int product = 0; product <= int(ScreenProduct::PortableInt8); ++product) {
      set_screening(ScreenProduct(product));
      require_equal(exact.run(1 + product), expected, seed);
      require_equal(rounded.run(4 - product), plain, seed);
    }
  }
}

int main(int argc, char** argv) {
  const int seeds = argc > 1 ? std::atoi(argv[1]) : 120;
  for (int seed = 0; seed < seeds; ++seed) {
    with_type(DType(seed % 4), [&](auto type) { check<decltype(type)>(DType(seed % 4), seed); });
  }
  const ScreenCounts counts = take_screen_counts();
  require(counts.recomputed < counts.screened / 4, "screening pruned too little", seeds);
  const char* names[] = {"baseline", "avx2", "avx512"};
  std::printf("bag_max: %d random problems are right, up to %s%s\n", seeds, names[int(best_isa())],
              has_vnni() ? " with VNNI" : "");
}
