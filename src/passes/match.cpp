#include "passes/match.h"

#include <cmath>

namespace kiln::passes {
namespace {

/// Rules look no further than this along a chain, so that their time stays linear in the graph's size.
constexpr int kMostSteps = 16;

}  // namespace

bool is_product(const Node& node) {
  return node.is(ops::kMatmul) || node.is(ops::kConv) || node.is(ops::kConvTranspose) ||
         node.is(ops::kAttention);
}

Value operand_of(Value value, const OpDef& op, int index) {
  return value && value.made_by(op) ? value.node->inputs[index] : Value();
}

Value unbroadcast(Value value) { return value.made_by(ops::kBroadcast) ? value.node->inputs[0] : value; }

Value uncast(Value value) {
  for (int step = 0; step < kMostSteps; ++step) {
    const Value source = operand_of(value, ops::kCast);
    // A cast to 8 bits or fewer is there for its rounding.
    if (!source || !is_float(value.dtype()) || !is_float(source.dtype())) break;
    if (bits_of(value.dtype()) < 16 || bits_of(source.dtype()) < 16) break;
    value = source;
  }
  return value;
}

Value viewed(Value value) {
  for (int step = 0; step < kMostSteps; ++step) {
    const Node& node = *value.node;
    if (node.op->op_class != OpClass::View || node.is(ops::kPad) || node.is(ops::kConcat)) break;
    value = node.inputs[0];
  }
  return value;
}

Value stretch(Builder& b, Value x, const Shape& shape) {
  return x.shape() == shape ? x : b.emit(ops::kBroadcast, {x}, {{"shape", shape}}).result();
}

std::optional<double> splat(Value value) {
  const Node* constant = viewed(value).made_by(ops::kConstant);
  if (!constant || constant->attrs.tensor("value").size() != 1) return std::nullopt;
  return constant->attrs.tensor("value").to_doubles()[0];
}

std::optional<Dim> splat_dim(Value value) {
  value = viewed(value);
  if (value.made_by(ops::kCast) && is_float(value.dtype())) value = viewed(value.node->inputs[0]);
  if (!value.made_by(ops::kDims) || value.size() != 1) return std::nullopt;
  return value.node->attrs.dims("values")[0];
}

Scaled scaling(Value value) {
  const Node& node = *value.node;
  if (!is_float(value.dtype()) || (!node.is(ops::kMul) && !node.is(ops::kDiv))) return {};
  const std::optional<double> number = splat(node.inputs[1]);
  if (!number || !std::isnormal(*number)) return {};
  return {node.inputs[0], node.is(ops::kMul) ? *number : 1 / *number};
}

Scaled unscaled(Value value) {
  Scaled total{value};
  for (int step = 0; step < kMostSteps; ++step) {
    const Scaled next = scaling(total.base);
    if (!next.base) break;
    total = {next.base, total.factor * next.factor};
  }
  return total;
}

bool nearly(double a, double b, DType dtype) {
  const double slack = dtype == DType::F64   ? 1e-14
                       : dtype == DType::F32 ? 1e-5
                       : dtype == DType::F16 ? 1e-3
                                             : 4e-3;
  return std::abs(a - b) <= slack * std::abs(b);
}

}  // namespace kiln::passes
