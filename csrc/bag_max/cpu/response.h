// The response of a filter to a window, computed in two ways that give the same bits.
//
// A shallow response is one chain of multiply-adds. A deep one is kChains chains, the c-th over
// elements c, c + kChains, ..., added in order. A tile runs the chains one after another, with a
// filter in each lane; a lone pair runs them side by side, with a chain in each lane. So the
// kernels may choose either way for any response, and batching, threads and screening change no
// bit.
#pragma once

#include <algorithm>

#include "bag_max/cpu/lookahead.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// A tile's accumulators take three quarters of the registers.
constexpr int kTileRows = 6, kTileVectors = kVectorRegisters / 8;
constexpr int kChains = 8;

constexpr int64_t kDeep = 128;  // below this, starting and ending the chains costs a tile too much

constexpr int chains_in(int64_t depth) { return depth < kDeep ? 1 : kChains; }

// A panel holds this many filters, interleaved in the order that a tile reads them.
template <class Real>
constexpr int kPanelFilters = kTileVectors * kLanes<Real>;

// Makes a panel of the rows of `filters`, [count, depth]. Lanes beyond `count` repeat the last.
template <class T>
void interleave(const T* filters, int64_t count, int64_t depth, int chains, T* panel) {
  constexpr int kWidth = 16 / sizeof(T);
  for (int64_t first = 0; first < round_up(count, kLanes<T>); first += kWidth) {
    const T* sources[kWidth];
    for (int lane = 0; lane < kWidth; ++lane)
      sources[lane] = filters + std::min(first + lane, count - 1) * depth;
    T* to = panel + first;
    for (int chain = 0; chain < chains; ++chain) {
      for (int64_t k = chain; k < depth; k += chains, to += kPanelFilters<T>) {
        Vector<T, kWidth> column;
        OX_UNROLL for (int lane = 0; lane < kWidth; ++lane) column[lane] = sources[lane][k];
        store(to, column);
      }
    }
  }
}

// The responses of the first `kVectors` vectors of a panel's filters to `kTileRows` windows.
template <class Real, int kVectors, int kChainCount>
OX_INLINE void respond_tile(const Real* const (&windows)[kTileRows], const Real* panel,
                            int64_t depth, Lookahead& ahead,
                            Vector<Real> (&sums)[kTileRows][kVectors]) {
  // Indexed as memory, so that the totals take no registers from the running chain.
  alignas(kCacheLine) Real totals[kTileRows * kVectors * kLanes<Real>];
  for (int chain = 0;; ++chain) {
    OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
      OX_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Vector<Real>{};
    }
    ahead.step();
    OX_PRAGMA(GCC unroll 2)
    for (int64_t k = chain; k < depth; k += kChainCount, panel += kPanelFilters<Real>) {
      Vector<Real> weights[kVectors];
      OX_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(panel + v * kLanes<Real>);
      OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
        const Vector<Real> value = broadcast(windows[r][k]);
        OX_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
            multiply_add(value, weights[v], sums[r][v]);
      }
    }
    if constexpr (kChainCount == 1) return;
    OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
      OX_UNROLL for (int v = 0; v < kVectors; ++v) {
        Real* total = totals + (r * kVectors + v) * kLanes<Real>;
        if (chain > 0) sums[r][v] += load(total);
        store(total, sums[r][v]);
      }
    }
    if (chain == kChainCount - 1) return;
    asm volatile("" : "+m"(totals));
  }
}

// Enough pairs at once to hide the latency of a multiply-add.
constexpr int kPairsAtOnce = 4;

// The deep responses of `filters[p]` to `windows[p]`.
template <class Real>
OX_INLINE void respond_pairs(const Real* const (&windows)[kPairsAtOnce],
                             const Real* const (&filters)[kPairsAtOnce], int64_t depth,
                             Real (&responses)[kPairsAtOnce]) {
  constexpr int kWidth = std::min(kChains, kLanes<Real>), kParts = kChains / kWidth;
  Vector<Real, kWidth> sums[kPairsAtOnce][kParts] = {};
  const int64_t whole = depth - depth % kChains;
  for (int64_t k = 0; k < whole; k += kChains) {
    OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
      OX_UNROLL for (int part = 0; part < kParts; ++part) {
        const int64_t at = k + part * kWidth;
        sums[p][part] = multiply_add(load_n<kWidth>(windows[p] + at),
                                     load_n<kWidth>(filters[p] + at), sums[p][part]);
      }
    }
  }
  Real chains[kPairsAtOnce][kChains];
  OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
    OX_UNROLL for (int part = 0; part < kParts; ++part)
        store(chains[p] + part * kWidth, sums[p][part]);
  }
  for (int64_t k = whole; k < depth; ++k) {
    OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
      chains[p][k - whole] = multiply_add(windows[p][k], filters[p][k], chains[p][k - whole]);
    }
  }
  OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
    responses[p] = chains[p][0];
    OX_UNROLL for (int chain = 1; chain < kChains; ++chain) responses[p] += chains[p][chain];
  }
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
