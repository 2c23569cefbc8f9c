#pragma once

#include "backends/cpu/executor/loops.h"

namespace kiln::cpu::simd {

// As their namesakes in loops.h, or null where there is no vector loop.
MapLoop scalar_loop(ScalarOp op, DType dtype);
MapLoop convert_loop(DType from, DType to);

/// x * sigmoid(x) in f32.
MapLoop silu_loop();
/// x * clamp(x / 6 + 0.5, 0, 1) in f32.
MapLoop hard_swish_loop();

/// (a `first` b) `second` c in f32, rounded as the two would be alone. Null unless both are cheap and common.
MapLoop two_op_loop(ScalarOp first, ScalarOp second);

}  // namespace kiln::cpu::simd
