// The steps of lower_quantized(), in order.
#pragma once

#include "passes/quantized/lower.h"

namespace kiln::passes {

/// Moves each quantize towards the kernel that makes its operand, and takes zero points of 0 where another
/// type allows.
Graph quantize_early(const Graph& graph);

/// Replaces products of dequantized operands by scaled products of their codes.
Graph multiply_codes(const Graph& graph, const TakesCodes& takes);

/// Spells out quantize and dequantize, and merges their factors with the arithmetic around them.
Graph expand_scaling(const Graph& graph);

}  // namespace kiln::passes
