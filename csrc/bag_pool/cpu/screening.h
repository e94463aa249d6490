// Screening's setting and counters. docs/cpu.md has the method and its proof.
#pragma once

#include <cstdint>

namespace ordinal_ext::bag_pool {

// Which integer product screens. Tests name one; `Best` is none where there is no fast one.
enum class ScreenProduct { Off, Best, BestWithoutAmx, Int16, PortableInt8 };

// Both count responses: those that were bounded, and those of them computed again in float.
struct ScreenCounts {
  int64_t screened = 0;
  int64_t recomputed = 0;
};

// For the whole process.
void set_screening(ScreenProduct product);
ScreenProduct screening();

void add_screen_counts(ScreenCounts counts);
// What has been added since the last call.
ScreenCounts take_screen_counts();

}  // namespace ordinal_ext::bag_pool
