// Loops over whole rows, which are contiguous and not empty. Results may overwrite the values.
#pragma once

#include "backends/cpu/executor/loops.h"

namespace kiln::cpu::simd {

/// Null where there is no vector loop.
FoldLoop fold_loop(ScalarOp combiner, DType dtype);

/// Adds each value to its total, which is also its result.
void add_to_totals(f32* results, const f32* values, f64* totals, i64 count);

/// What attention does to its scores on the way into a softmax.
struct Scoring {
  f32 scale = 1;
  const f32* bias = nullptr;
  i64 bias_pitch = 0;
  bool zero_masked_rows = false;  ///< a row that is all -infinity gives zeros
};

/// On rows that start `pitch` elements apart.
void softmax(f32* results, const f32* values, i64 pitch, i64 rows, i64 length, const Scoring& scoring = {});

/// On dense rows.
void log_softmax(f32* results, const f32* values, i64 rows, i64 length);

/// As the normalize op.
void normalize(f32* results, const f32* values, i64 rows, i64 length, f32 epsilon, bool center);

}  // namespace kiln::cpu::simd
