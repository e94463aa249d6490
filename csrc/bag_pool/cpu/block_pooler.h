// The maxima of a block of windows, by whichever kernel is quickest. `maxsim` uses it too.
#pragma once

#include <memory>
#include <vector>

#include "bag_pool/cpu/blocks.h"
#include "bag_pool/cpu/insertion.h"
#include "bag_pool/cpu/operands.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// Both are [filters, top], and the caller may overwrite them. Indices count the segment's windows.
template <class Real>
struct Winners {
  Real* values;
  IndexOf<Real>* indices;
};

// One thread's scratch space. Its kernels are compiled once, in block_pooler.isa.cpp.
template <class Real>
class BlockPooler {
 public:
  // `filters` is the most that it will be given at once.
  BlockPooler(const Blocking& blocking, const WindowReader<Real>& reader, int64_t filters);
  ~BlockPooler();

  // `filters` is [count, depth], and must stay as it is until others are taken.
  void take_filters(const Real* filters, int64_t count);

  // Pools the cursor's block, and meanwhile fetches the next.
  void pool(const std::vector<Bag>& bags, const BlockCursor& cursor);

  // Of a segment that the block has ended. They last until the next call.
  Winners<Real> winners(int64_t segment);

 private:
  class Kernels;
  const std::unique_ptr<Kernels> kernels_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
