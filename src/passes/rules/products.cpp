// What can be done once to a product's weights and bias is not done to each of its results.
#include <algorithm>
#include <cmath>

#include "ir/layer_ops.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// A scale beyond these could push the weights out of f16's range, and so keep the product from narrowing.
constexpr double kLeastScale = 0x1p-8;
constexpr double kGreatestScale = 0x1p10;

/// A product that nothing else reads, perhaps with a constant bias.
struct Layer {
  const Node* product = nullptr;
  int channel_axis = 0;
  Value bias;  ///< as per_channel() gives it
};

/// What `value` broadcasts, if that is a constant which varies along no other axis.
Value per_channel(Rewriter& rw, Value value, int channel_axis) {
  const Value source = unbroadcast(value);
  return rw.is_constant(source) && source.size() == source.dim(channel_axis) && source.size() != 0 ? source
                                                                                                   : Value();
}

Layer as_layer(Rewriter& rw, Value value) {
  if (rw.uses(value) != 1) return {};
  const Node* add = value.made_by(ops::kAdd);
  const Value result = add ? add->inputs[0] : value;
  const Node& product = *result.node;
  if (!is_product(product) || product.is(ops::kAttention) || rw.uses(result) != 1) return {};
  Layer layer{&product, product.is(ops::kMatmul) ? value.rank() - 1 : 1};
  if (add) layer.bias = per_channel(rw, add->inputs[1], layer.channel_axis);
  return add && !layer.bias ? Layer() : layer;
}

bool shifts(const Node& node) { return node.is(ops::kAdd) || node.is(ops::kSub); }
bool scales(const Node& node) { return node.is(ops::kMul) || node.is(ops::kDiv); }

// Builder::matmul flattens the rows. A bias goes before the reshape that restores them.
Replacement bias_before_reshape(Rewriter& rw, const Node& node) {
  const Value flat = shifts(node) || scales(node) ? operand_of(node.inputs[0], ops::kReshape) : Value();
  if (!flat || rw.uses(node.inputs[0]) != 1 || node.result().rank() == 0) return {};
  const Layer layer = as_layer(rw, flat);
  if (!layer.product || !layer.product->is(ops::kMatmul) || flat.dim(-1) != node.result().dim(-1)) return {};
  const Value vector = per_channel(rw, node.inputs[1], node.result().rank() - 1);
  if (!vector) return {};
  Shape lined_up(flat.rank(), 1);
  lined_up.back() = vector.size();
  const Value operand = stretch(rw, rw.reshape(vector, lined_up), flat.shape());
  return rw.reshape(rw.emit(*node.op, {flat, operand}).result(), node.types[0].shape);
}

// (p + a) + b is p + (a + b), and p - b is p + -b.
Replacement merge_biases(Rewriter& rw, const Node& node) {
  if (!shifts(node) || node.types[0].dtype != DType::F32) return {};
  const Layer layer = as_layer(rw, node.inputs[0]);
  if (!layer.product || (!layer.bias && node.is(ops::kAdd))) return {};
  const Value shift = per_channel(rw, node.inputs[1], layer.channel_axis);
  if (!shift) return {};
  const Value bias = layer.bias ? rw.elementwise(*node.op, {layer.bias, shift}) : rw.neg(shift);
  return rw.add(layer.product->result(), stretch(rw, bias, node.types[0].shape));
}

bool is_moderate(const Node& node, Value scale) {
  if (!scale.made_by(ops::kConstant)) return false;
  double largest = 0;
  for (const double value : scale.node->attrs.tensor("value").to_doubles()) {
    const double factor = std::abs(node.is(ops::kDiv) ? 1 / value : value);
    if (!std::isfinite(factor)) return false;
    largest = std::max(largest, factor);
  }
  return largest >= kLeastScale && largest <= kGreatestScale;
}

