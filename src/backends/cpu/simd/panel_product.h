// The inner loop of every matrix product, convolution and attention.
#pragma once

#include "base/elements.h"

namespace kiln::cpu::simd {

/// The floats in a vector.
i64 vector_lanes();
/// The widest panel whose sums fit in the registers.
i64 widest_panel();

inline constexpr i64 kDeepestPanel = 512;

/// A left operand, read where it lies: element [r, k] is data[row_offsets[r] + depth_offsets[k]]. So the
/// patches of a convolution need not be copied out. Without the tables it is data[r * pitch + k].
struct LeftMatrix {
  const f32* data = nullptr;
  i64 pitch = 0;
  const i64* row_offsets = nullptr;
  const i64* depth_offsets = nullptr;
};

/// result[rows, width] = left[rows, depth] * panel[depth, width]
struct PanelProduct {
  LeftMatrix left;
  const f32* panel;  ///< dense
  f32* result;
  i64 result_pitch;
  i64 rows, depth;
  i64 width;        ///< whole vectors
  bool accumulate;  ///< adds to the result
  /// The panel that comes next. It is fetched meanwhile, since weights seldom are in cache.
  const f32* next_panel;
};

void multiply_panel(const PanelProduct& product);

}  // namespace kiln::cpu::simd
