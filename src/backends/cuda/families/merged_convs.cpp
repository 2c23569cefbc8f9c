#include "backends/cuda/families/merged_convs.h"

#include <algorithm>

#include "backends/cuda/families/tiled_conv.h"

namespace kiln::cuda {
namespace {

/// The constant of shape [1, c, 1, 1] that `bias` spreads over a picture; null if it is anything else.
Value per_channel_constant(Value bias) {
  const Shape wanted{1, bias.dim(1), 1, 1};
  while (bias.made_by(ops::kCast) || bias.made_by(ops::kBroadcast)) bias = bias.node->inputs[0];
  return bias.made_by(ops::kConstant) && bias.shape() == wanted ? bias : Value();
}

bool is_faster_merged(const Node& first, const TiledConv& second, const Target& target) {
  const Extents filter = evaluate(first.inputs[1].shape());
  const Extents strides = Window::of(first).strides;
  const i64 inputs = filter[1] * first.attrs.integer("groups");
  const auto seconds = [&](i64 channels_moved, i64 multiply_adds) {
    return seconds_per_pixel(target, second.dtype, channels_moved, multiply_adds);
  };
  const i64 read = inputs * strides[0] * strides[1];
  const i64 taps = filter[2] * filter[3];
  return seconds(read + second.outputs, inputs * taps * std::max<i64>(second.outputs, 32)) <
         seconds(read + second.inputs, filter[0] * filter[1] * taps) +
             seconds(second.inputs + second.outputs, second.inputs * second.outputs);
}

}  // namespace

passes::Rule merge_pointwise_conv(const Target& target) {
  return [&target](passes::Rewriter& rw, const Node& node) -> passes::Replacement {
    const std::optional<TiledConv> second = node.is(ops::kConv) ? TiledConv::of(node, target) : std::nullopt;
    if (!second || second->tap_rows * second->tap_columns != 1 ||
        node.result().dim(2) != node.inputs[0].dim(2) || node.result().dim(3) != node.inputs[0].dim(3) ||
        !node.inputs[1].made_by(ops::kConstant) || rw.uses(node.inputs[0]) != 1) {
      return {};
    }
    const Node* biased = node.inputs[0].made_by(ops::kAdd);
    const Value bias = biased ? per_channel_constant(biased->inputs[1]) : Value();
    const Node* first = (biased ? biased->inputs[0] : node.inputs[0]).made_by(ops::kConv);
    if (!first || (biased && !bias) || rw.uses(first->result()) != 1 ||
        first->inputs[0].dtype() != second->dtype || !multiplies_floats(*first, target) ||
        !first->inputs[1].made_by(ops::kConstant) || !is_faster_merged(*first, *second, target)) {
      return {};
    }

    const Shape& filter = first->inputs[1].shape();
    const i64 groups = first->attrs.integer("groups");
    const i64 middle = second->inputs / groups;
    const Value pointwise =
        rw.reshape(rw.cast(node.inputs[1], DType::F32), {second->outputs, second->inputs});
    const Value by_group = rw.matmul(rw.transpose(rw.unflatten(pointwise, 1, {groups, middle}), {1, 0, 2}),
                                     rw.reshape(rw.cast(first->inputs[1], DType::F32),
                                                {groups, middle, filter[1] * filter[2] * filter[3]}));
    const Value dense = rw.reshape(rw.transpose(by_group, {1, 0, 2}),
                                   {second->outputs, filter[1] * groups, filter[2], filter[3]});
    const DType dtype = node.types[0].dtype;
    const Value y = rw.emit(ops::kConv, {first->inputs[0], rw.cast(dense, second->dtype)},
                            first->attrs.with({"groups", 1}).with({"dtype", dtype}))
                        .result();
    if (!bias) return y;
    const Value shift = rw.matmul(pointwise, rw.reshape(rw.cast(bias, DType::F32), {second->inputs, 1}));
    return rw.add(y,
                  rw.cast(rw.broadcast_to(rw.reshape(shift, {1, second->outputs, 1, 1}), y.shape()), dtype));
  };
}

}  // namespace kiln::cuda
