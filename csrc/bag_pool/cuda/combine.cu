// The forward pass's last launch, which joins the parts of cut bags and fills in the empty ones.
#include "bag_pool/cuda/splits.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/search.cuh"

namespace ordinal_ext::cuda {
namespace {

template <class Real>
__device__ __forceinline__ void fill_empty_bags(const SplitPlan<Real>& plan) {
  const int64_t results = plan.filters * plan.top;
  for (int64_t bag = grid_thread() / kWarpSize; bag < plan.bags.count;
       bag += grid_threads() / kWarpSize) {
    if (length_of(plan.bags, bag) > 0) continue;
#pragma unroll 1
    for (int64_t i = lane(); i < results; i += kWarpSize) plan.write(bag * results + i, 0, -1);
  }
}

// A bag's parts lie in the splits from `first` to `last`.
template <class Real>
struct CutBag {
  using Winner = Candidate<Real, int64_t>;

  const SplitPlan<Real>& plan;
  Splits splits;
  int group;
  int64_t first_subtile;
  int first, last;

  __device__ __forceinline__ Winner candidate(int split, int64_t filter, int rank) const {
    const BagPart kind = split == first ? BagPart::First : BagPart::Later;
    const Candidate<Real> found = plan.part(kind, group, split, filter)[rank * plan.filters];
    return found.in_bag((splits.begin(split) - first_subtile) * kSubtileWindows);
  }

  // The best that a part has left, once `taken` winners are known and the last was `previous`.
  __device__ __forceinline__ Winner next(int split, int64_t filter, int taken,
                                         const Winner& previous) const {
    const auto is_taken = [&](int64_t rank) {
      return !previous.beats(candidate(split, filter, static_cast<int>(rank)));
    };
    return candidate(split, filter, static_cast<int>(partition_point(0, taken, is_taken)));
  }
};

// There is a block for each split and each kBlockThreads filters, so a bag with many parts has
// many blocks. They divide the filters, and a team of lanes divides each filter's parts.
template <class Real, bool kOneWinner>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    combine_splits(const SplitPlan<Real> plan) {
  using Winner = Candidate<Real, int64_t>;
  fill_empty_bags(plan);

  const unsigned all_splits = plan.groups * plan.group_splits, own = blockIdx.x % all_splits;
  const int group = own / plan.group_splits, split = own % plan.group_splits;
  const Splits splits = plan.splits_of(group);
  if (splits.begin(split) == splits.group_end) return;
  if (splits.length * kSubtileWindows > kMostSplitSlots && split == 0 && threadIdx.x == 0) {
    reject("the bags have about %lld rows, which is too many for one call\n",
           (splits.group_end - splits.group_begin) * kSubtileWindows);  // and more than expected
  }
  const int64_t bag = plan.first_bag(group, split), first_subtile = plan.first_subtiles[bag];
  const CutBag<Real> cut{plan,
                         splits,
                         group,
                         first_subtile,
                         splits.holding(first_subtile),
                         splits.holding(plan.first_subtiles[bag + 1] - 1)};
  int team = kWarpSize;
  while (team > cut.last - cut.first) team /= 2;
  const int helper = split - cut.first - 1, member = threadIdx.x & (team - 1);
  if (helper < 0 || helper >= team) return;

  const int64_t own_filter = int64_t{blockIdx.x / all_splits} * kBlockThreads +
                             (helper * kBlockThreads + threadIdx.x) / team;
  if (own_filter - lane() / team >= plan.filters) return;  // the whole warp
  const int64_t filter = min(own_filter, plan.filters - 1);
  Winner previous{};
  for (int rank = 0; rank < (kOneWinner ? 1 : plan.top); ++rank) {
    Winner best = Winner::none();
#pragma unroll(kOneWinner ? 4 : 1)
    for (int part = cut.first + member; part <= cut.last; part += team) {
      best.meet(cut.next(part, filter, rank, previous));
    }
    for (int bits = 1; bits < team; bits *= 2) best.meet(best.from_lane_xor(bits));
    if (member == 0 && own_filter == filter) plan.write_winner(group, bag, filter, rank, best);
    previous = best;
  }
}

}  // namespace

template <class Real>
void combine(const SplitPlan<Real>& plan, const Context& context) {
  const int64_t joining = plan.groups * plan.group_splits * ceil_div(plan.filters, kBlockThreads);
  const int64_t blocks = std::max(joining, striding_blocks(context, plan.bags.count * kWarpSize));
  launch(context, plan.top == 1 ? combine_splits<Real, true> : combine_splits<Real, false>,
         {blocks}, plan);
}

template void combine(const SplitPlan<float>&, const Context&);
template void combine(const SplitPlan<double>&, const Context&);

}  // namespace ordinal_ext::cuda
