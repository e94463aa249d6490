// The response of a filter to a window, computed in two ways that give the same bits.
//
// A shallow response is one chain of multiply-adds. A deep one is kChains chains, added in order.
// The c-th runs over elements c, c + kChains, ..., and any odd elements at the end go to the last
// chains. A tile runs the chains one after another, with a filter in each lane; a lone pair runs
// them side by side, with a chain in each lane. So the kernels may choose either way for any
// response, and batching, threads and screening change no bit.
#pragma once

#include <algorithm>

#include "bag_pool/cpu/lookahead.h"
#include "isa/convert.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// A tile's accumulators take three quarters of the registers.
constexpr int kTileRows = 6, kTileVectors = kVectorRegisters / 8;
constexpr int kChains = 8;

constexpr int64_t kDeep = 96;  // below this, starting and ending the chains costs a tile too much

constexpr int chains_in(int64_t depth) { return depth < kDeep ? 1 : kChains; }

// A panel holds this many filters, interleaved in the order that a tile reads them.
template <class Real>
constexpr int kPanelFilters = kTileVectors * kLanes<Real>;

// Makes a panel of the rows of `filters`, [count, depth]. Lanes beyond `count` repeat the last.
template <int kChainCount, class T>
void interleave(const T* filters, int64_t count, int64_t depth, T* panel) {
  constexpr int kWidth = 16 / sizeof(T), kStep = std::max(kWidth, kChainCount);
  const int64_t whole = depth - depth % kChainCount,
                short_chains = kChainCount - depth % kChainCount;
  int64_t chain_begins[kChainCount];
  for (int chain = 0; chain < kChainCount; ++chain)
    chain_begins[chain] =
        chain * (whole / kChainCount) + std::max<int64_t>(chain - short_chains, 0);
  for (int64_t first = 0; first < round_up(count, kLanes<T>); first += kWidth) {
    const T* sources[kWidth];
    for (int lane = 0; lane < kWidth; ++lane)
      sources[lane] = filters + std::min(first + lane, count - 1) * depth;
    // For element `k + i`, where `k` is a multiple of the chains.
    const auto place = [&](uint64_t k, uint64_t i) {
      const int64_t row = chain_begins[i % kChainCount] + k / kChainCount + i / kChainCount;
      return panel + row * kPanelFilters<T> + first;
    };
    int64_t k = 0;
    for (; k + kStep <= depth; k += kStep) {
      OX_UNROLL for (int part = 0; part < kStep; part += kWidth) {
        Vector<T, kWidth> square[kWidth];
        OX_UNROLL for (int i = 0; i < kWidth; ++i) square[i] =
            load_n<kWidth>(sources[i] + k + part);
        transpose(square);
        OX_UNROLL for (int i = 0; i < kWidth; ++i) store(place(k, part + i), square[i]);
      }
    }
    for (int64_t i = 0; k + i < depth; ++i) {
      T* to = place(k, k + i < whole ? i : i + short_chains);
      for (int lane = 0; lane < kWidth; ++lane) to[lane] = sources[lane][k + i];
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
  const int64_t whole = depth - depth % kChainCount;
  for (int chain = 0;; ++chain) {
    OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
      OX_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Vector<Real>{};
    }
    ahead.step();
    const auto advance = [&](int64_t k) OX_INLINE_LAMBDA {
      Vector<Real> weights[kVectors];
      OX_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(panel + v * kLanes<Real>);
      OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
        const Vector<Real> value = broadcast(windows[r][k]);
        OX_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
            multiply_add(value, weights[v], sums[r][v]);
      }
      panel += kPanelFilters<Real>;
    };
    OX_PRAGMA(GCC unroll 2)
    for (int64_t k = chain; k < whole; k += kChainCount) advance(k);
    if (const int64_t odd = depth - kChainCount + chain; odd >= whole) advance(odd);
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

// The chains of kPairsAtOnce deep responses, side by side in lanes.
template <class Real>
struct Chains {
  static constexpr int kWidth = std::min(kChains, kLanes<Real>), kParts = kChains / kWidth;
  template <class Stored>
  using Operands = const Stored* [kPairsAtOnce];

  Vector<Real, kWidth> sums[kPairsAtOnce][kParts] = {};

  // Adds elements `k .. k + kChains`.
  template <class Stored>
  OX_INLINE void advance(const Operands<Stored>& windows, const Operands<Real>& filters,
                         int64_t k) {
    OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
      OX_UNROLL for (int part = 0; part < kParts; ++part) {
        const int64_t at = k + part * kWidth;
        sums[p][part] = multiply_add(load_reals<kWidth>(windows[p] + at),
                                     load_n<kWidth>(filters[p] + at), sums[p][part]);
      }
    }
  }

  // Adds the odd elements, `k .. depth`, and then the chains.
  template <class Stored>
  OX_INLINE void finish(const Operands<Stored>& windows, const Operands<Real>& filters, int64_t k,
                        int64_t depth, Real* responses) {
    if (k < depth) {
      static constexpr Real kNumbers[kChains] = {0, 1, 2, 3, 4, 5, 6, 7};
      const Chains before = *this;
      advance(windows, filters, depth - kChains);
      OX_UNROLL for (int part = 0; part < kParts; ++part) {
        const auto is_new = load_n<kWidth>(kNumbers + part * kWidth) >= Real(k + kChains - depth);
        OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) sums[p][part] =
            is_new ? sums[p][part] : before.sums[p][part];
      }
    }
    Real chains[kPairsAtOnce][kChains];
    OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
      OX_UNROLL for (int part = 0; part < kParts; ++part)
          store(chains[p] + part * kWidth, sums[p][part]);
    }
    constexpr int kSide = 16 / sizeof(Real);
    OX_UNROLL for (int p = 0; p < kPairsAtOnce; p += kSide) {
      Vector<Real, kSide> total{}, square[kSide];
      OX_UNROLL for (int chain = 0; chain < kChains; chain += kSide) {
        OX_UNROLL for (int i = 0; i < kSide; ++i) square[i] = load_n<kSide>(chains[p + i] + chain);
        transpose(square);
        OX_UNROLL for (int i = 0; i < kSide; ++i) total = chain + i ? total + square[i] : square[i];
      }
      store(responses + p, total);
    }
  }
};

