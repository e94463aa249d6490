// Checks the emulator's tensor-core instructions against the layouts that NVIDIA's CuTe states.
// Were they wrong in the same way as the kernels, no other test could tell. `make check-cuda` runs
// it.
#include <cstdio>
#include <cstring>
#include <cute/tensor.hpp>
#include <random>

#include "runtime/instructions.h"

using emulator::kLanes;
using emulator::Registers;

template <class Operation>
bool multiplies_as(emulator::WarpInstruction instruction) {
  using Traits = cute::MMA_Traits<Operation>;
  using Element = typename Traits::ValTypeA;
  constexpr int kPerWord = 4 / sizeof(Element), kDepth = 8 * kPerWord;
  // CuTe maps (lane, element) to an index into a column-major m x k, n x k or m x n.
  const typename Traits::ALayout a_index;
  const typename Traits::BLayout b_index;
  const typename Traits::CLayout c_index;

  std::minstd_rand random;
  float a[16 * kDepth], b[8 * kDepth], c[16 * 8];
  for (float& value : a) value = random() % 100;
  for (float& value : b) value = random() % 100;
  for (float& value : c) value = random() % 100;

  struct Operands {
    float c[4];
    Element a[4 * kPerWord], b[2 * kPerWord];
  } operands[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) operands[lane].c[i] = c[c_index(lane, i)];
    for (int i = 0; i < 4 * kPerWord; ++i) operands[lane].a[i] = Element(a[a_index(lane, i)]);
    for (int i = 0; i < 2 * kPerWord; ++i) operands[lane].b[i] = Element(b[b_index(lane, i)]);
  }
  Registers lanes[kLanes];
  static_assert(sizeof lanes == sizeof operands);
  std::memcpy(lanes, operands, sizeof lanes);
  instruction(lanes);

  for (int i = 0; i < 16 * 8; ++i) {
    for (int k = 0; k < kDepth; ++k) c[i] += a[i % 16 + 16 * k] * b[i / 16 + 8 * k];
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      if (std::memcmp(&lanes[lane].words[i], &c[c_index(lane, i)], sizeof(float))) return false;
    }
  }
  return true;
}

bool loads_as_ldmatrix() {
  using Traits = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;  // (lane, bit) to a bit of the data
  Registers lanes[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) lanes[lane].words[i] = Traits::SrcLayout()(lane, 32 * i);
  }
  emulator::transpose_matrices(lanes);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      if (int(lanes[lane].words[i]) != Traits::DstLayout()(lane, 32 * i)) return false;
    }
  }
  return true;
}

int main() {
  const bool agree =
      multiplies_as<cute::SM80_16x8x16_F32F16F16F32_TN>(emulator::multiply_add_float16) &&
      multiplies_as<cute::SM80_16x8x16_F32BF16BF16F32_TN>(emulator::multiply_add_bfloat16) &&
      multiplies_as<cute::SM80_16x8x8_F32TF32TF32F32_TN>(emulator::multiply_add_tf32) &&
      loads_as_ldmatrix();
  std::printf("The emulator's mma and ldmatrix %s CuTe.\n", agree ? "agree with" : "DIFFER from");
  return !agree;
}
