// Softmax and normalisation. Their statistics are wide: 256 squared already overflows f16.
#include "base/dispatch.h"
#include "ir/builder.h"
#include "ir/ops/infer.h"

namespace kiln::ops {
namespace {

Value float_operand(const Node& node) {
  require_operands(node, 1);
  require(is_float(node.inputs[0].dtype()), "{} does not take {}", node.op->name, node.inputs[0].dtype());
  return node.inputs[0];
}

std::vector<Type> infer_softmax(const Node& node) {
  const Value x = float_operand(node);
  axis_attr(node, x.rank());
  return {x.type()};
}

std::vector<Value> define_softmax(Builder& b, const Node& node) {
  const DType dtype = node.inputs[0].dtype();
  const Extents axes{node.attrs.integer("axis")};
  const Value x = b.cast(node.inputs[0], compute_type(dtype));
  const Value powers = b.exp(b.sub(x, b.reduce(ScalarOp::Max, x, axes)));
  return {b.cast(b.div(powers, b.sum(powers, axes)), dtype)};
}

std::vector<Type> infer_normalize(const Node& node) {
  const Value x = float_operand(node);
  axes_attr(node, x.rank());
  node.attrs.real("epsilon");
  return {x.type()};
}

std::vector<Value> define_normalize(Builder& b, const Node& node) {
  const DType dtype = node.inputs[0].dtype();
  const Extents axes = node.attrs.integers("axes");
  Value x = b.cast(node.inputs[0], compute_type(dtype));
  if (node.attrs.flag("center")) x = b.sub(x, b.mean(x, axes));
  const Value mean_square = b.mean(b.mul(x, x), axes);
  return {b.cast(b.mul(x, b.rsqrt(b.add(mean_square, node.attrs.real("epsilon")))), dtype)};
}

}  // namespace

const OpDef kSoftmax{"softmax", OpClass::Named, infer_softmax, define_softmax};
const OpDef kNormalize{"normalize", OpClass::Named, infer_normalize, define_normalize};
const OpRegistration kNorms{&kSoftmax, &kNormalize};

}  // namespace kiln::ops
