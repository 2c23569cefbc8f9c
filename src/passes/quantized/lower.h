// From a graph with quantize and dequantize nodes to one whose products multiply codes.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace kiln::passes {

/// Whether a target runs this matmul, conv or conv_transpose well. Its operands are i8 or u8 and i8, with an
/// i32 result, or 8-bit floats, with an f32 result. A convolution pads with the code 0.
using TakesCodes = std::function<bool(const Node& product)>;

/// A back end's `prepare` starts with this. A product that the target does not take stays in floats.
/// Afterwards the only quantize and dequantize nodes left are those of constants. A layer reads as
///
///     cast(round(max(cast(conv(x, w, dtype=i32), dtype=f32) * scale + bias, 0)), dtype=u8)
///
/// in f32 throughout. Only a value that is known to the last bit, such as an input, is divided by its scale.
Graph lower_quantized(const Graph& graph, const TakesCodes& takes);

}  // namespace kiln::passes
