// The inner loop of every matrix product, convolution and attention.
#pragma once

#include "backends/cpu/simd/output.h"

namespace kiln::cpu::simd {

/// Highway's number for the instruction set that the loops in this folder run on.
i64 target_in_use();
/// The floats in a vector.
i64 vector_lanes();
/// The widest panel whose sums fit in the registers.
i64 widest_panel(bool in_pairs);

inline constexpr i64 kDeepestPanel = 512;
/// Of a panel that has a vector for each column.
inline constexpr int kMostDotColumns = 3;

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
  /// 2, 4 or all the lanes for a panel of at most a vector's columns, which is filled by taking so many rows
  /// of the matrix at once: element [k, c] is then at [k / group, c * group + k % group]. Those of `left`
  /// must be neighbours too.
  int group = 1;
  /// For a product in pairs, whose left operand is from scale_rows(): what the sums of each column are
  /// multiplied by, and the sum of the products of the panel's even rows with the odd ones after them.
  const f32 *column_factors = nullptr, *column_sums = nullptr;
};

void multiply_panel(const PanelProduct& product, const Output& output);

/// Takes a dense matrix of finished sums through the stages of an output, which may be the same matrix.
void write_matrix(const f32* sums, i64 rows, i64 columns, const Output& output);

/// Between the rows that scale_rows() writes, in floats.
inline constexpr i64 kScaledPitch = kDeepestPanel + 16;

/// Makes the left operand of a product in pairs: multiplies each row by `factors`, and brings it to size 1.
/// The depth is an even number of vectors, and the elements of each vector are neighbours.
void scale_rows(f32* to, const LeftMatrix& left, i64 rows, i64 depth, const f32* factors);

}  // namespace kiln::cpu::simd
