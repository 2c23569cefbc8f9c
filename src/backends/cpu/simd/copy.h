#pragma once

#include "base/elements.h"

namespace kiln::cpu::simd {

/// In elements. Either may be 0 or negative.
struct Strides {
  i64 row, column;
};

/// Copies a matrix whose elements take `bytes` each. Repeats and transposes as the strides say.
void copy(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
          int bytes = sizeof(f32));

/// Matrices that lie so many elements apart in the destination and the source.
struct Stack {
  i64 count, to_step, from_step;
};

/// The same for each of a stack. A call for each would take longer than a small one's copy.
void copy_stack(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
                int bytes, const Stack& stack);

/// Copies contiguous rows, of which row r starts r * from_pitch + offsets[r] elements after `from`.
void gather_rows(void* to, i64 to_pitch, const void* from, i64 from_pitch, const i64* offsets, i64 rows,
                 i64 columns, int bytes);

/// Finds the neighbours among fewer than 2^15 offsets that are close enough to be picked a vector at a time,
/// as in padding and resizing. The plan takes as much room as the offsets, and kShufflesExtraBytes.
void plan_shuffles(i64* plan, const i64* offsets, i64 columns);
inline constexpr i64 kShufflesExtraBytes = 128;

/// Copies 4-byte elements, of which [r, c] is r * from_pitch + row_offsets[r * row_step] + offsets[c] after
/// `from`. `plan` is the one for those offsets.
void gather_columns(u32* to, i64 to_pitch, const u32* from, i64 from_pitch, const i64* row_offsets,
                    i64 row_step, const i64* offsets, const i64* plan, i64 rows, i64 columns);

/// out[r, c] = first + r * row_step + c * column_step
void ramp(i64* out, i64 first, i64 row_step, i64 column_step, i64 rows, i64 columns);

/// Adds `wrap` to negative indices, and clamps all to 0..extent-1, or to 0 if there are none. Says whether
/// all of them were inside.
bool clamp_indices(i64* out, const i64* indices, i64 count, i64 extent, i64 wrap);

/// Calls `visit` with an unsigned integer that takes `bytes`.
template <class Visitor>
void dispatch_width(int bytes, const Visitor& visit) {
  switch (bytes) {
    case 1: return visit(u8{});
    case 2: return visit(u16{});
    case 4: return visit(u32{});
    default: return visit(u64{});
  }
}

}  // namespace kiln::cpu::simd
