// Sorts scores, each with the position it came from.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "common/buffer.h"
#include "common/half.h"
#include "common/interrupt.h"

namespace ordinal_ext::rank_hinge {

// Keys are ordered as their values are, with -0 below 0 and NaNs beyond the infinities.
template <class Real>
using Key = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

template <class Real>
constexpr int kSignBit = 8 * sizeof(Real) - 1;

template <class Real>
Key<Real> key_of(Real value) {
  const auto bits = bit_cast<Key<Real>>(value);
  return bits ^ (-(bits >> kSignBit<Real>) | Key<Real>{1} << kSignBit<Real>);
}

template <class Real>
Real value_of(Key<Real> key) {
  return bit_cast<Real>(key ^ (((key >> kSignBit<Real>)-1) | Key<Real>{1} << kSignBit<Real>));
}

template <class Real, class Index>
struct Entry {
  Key<Real> key;
  Index position;

  double score() const { return value_of<Real>(key); }
};

// A load may have to wait for every earlier store whose address is not yet known. So loops that
// store to computed places read a few items before they write any.
constexpr int kBatch = 4;

// Calls write(read(i)) for each i, in order.
template <class Read, class Write>
void in_batches(int64_t begin, int64_t end, Read read, Write write) {
  for (; begin + kBatch <= end; begin += kBatch) {
    check_interrupt_at(begin / kBatch);
    decltype(read(0)) items[kBatch];
    for (int i = 0; i < kBatch; ++i) items[i] = read(begin + i);
    for (int i = 0; i < kBatch; ++i) write(items[i]);
  }
  for (; begin < end; ++begin) write(read(begin));
}

// Appends each item_at(i), in order, at the cursor of bin_at(i).
template <class Item, class Index, class ItemAt, class BinAt>
void scatter(int64_t begin, int64_t end, Index* cursors, Item* to, ItemAt item_at, BinAt bin_at) {
  for (; begin + kBatch <= end; begin += kBatch) {
    check_interrupt_at(begin / kBatch);
    Item items[kBatch];
    int64_t places[kBatch];
    for (int i = 0; i < kBatch; ++i) items[i] = item_at(begin + i);
    for (int i = 0; i < kBatch; ++i) places[i] = bin_at(begin + i);
    for (int i = 0; i < kBatch; ++i) places[i] = cursors[places[i]]++;
    for (int i = 0; i < kBatch; ++i) to[places[i]] = items[i];
  }
  for (; begin < end; ++begin) to[cursors[bin_at(begin)]++] = item_at(begin);
}

// Least significant digit first. Digits on which all keys agree, like the low ones of
// half-precision scores, cost no pass.
template <int kDigitBits, class Real, class Index>
void radix_sort(Entry<Real, Index>* entries, int64_t size, Entry<Real, Index>* spare) {
  constexpr int kDigits = kSignBit<Real> / kDigitBits + 1;
  constexpr int kBins = 1 << kDigitBits;
  const auto bin = [](auto entry, int digit) {
    return entry.key >> digit * kDigitBits & (kBins - 1);
  };

  Index cursors[kDigits][kBins] = {};
  in_batches(
      0, size, [=](int64_t i) { return entries[i]; },
      [&](auto entry) {
        for (int digit = 0; digit < kDigits; ++digit) ++cursors[digit][bin(entry, digit)];
      });
  Entry<Real, Index>*from = entries, *to = spare;
  for (int digit = 0; digit < kDigits; ++digit) {
    Index* cursor = cursors[digit];
    if (int64_t(cursor[bin(from[0], digit)]) == size) continue;
    Index total = 0;
    for (int b = 0; b < kBins; ++b) total += std::exchange(cursor[b], total);
    scatter(
        0, size, cursor, to, [=](int64_t i) { return from[i]; },
        [=](int64_t i) { return bin(from[i], digit); });
    std::swap(from, to);
  }
  if (from == entries) return;
  in_chunks(size, [=](int64_t begin, int64_t end) {
    std::copy(from + begin, from + end, entries + begin);
  });
}

template <class Real, class Index>
void sort_by_score(Entry<Real, Index>* entries, int64_t size, Buffer<Entry<Real, Index>>& spare) {
  // A wider digit saves a pass, but only pays for its histogram on a longer list.
  if (size < 48) {
    std::sort(entries, entries + size, [](auto a, auto b) { return a.key < b.key; });
  } else if (size < 1024) {
    radix_sort<8>(entries, size, spare.reserve(size));
  } else {
    radix_sort<11>(entries, size, spare.reserve(size));
  }
}

}  // namespace ordinal_ext::rank_hinge
