// What depends on symbols cannot be refused here: the Builder adds checks for it.
#include <ranges>

#include "ir/ops/infer.h"

namespace kiln::ops {
namespace {

std::vector<Type> infer_reshape(const Node& node) {
  require_operands(node, 1);
  const Value x = node.inputs[0];
  const Shape& shape = node.attrs.dims("shape");
  require(is_equal(x.size(), product(shape)) != 0, "shape {} cannot be reshaped to {}", x.shape(), shape);
  return {{x.dtype(), shape}};
}

std::vector<Type> infer_transpose(const Node& node) {
  require_operands(node, 1);
  const Value x = node.inputs[0];
  const Extents perm = node.attrs.integers("perm");
  require(std::ranges::is_permutation(perm, std::views::iota(0, x.rank())),
          "{} is not a permutation of {} axes", perm, x.rank());
  Shape shape;
  for (const i64 axis : perm) shape.push_back(x.dim(axis));
  return {{x.dtype(), shape}};
}

std::vector<Type> infer_slice(const Node& node) {
  require_operands(node, 1);
  const Value x = node.inputs[0];
  const Shape& starts = dims_attr(node, "starts", x.rank());
  const Shape& steps = dims_attr(node, "steps", x.rank());
  const Shape& shape = dims_attr(node, "shape", x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis].bounds().low <= 0) continue;
    for (const Dim& end : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
      require(end.bounds().high >= 0 && end.bounds().low < x.dim(axis).bounds().high,
              "a slice reads position {} of an axis of size {}", end, x.dim(axis));
    }
  }
  return {{x.dtype(), shape}};
}

std::vector<Type> infer_broadcast(const Node& node) {
  require_operands(node, 1);
  const Value x = node.inputs[0];
  const Shape& shape = dims_attr(node, "shape", x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(is_equal(x.dim(axis), 1) != 0 || is_equal(x.dim(axis), shape[axis]) != 0,
            "shape {} cannot be broadcast to {}", x.shape(), shape);
  }
  return {{x.dtype(), shape}};
}

std::vector<Type> infer_pad(const Node& node) {
  require_operands(node, 2);
  Type type = node.inputs[0].type();
  require_same_dtype(node.inputs[0], node.inputs[1]);
  require(node.inputs[1].rank() == 0, "the fill must be a scalar");
  for (const char* side : {"before", "after"}) {
    const Shape& amounts = dims_attr(node, side, type.shape.size());
    for (int axis = 0; axis < amounts.size(); ++axis) {
      require(amounts[axis].bounds().high >= 0, "padding {} is negative", amounts);
      type.shape[axis] += amounts[axis];
    }
  }
  return {type};
}

std::vector<Type> infer_concat(const Node& node) {
  require(!node.inputs.empty(), "there is nothing to concatenate");
  const Value first = node.inputs[0];
  const int axis = axis_attr(node, first.rank());
  Dim total = 0;
  Shape shape = first.shape();
  for (const Value part : node.inputs) {
    require_same_dtype(first, part);
    if (part.rank() == first.rank()) shape[axis] = part.dim(axis);
    require(part.shape() == shape, "shapes {} and {} differ outside axis {}", first.shape(), part.shape(),
            axis);
    total += shape[axis];
  }
  shape[axis] = total;
  return {{first.dtype(), shape}};
}

}  // namespace

const OpDef kReshape{"reshape", OpClass::View, infer_reshape};
const OpDef kTranspose{"transpose", OpClass::View, infer_transpose};
const OpDef kSlice{"slice", OpClass::View, infer_slice};
const OpDef kBroadcast{"broadcast", OpClass::View, infer_broadcast};
const OpDef kPad{"pad", OpClass::View, infer_pad};
const OpDef kConcat{"concat", OpClass::View, infer_concat};
const OpRegistration kViews{&kReshape, &kTranspose, &kSlice, &kBroadcast, &kPad, &kConcat};

}  // namespace kiln::ops
