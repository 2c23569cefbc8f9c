#include <cmath>

#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/ops/infer.h"

namespace kiln {
namespace {

double largest_of(DType dtype) {
  return dispatch(dtype, [&]<class Stored>(Stored) -> double {
    if constexpr (requires { Stored::kLargest; }) {
      return Stored{Stored::kLargest}.get();
    } else {
      ensure(is_integer(dtype), "{} is not a quantised type", dtype);
      return std::ldexp(1, bits_of(dtype) - (is_signed_integer(dtype) ? 1 : 0)) - 1;
    }
  });
}

}  // namespace

Value saturating_cast(Builder& b, Value x, DType dtype) {
  const double high = largest_of(dtype);
  const double low = is_float(dtype) ? -high : is_signed_integer(dtype) ? -high - 1 : 0;
  const Value wide = b.cast(x, is_float(x.dtype()) ? compute_type(x.dtype()) : DType::F32);
  return b.cast(b.clamp(wide, low, high), dtype);
}

namespace ops {
namespace {

void require_scaled(const Node& node) {
  require_operands(node, 3);
  for (const Value input : node.inputs) require_same_shape(node.inputs[0], input);
  require(is_float(node.inputs[1].dtype()), "a scale is {}, not a float", node.inputs[1].dtype());
}

std::vector<Type> infer_quantize(const Node& node) {
  require_scaled(node);
  const DType dtype = node.inputs[2].dtype();
  require(is_integer(dtype) || (is_float(dtype) && bits_of(dtype) <= 8 && dtype != DType::F8E8M0),
          "{} is not a quantised type", dtype);
  return {node.inputs[2].type()};
}

std::vector<Value> define_quantize(Builder& b, const Node& node) {
  const DType dtype = node.types[0].dtype;
  const Value zero = b.cast(node.inputs[2], DType::F32);
  const Value scaled = b.div(b.cast(node.inputs[0], DType::F32), b.cast(node.inputs[1], DType::F32));
  if (is_integer(dtype)) return {saturating_cast(b, b.add(b.round(scaled), zero), dtype)};
  const Value shifted = b.add(scaled, zero);
  return {node.attrs.flag("saturate") ? saturating_cast(b, shifted, dtype) : b.cast(shifted, dtype)};
}

std::vector<Type> infer_dequantize(const Node& node) {
  require_scaled(node);
  require_same_dtype(node.inputs[0], node.inputs[2]);
  return {node.inputs[1].type()};
}

std::vector<Value> define_dequantize(Builder& b, const Node& node) {
  const auto wide = [&](int operand) {
    return b.cast(node.inputs[operand], compute_type(node.types[0].dtype));
  };
  return {b.cast(b.mul(b.sub(wide(0), wide(2)), wide(1)), node.types[0].dtype)};
}

}  // namespace

const OpDef kQuantize{"quantize", OpClass::Named, infer_quantize, define_quantize};
const OpDef kDequantize{"dequantize", OpClass::Named, infer_dequantize, define_dequantize};
const OpRegistration kQuantization{&kQuantize, &kDequantize};

}  // namespace ops
}  // namespace kiln
