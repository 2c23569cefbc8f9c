// Sources and views.
#include <numeric>

#include "reference/copy.h"
#include "reference/primitives.h"

namespace kiln::reference {
namespace {

Tensor iota(const Extents& shape, i64 axis) {
  const Tensor counts(DType::I64, {shape[axis]});
  std::iota(counts.elements<i64>().begin(), counts.elements<i64>().end(), i64{0});
  Extents strides(shape.size(), 0);
  strides[axis] = 1;
  return gathered(shape, {counts, strides});
}

Tensor slice(const Tensor& x, const Extents& shape, const Extents& starts, const Extents& steps) {
  Strided from{x};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == 0) return {x.dtype(), shape};
    from.offset += starts[axis] * from.strides[axis];
    from.strides[axis] *= shape[axis] == 1 ? 0 : steps[axis];
  }
  return gathered(shape, from);
}

Tensor broadcast(const Tensor& x, const Extents& shape) {
  Strided from{x};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == shape[axis]) continue;
    require(x.shape()[axis] == 1, "shape {} cannot be broadcast to {}", x.shape(), shape);
    from.strides[axis] = 0;
  }
  return gathered(shape, from);
}

Tensor concat(const Tensors& parts, const Extents& shape, i64 axis) {
  Strided to{Tensor(parts[0].dtype(), shape)};
  for (const Tensor& part : parts) {
    strided_copy(part.shape(), {part}, to);
    to.offset += part.shape()[axis] * to.strides[axis];
  }
  return to.tensor;
}

}  // namespace

Tensor run_source(const Node& node, const Bindings& bindings) {
  if (node.is(ops::kConstant)) return node.attrs.tensor("value");
  const Extents shape = evaluate(node.types[0].shape, bindings);
  if (node.is(ops::kIota)) return iota(shape, node.attrs.integer("axis"));
  return Tensor::of_integers(DType::I64, shape, evaluate(node.attrs.dims("values"), bindings));
}

Tensor run_view(const Node& node, const Tensors& operands, const Bindings& bindings) {
  const Tensor& x = operands[0];
  const Extents shape = evaluate(node.types[0].shape, bindings);
  const auto attr = [&](std::string_view name) { return evaluate(node.attrs.dims(name), bindings); };
  if (node.is(ops::kReshape)) return x.reshaped(shape);
  if (node.is(ops::kTranspose)) return transposed(x, attr("perm"));
  if (node.is(ops::kSlice)) return slice(x, shape, attr("starts"), attr("steps"));
  if (node.is(ops::kBroadcast)) return broadcast(x, shape);
  if (node.is(ops::kPad)) return padded(x, shape, attr("before"), operands[1]);
  return concat(operands, shape, node.attrs.integer("axis"));
}

}  // namespace kiln::reference
