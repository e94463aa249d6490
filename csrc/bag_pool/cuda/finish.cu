// The forward pass's last launch, which joins the pieces of cut bags and fills in the empty ones.
#include "bag_pool/cuda/strands.cuh"
#include "common/cuda/search.cuh"

namespace ordinal_ext::cuda {
namespace {

template <class Real>
__device__ __forceinline__ void fill_empty_bags(const StrandPlan<Real>& plan) {
  const int64_t results = plan.filters * plan.top;
  for (int64_t bag = grid_thread() / kWarpSize; bag < plan.bags.count;
       bag += grid_threads() / kWarpSize) {
    if (length_of(plan.bags, bag) > 0) continue;
#pragma unroll 1
    for (int64_t i = lane(); i < results; i += kWarpSize) plan.write(bag * results + i, 0, -1);
  }
}

// A bag's pieces lie in the strands from `first` to `last`.
template <class Real>
struct CutBag {
  using Winner = Candidate<Real, int64_t>;

  const StrandPlan<Real>& plan;
  Strands strands;
  int group;
  int64_t first_granule;
  int first, last;

  __device__ __forceinline__ Winner candidate(int strand, int64_t filter, int rank) const {
    const Piece kind = strand == first ? Piece::First : Piece::Later;
    const Candidate<Real> found = plan.piece(kind, group, strand, filter)[rank * plan.filters];
    return found.in_bag((strands.begin(strand) - first_granule) * kGranuleWindows);
  }

  // The best that a piece has left, once `taken` winners are known and the last was `previous`.
  __device__ __forceinline__ Winner next(int strand, int64_t filter, int taken,
                                         const Winner& previous) const {
    const auto is_taken = [&](int64_t rank) {
      return !previous.beats(candidate(strand, filter, static_cast<int>(rank)));
    };
    return candidate(strand, filter, static_cast<int>(partition_point(0, taken, is_taken)));
  }
};

// There is a block for each strand and each kBlockThreads filters, so a bag with many pieces has
// many blocks. They divide the filters, and a team of lanes divides each filter's pieces.
template <class Real, bool kOneWinner>
__global__ void __launch_bounds__(kBlockThreads) finish_bags(const StrandPlan<Real> plan) {
  using Winner = Candidate<Real, int64_t>;
  fill_empty_bags(plan);

  const unsigned all_strands = plan.groups * plan.group_strands, own = blockIdx.x % all_strands;
  const int group = own / plan.group_strands, strand = own % plan.group_strands;
  const Strands strands = plan.strands_of(group);
  if (strands.begin(strand) == strands.group_end) return;
  const int64_t bag = plan.first_bag(group, strand), first_granule = plan.first_granules[bag];
  const CutBag<Real> cut{plan,
                         strands,
                         group,
                         first_granule,
                         strands.holding(first_granule),
                         strands.holding(plan.first_granules[bag + 1] - 1)};
  int team = kWarpSize;
  while (team > cut.last - cut.first) team /= 2;
  const int part = strand - cut.first - 1, member = threadIdx.x & (team - 1);
  if (part < 0 || part >= team) return;

  const int64_t own_filter = int64_t{blockIdx.x / all_strands} * kBlockThreads +
                             (part * kBlockThreads + threadIdx.x) / team;
  if (own_filter - lane() / team >= plan.filters) return;  // the whole warp
  const int64_t filter = min(own_filter, plan.filters - 1);
  Winner previous{};
  for (int rank = 0; rank < (kOneWinner ? 1 : plan.top); ++rank) {
    Winner best = Winner::none();
#pragma unroll(kOneWinner ? 4 : 1)
    for (int piece = cut.first + member; piece <= cut.last; piece += team) {
      best.meet(cut.next(piece, filter, rank, previous));
    }
    for (int bits = 1; bits < team; bits *= 2) best.meet(best.from_lane_xor(bits));
    if (member == 0 && own_filter == filter) plan.write_winner(group, bag, filter, rank, best);
    previous = best;
  }
}

}  // namespace

template <class Real>
void finish(const StrandPlan<Real>& plan, const Context& context) {
  const int64_t joining = plan.groups * plan.group_strands * ceil_div(plan.filters, kBlockThreads);
  const int64_t blocks = std::max(joining, striding_blocks(context, plan.bags.count * kWarpSize));
  launch(context, plan.top == 1 ? finish_bags<Real, true> : finish_bags<Real, false>, {blocks},
         plan);
}

template void finish(const StrandPlan<float>&, const Context&);
template void finish(const StrandPlan<double>&, const Context&);

}  // namespace ordinal_ext::cuda
