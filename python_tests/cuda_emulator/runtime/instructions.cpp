#include "runtime/instructions.h"

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <cstring>

namespace emulator {
namespace {

// Each fragment is made of blocks of 8 rows, in which a lane has a quarter of one row.
int row_of(int lane) { return lane / 4; }
int column_of(int lane, int element, int per_lane = 2) {
  return lane % 4 * per_lane + element % per_lane;
}

template <class T>
float element_at(const uint32_t* words, int element) {
  if constexpr (std::is_same_v<T, float>) {
    const uint32_t tf32 = words[element] & ~0x1fffu;
    float value;
    std::memcpy(&value, &tf32, sizeof value);
    return value;
  } else {
    return T(static_cast<uint16_t>(words[element / 2] >> element % 2 * 16), T::from_bits());
  }
}

// The order in which hardware adds the products is not specified. This one rounds once.
template <class T>
void multiply_add(Registers (&lanes)[kLanes]) {
  constexpr int kPerWord = 4 / sizeof(T), kDepth = 8 * kPerWord;
  double a[16][kDepth], b[kDepth][8], product[16][8] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4 * kPerWord; ++i) {
      const int word = i / kPerWord, k = column_of(lane, i, kPerWord);
      a[row_of(lane) + word % 2 * 8][k + word / 2 * kDepth / 2] =
          element_at<T>(lanes[lane].words + 4, i);
      if (word < 2)
        b[k + word * kDepth / 2][row_of(lane)] = element_at<T>(lanes[lane].words + 8, i);
    }
  }
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < kDepth; ++k) {
      for (int n = 0; n < 8; ++n) product[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float c[4];
    std::memcpy(c, lanes[lane].words, sizeof c);
    for (int i = 0; i < 4; ++i) c[i] += product[row_of(lane) + i / 2 * 8][column_of(lane, i)];
    std::memcpy(lanes[lane].words, c, sizeof c);
  }
}

}  // namespace

void shuffle(Registers (&lanes)[kLanes]) {
  Registers given[kLanes];
  std::copy_n(lanes, kLanes, given);
  for (Registers& lane : lanes) lane = given[lane.words[2] % kLanes];
}

void ballot(Registers (&lanes)[kLanes]) {
  uint32_t votes = 0;
  for (int lane = 0; lane < kLanes; ++lane) votes |= uint32_t{lanes[lane].words[0] == 1} << lane;
  for (Registers& lane : lanes) lane.words[0] = votes;
}

void transpose_matrices(Registers (&lanes)[kLanes]) {
  Registers rows[kLanes];
  std::copy_n(lanes, kLanes, rows);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      lanes[lane].words[matrix] = rows[8 * matrix + row_of(lane)].words[lane % 4];
    }
  }
}

void multiply_add_float16(Registers (&lanes)[kLanes]) { multiply_add<c10::Half>(lanes); }
void multiply_add_bfloat16(Registers (&lanes)[kLanes]) { multiply_add<c10::BFloat16>(lanes); }
void multiply_add_tf32(Registers (&lanes)[kLanes]) { multiply_add<float>(lanes); }

}  // namespace emulator