/// Applies `op` to the weights of each output channel and that channel's element of `scale`.
Value scaled_weights(Rewriter& rw, const OpDef& op, const Node& product, Value scale) {
  const Value w = product.inputs[1];
  if (scale.size() == 1 || product.is(ops::kMatmul)) return rw.elementwise(op, {w, scale});
  if (product.is(ops::kConv)) {
    Shape lined_up(w.rank(), 1);
    lined_up[0] = scale.size();
    return rw.elementwise(op, {w, rw.reshape(scale, lined_up)});
  }
  const i64 groups = product.attrs.integer("groups");
  const Value grouped = rw.flatten(rw.unflatten(w, 0, {groups, w.dim(0) / groups}), 3, w.rank() + 1);
  return rw.reshape(rw.elementwise(op, {grouped, rw.reshape(scale, {groups, 1, w.dim(1), 1})}), w.shape());
}

// (x w + b) * s is x (w * s) + b * s.
Replacement scale_weights(Rewriter& rw, const Node& node) {
  if (!scales(node) || node.types[0].dtype != DType::F32) return {};
  const Layer layer = as_layer(rw, node.inputs[0]);
  if (!layer.product) return {};
  const Node& product = *layer.product;
  const Value w = product.inputs[1];
  const Value scale = per_channel(rw, node.inputs[1], layer.channel_axis);
  if (!scale || !is_moderate(node, scale) || w.dtype() != DType::F32) return {};
  // Shared or broadcast weights would be multiplied in memory too.
  if (!rw.is_constant(w) || rw.uses(w) != 1 || w.made_by(ops::kBroadcast) ||
      viewed(w).made_by(ops::kDequantize)) {
    return {};
  }
  const Value result =
      rw.emit(*product.op, {product.inputs[0], scaled_weights(rw, *node.op, product, scale)}, product.attrs)
          .result();
  if (!layer.bias) return result;
  return rw.add(result, stretch(rw, rw.elementwise(*node.op, {layer.bias, scale}), result.shape()));
}

Replacement pad_inside_conv(Rewriter& rw, const Node& node) {
  const Node* pad = node.is(ops::kConv) ? node.inputs[0].made_by(ops::kPad) : nullptr;
  if (!pad || splat(pad->inputs[1]) != 0) return {};
  Attrs attrs = node.attrs;
  for (const char* side : {"before", "after"}) {
    const Shape& added = pad->attrs.dims(side);
    if (added[0] != 0 || added[1] != 0 || !is_static(added)) return {};
    Shape total = attrs.dims(side);
    for (std::size_t axis = 0; axis < total.size(); ++axis) total[axis] += added[axis + 2];
    attrs.set({side, total});
  }
  return rw.emit(ops::kConv, {pad->inputs[0], node.inputs[1]}, attrs).result();
}

// With nothing to add up, as in the angles of a rotary embedding, it fuses with its neighbours.
Replacement outer_product_as_mul(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kMatmul) || node.inputs[0].dim(-1) != 1) return {};
  const DType dtype = node.types[0].dtype;
  if (!is_float(dtype) || node.inputs[0].dtype() != dtype) return {};
  return rw.mul(node.inputs[0], node.inputs[1]);
}

// A window over the whole input is a reduction, which many threads can share.
Replacement whole_pool_as_reduction(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kPool)) return {};
  const Value x = node.inputs[0];
  const Window window = Window::of(node);
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    if (node.attrs.dims("taps")[axis] != x.dim(axis + 2) || window.dilations[axis] != 1) return {};
    if (window.before[axis] != 0 || window.after[axis] != 0) return {};
  }
  const Extents axes = axis_range(2, x.rank());
  return node.attrs.text("kind") == "mean" ? rw.mean(x, axes) : rw.reduce(ScalarOp::Max, x, axes);
}

}  // namespace

Rules product_rules() {
  return {bias_before_reshape, merge_biases,         scale_weights,
          pad_inside_conv,     outer_product_as_mul, whole_pool_as_reduction};
}

}  // namespace kiln::passes
