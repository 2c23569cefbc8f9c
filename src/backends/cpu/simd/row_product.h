#pragma once

#include "backends/cpu/simd/copy.h"
#include "backends/cpu/simd/output.h"

namespace kiln::cpu::simd {

/// Whether so few rows meet a right operand that packing it would cost more than it saves, as in decoding.
inline bool is_better_unpacked(i64 rows, Strides right) {
  return rows <= 3 && (right.row == 1 || right.column == 1);
}

/// left[rows, depth] * right[depth, columns], one row at a time. One of the right strides is 1.
void multiply_unpacked(const f32* left, i64 left_pitch, const f32* right, Strides right_strides, i64 rows,
                       i64 depth, i64 columns, const Output& output);

}  // namespace kiln::cpu::simd
