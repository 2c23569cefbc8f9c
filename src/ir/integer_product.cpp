#include "ir/integer_product.h"

#include <algorithm>
#include <utility>

namespace kiln {
namespace {

/// Padding stands for the real number 0, whose code is the zero point.
const Node& padded_with(Builder& b, const Node& conv, Value zero) {
  const Value x = conv.inputs[0];
  const Window window = Window::of(conv);
  Shape before{0, 0}, after{0, 0};
  std::ranges::copy(window.before, std::back_inserter(before));
  std::ranges::copy(window.after, std::back_inserter(after));
  const Value padded = b.pad(x, before, after, b.reshape(b.cast(zero, x.dtype()), {}));
  const Shape none(x.rank() - 2, 0);
  return b.emit(ops::kConv, {padded, conv.inputs[1]},
                conv.attrs.with({"before", none}).with({"after", none}));
}

/// For each result, the sum of the left operand's codes that go into it.
Value input_sums(Builder& b, const Node& product) {
  const Value x = b.cast(product.inputs[0], DType::I32);
  if (product.is(ops::kMatmul)) return b.sum(x, {-1});
  const i64 groups = product.attrs.integer("groups");
  const Value by_group = b.squeeze(b.sum(b.unflatten(x, 1, {groups, x.dim(1) / groups}), {2}), 2);
  Shape filter = product.inputs[1].shape();
  const Dim outputs = std::exchange(filter[0], groups);
  filter[1] = 1;
  const Value sums = b.emit(ops::kConv, {by_group, b.full(filter, 1, DType::I32)}, product.attrs).result();
  Shape repeated = sums.shape();
  repeated.insert(repeated.begin() + 2, outputs / groups);
  return b.flatten(b.broadcast_to(b.unsqueeze(sums, 2), repeated), 1, 3);
}

/// The definition of a conv_transpose is a conv, and then views.
Value centred_definition(Builder& b, Value defined, Value x_zero) {
  const Node& node = *defined.node;
  if (!node.is(ops::kConv))
    return b.emit(*node.op, {centred_definition(b, node.inputs[0], x_zero)}, node.attrs).result();
  const CentredSums sums = centred_sums(b, node, x_zero, {});
  return b.sub(sums.value, sums.excess);
}

}  // namespace

CentredSums centred_sums(Builder& b, const Node& product, Value x_zero, Value w_zero) {
  const Shape& shape = product.types[0].shape;
  if (product.is(ops::kConvTranspose) && x_zero)
    return {b.assume_shape(centred_definition(b, product.op->define(b, product)[0], x_zero), shape)};

  const Node& node = product.is(ops::kConv) && x_zero ? padded_with(b, product, x_zero) : product;
  CentredSums sums{node.result()};
  const Value w = b.cast(node.inputs[1], DType::I32);
  if (w_zero) {
    w_zero = b.cast(w_zero, DType::I32);
    sums.value = b.sub(sums.value, b.mul(input_sums(b, node), by_result_channel(b, node, w_zero)));
  }
  if (x_zero) {
    const Extents summed = node.is(ops::kMatmul) ? Extents{w.rank() - 2} : axis_range(1, w.rank());
    const Value totals = b.sum(w_zero ? b.sub(w, w_zero) : w, summed);
    sums.excess = b.mul(b.cast(x_zero, DType::I32), by_result_channel(b, node, totals));
  }
  sums.value = b.assume_shape(sums.value, shape);
  return sums;
}

Value by_result_channel(Builder& b, const Node& product, Value parameter) {
  if (product.is(ops::kMatmul) || parameter.size() == 1) return parameter;
  if (product.is(ops::kConvTranspose))
    parameter = b.broadcast_to(b.reshape(parameter, {1, parameter.size()}),
                               {product.attrs.integer("groups"), parameter.size()});
  Shape shape(product.result().rank(), 1);
  shape[1] = parameter.size();
  return b.reshape(parameter, shape);
}

}  // namespace kiln
