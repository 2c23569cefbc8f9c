// The inner loop of resizing.
#pragma once

#include "backends/cpu/simd/output.h"

namespace kiln::cpu::simd {

/// Row r of the result is the sum over the taps t of
/// weights[r * table_pitch + t] * data[r * pitch + offsets[r * table_pitch + t] + column].
struct Blend {
  const f32* data;
  i64 pitch;
  const i64* offsets;
  const f32* weights;
  i64 table_pitch;
  i64 taps;  ///< 2 or 4

  /// The part that starts at that row.
  Blend from(i64 row) const {
    return {data + row * pitch,          pitch,       offsets + row * table_pitch,
            weights + row * table_pitch, table_pitch, taps};
  }
};

void blend_rows(const Blend& blend, i64 rows, i64 columns, const Output& output);

}  // namespace kiln::cpu::simd