// The deep responses of `filters[p]` to `windows[p]`.
template <class Real, class Stored>
OX_INLINE void respond_pairs(const Stored* const (&windows)[kPairsAtOnce],
                             const Real* const (&filters)[kPairsAtOnce], int64_t depth,
                             Real* responses) {
  Chains<Real> chains;
  int64_t k = 0;
  for (; k + kChains <= depth; k += kChains) chains.advance(windows, filters, k);
  chains.finish(windows, filters, k, depth, responses);
}

template <class Real>
constexpr int kGridRows =
    std::clamp(kVectorRegisters * 3 / 4 / (kPairsAtOnce * Chains<Real>::kParts), 1, 4);

constexpr int64_t kGridStep = 4 * kChains;  // elements between steps of a lookahead

// The deep responses of each of `filters` to each of `windows`. Unlike a tile, it needs no panel.
template <class Real, int kRows>
OX_INLINE void respond_grid(const Real* const (&windows)[kRows],
                            const Real* const (&filters)[kPairsAtOnce], int64_t depth,
                            Lookahead& ahead, Real (&responses)[kRows][kPairsAtOnce]) {
  Chains<Real> chains[kRows];
  int64_t k = 0;
  for (; k + kChains <= depth; k += kChains) {
    if (k % kGridStep == 0) ahead.step<2>();  // the windows need the L1 cache's fill buffers
    OX_UNROLL for (int r = 0; r < kRows; ++r) chains[r].advance(
        {windows[r], windows[r], windows[r], windows[r]}, filters, k);
  }
  OX_UNROLL for (int r = 0; r < kRows; ++r) chains[r].finish(
      {windows[r], windows[r], windows[r], windows[r]}, filters, k, depth, responses[r]);
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
