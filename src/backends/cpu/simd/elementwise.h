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

}  // namespace kiln::cpu::simd
