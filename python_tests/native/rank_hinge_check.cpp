// The hinge on seeded random inputs, against a loop over the pairs. Usage: rank_hinge_check [SEEDS]
#include <cmath>
#include <map>

#include "isa/dispatch.h"
#include "rank_hinge/cpu.h"
#include "support.h"

using namespace ordinal_ext;
using namespace ordinal_ext::checks;

template <class Stored>
void check(DType dtype, int seed) {
  Random random(seed);
  const bool threaded = seed % 25 == 0;
  const int64_t size = threaded ? 50000 : random.between(0, random.among({4, 200, 4000}));
  const int64_t num_ranks = threaded ? 500 : random.among({1, 2, 3, 9, 300});
  std::vector<Stored> scores(size);
  std::vector<int16_t> ranks(size);
  std::map<int64_t, std::vector<int64_t>> buckets;
  for (int64_t i = 0; i < size; ++i) {
    scores[i] = Stored(seed % 3 ? 4 * random.real() : random.between(-2, 2));
    if (seed % 7 == 0 && random.one_in(50))
      scores[i] = Stored(random.among({NAN, INFINITY, -INFINITY}));
    ranks[i] = random.one_in(10) ? -100 : random.between(0, num_ranks - 1);
    if (ranks[i] >= 0) buckets[ranks[i]].push_back(i);
  }
  RealOf<Stored> loss;
  std::vector<RealOf<Stored>> gradient(size);
  const rank_hinge::Params params{dtype,
                                  scores.data(),
                                  {ranks.data(), IntType::Int16},
                                  size,
                                  num_ranks,
                                  -100,
                                  random.among({1.0, 0.0, 0.3}),
                                  random.one_in(3),
                                  random.one_in(2),
                                  random.one_in(2),
                                  &loss,
                                  gradient.data()};
  rank_hinge::run_on_cpu(params, plain_threads(3));

  double total = 0, pairs = 0;
  std::vector<double> slopes(size);
  for (const auto& [rank, lows] : buckets) {
    const auto next = buckets.upper_bound(rank);
    if (next == buckets.end() || (next->first != rank + 1 && !params.bridge_gaps)) continue;
    for (size_t a = 0; a < lows.size(); ++a) {
      for (size_t b = 0; b < next->second.size(); ++b) {
        if (params.aligned && a != b) continue;
        const int64_t i = lows[a], j = next->second[b];
        const double low = scores[i], high = scores[j];
        ++pairs;
        if (!std::isfinite(low)) total = slopes[i] = NAN;
        if (!std::isfinite(high)) total = slopes[j] = NAN;
        if (!std::isfinite(low - high) || !(params.margin + low - high > 0)) continue;
        total += params.margin + low - high;
        ++slopes[i];
        --slopes[j];
      }
    }
  }
  const double divisor = params.mean && pairs > 0 ? pairs : 1;
  for (double& slope : slopes) slope /= divisor;
  require(holds(gradient, slopes), "the gradient", seed);
  require(same(loss, total) || std::abs(loss - total / divisor) <= 1e-6 * loss, "the loss", seed);
}

int main(int argc, char** argv) {
  const int seeds = argc > 1 ? std::atoi(argv[1]) : 200;
  for (int seed = 0; seed < seeds; ++seed) {
    cap_isa(Isa(seed / 4 % 3));
    with_type(DType(seed % 4), [&](auto type) { check<decltype(type)>(DType(seed % 4), seed); });
  }
  std::printf("rank_hinge: %d random problems are right\n", seeds);
}
