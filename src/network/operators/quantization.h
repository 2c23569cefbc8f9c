// Moving between real numbers and codes. Scales and zero points broadcast, and a null zero point is 0.
#pragma once

#include "ir/spread_blocks.h"
#include "network/operators/common.h"

namespace kiln::network {

/// The result has the type of `zero`, which must be given.
Value quantize(Builder& b, Value x, Value scale, Value zero, bool saturate = true);
Value dequantize(Builder& b, Value x, Value scale, Value zero);
// ONNX Runtime's operators on codes take each operand as three inputs: its codes, scale and zero point.
Value real_input(Builder& b, const Call& c, int first);
/// `y` as codes, by input `scale` and the one after it.
Value coded_result(Builder& b, const Call& c, Value y, int scale);

/// The u8 codes, the scale and the zero point that cover the range of x and 0.
std::vector<Value> quantize_dynamically(Builder& b, Value x);

/// The product of two matrices of 8-bit codes, summed exactly and then scaled.
Value real_matmul(Builder& b, Value a, Value a_scale, Value a_zero, Value w, Value w_scale, Value w_zero);

}  // namespace kiln::network
