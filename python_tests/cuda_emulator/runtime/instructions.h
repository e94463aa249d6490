// The instructions that a warp executes together, on all its lanes' registers at once.
#pragma once

#include "runtime/emulator.h"

namespace emulator {

// Words 0 and 1 are the value, and word 2 the lane to take it from.
void shuffle(Registers (&lanes)[kLanes]);

// Word 0 is the vote, and then the mask of votes.
void ballot(Registers (&lanes)[kLanes]);

// `ldmatrix.x4`: words 0 to 3 are the row that the lane points at, and then its fragments.
void transpose_matrices(Registers (&lanes)[kLanes]);

// `mma.m16n8k16`: words 0 to 3 are c, 4 to 7 are a, and 8 and 9 are b.
void multiply_add_float16(Registers (&lanes)[kLanes]);
void multiply_add_bfloat16(Registers (&lanes)[kLanes]);

// `mma.m16n8k8`, with the same words.
void multiply_add_tf32(Registers (&lanes)[kLanes]);

}  // namespace emulator
