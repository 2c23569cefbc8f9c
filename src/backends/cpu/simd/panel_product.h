// The inner loop of every matrix product, convolution and attention.
#pragma once

#include "backends/cpu/simd/output.h"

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
  /// Its rows follow one another and come from memory, while the right operand is in cache.
  bool streams = false;
};

/// left[rows, depth] * panel[depth, columns]
struct PanelProduct {
  LeftMatrix left;
  const f32* panel;  ///< aligned, with each row filled up to whole vectors
  i64 rows, depth, columns;
  /// The panel that comes next. It is fetched meanwhile, since weights seldom are in cache.
  const f32* next_panel;
};

void multiply_panel(const PanelProduct& product, const Output& output);

}  // namespace kiln::cpu::simd
