#pragma once

#include <limits>

#include "base/elements.h"

namespace kiln::cpu::simd {

/// Where a kernel puts a matrix of sums, and what it does to them on the way, while they are in registers.
/// The stages come in the order of the members; null leaves one out.
struct Output {
  f32* data = nullptr;
  i64 pitch = 0;
  const f32* bias = nullptr;  ///< for each column
  const f32* addend = nullptr;
  i64 addend_pitch = 0;
  const f32* slopes = nullptr;  ///< for each column, the factor of negative values
  f32 low = -std::numeric_limits<f32>::infinity();
  f32 high = std::numeric_limits<f32>::infinity();

  /// The part that starts at that element.
  Output from(i64 row, i64 column) const {
    Output part = *this;
    if (data) part.data += row * pitch + column;
    if (bias) part.bias += column;
    if (addend) part.addend += row * addend_pitch + column;
    if (slopes) part.slopes += column;
    return part;
  }
};

}  // namespace kiln::cpu::simd
