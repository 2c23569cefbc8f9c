#include "backends/cpu/rewrites.h"

#include <algorithm>

#include "backends/cpu/tactics/map.h"
#include "base/dispatch.h"
#include "ir/move_axis.h"

namespace kiln::cpu {
namespace {

/// Whether a gather is among the first `budget` nodes of the work that would be fused into the reading of
/// `value`.
bool is_gathered(Value value, int& budget) {
  const Node& node = *value.node;
  if (node.is(ops::kGather)) return true;
  const bool fuses = node.op->op_class == OpClass::Elementwise || node.op->op_class == OpClass::View;
  return fuses && !node.is(ops::kBroadcast) && budget-- > 0 &&
         std::ranges::any_of(node.inputs, [&](Value input) { return is_gathered(input, budget); });
}

bool is_gathered(Value value) {
  int budget = 16;
  return is_gathered(value, budget);
}

/// What a norm's operand was before its channels were grouped, if they were.
Value ungrouped(const Node& norm) {
  const Node* reshape = norm.inputs[0].made_by(ops::kReshape);
  return reshape ? reshape->inputs[0] : norm.inputs[0];
}

/// Whether it is the result of a convolution that puts channels last, or a function of that in the same
/// shape.
bool is_convolved(Value value) {
  constexpr int kMostSteps = 8;
  for (int step = 0; step < kMostSteps && value.node->op->op_class == OpClass::Elementwise; ++step)
    value = value.node->inputs[0];
  return value.made_by(ops::kConv) && tactic_for(*value.node) != &kPlanesTactic;
}

/// Of a convolution whose groups are single channels; 0 for any other node.
i64 filters_per_channel(const Node& node) {
  if (!node.is(ops::kConv) || !computes_in_f32(node)) return 0;
  const i64 groups = node.attrs.integer("groups");
  const Value filter = node.inputs[1];
  return groups > 1 && filter.dim(1) == 1 && filter.dim(0).is_static() ? filter.dim(0).value() / groups : 0;
}

/// The convolution with several filters for each channel, if `node` interleaves the results of one.
const Node* interleaved_conv(const Node& node) {
  const Node* reshape = node.is(ops::kTranspose) ? node.inputs[0].made_by(ops::kReshape) : nullptr;
  const Node* conv = reshape ? reshape->inputs[0].node : nullptr;
  return conv && filters_per_channel(*conv) > 1 ? conv : nullptr;
}

/// The copies follow one another whole, so channels are neighbours again once phases are interleaved.
Value as_depthwise(Builder& b, const Node& conv) {
  const i64 channels = conv.attrs.integer("groups");
  const i64 copies = filters_per_channel(conv);
  const auto regrouped = [&](Value value, int axis, const Shape& parts) {
    return b.flatten(move_axis(b, b.unflatten(value, axis, parts), axis, axis + 1), axis, axis + 2);
  };
  Shape shape = conv.inputs[0].shape();
  shape.insert(shape.begin() + 1, copies);
  const Value x = b.flatten(b.broadcast_to(b.unflatten(conv.inputs[0], 1, {1, channels}), shape), 1, 3);
  const Value filter = regrouped(conv.inputs[1], 0, {channels, copies});
  const Value sums = b.emit(ops::kConv, {x, filter}, conv.attrs.with({"groups", channels * copies})).result();
  return regrouped(sums, 1, {copies, channels});
}

}  // namespace

bool normalizes_groups(const Node& node) {
  if (!node.is(ops::kNormalize)) return false;
  const Value image = ungrouped(node);
  const Value grouped = node.inputs[0];
  return ((image != grouped && image.rank() >= 4) || is_convolved(image)) && grouped.rank() >= 3 &&
         node.attrs.integers("axes") == axis_range(2, grouped.rank()) && grouped.dim(0) == image.dim(0) &&
         is_static({grouped.dim(1), image.dim(1)}) && grouped.dim(1) != 0 &&
         image.dim(1).value() % grouped.dim(1).value() == 0;
}

passes::Replacement sum_groups_by_channel(passes::Rewriter& rw, const Node& node) {
  if (!normalizes_groups(node)) return {};
  const Value grouped = node.inputs[0];
  Value x = rw.cast(ungrouped(node), compute_type(grouped.dtype()));
  const Shape by_group{x.dim(0), grouped.dim(1), x.dim(1) / grouped.dim(1)};
  const auto group_mean = [&](Value values) {
    const Value by_channel = rw.mean(values, axis_range(2, values.rank()));
    return rw.reshape(rw.broadcast_to(rw.mean(rw.reshape(by_channel, by_group), {2}), by_group),
                      by_channel.shape());
  };
  // Stored for each channel, since readers that looked up the group would go through the channels in pieces.
  const auto stored = [&](Value by_channel) {
    return by_group[2] == 1 ? by_channel : rw.emit(kSeparate, {by_channel}).result();
  };
  if (node.attrs.flag("center")) x = rw.sub(x, stored(group_mean(x)));
  const Value scale = stored(rw.rsqrt(rw.add(group_mean(rw.mul(x, x)), node.attrs.real("epsilon"))));
  return rw.reshape(rw.cast(rw.mul(x, scale), grouped.dtype()), grouped.shape());
}

bool multiplies_channels(const Node& node) {
  // With more, the product fills its vectors, and putting the channels back in order would cost more.
  constexpr i64 kMostFilters = 4;
  const i64 filters = filters_per_channel(node);
  return (filters > 1 && filters <= kMostFilters) || interleaved_conv(node);
}

passes::Replacement filter_copied_channels(passes::Rewriter& rw, const Node& node) {
  if (!multiplies_channels(node)) return {};
  if (node.is(ops::kConv)) return as_depthwise(rw, node);
  return rw.transpose(rw.reshape(as_depthwise(rw, *interleaved_conv(node)), node.inputs[0].shape()),
                      node.attrs.integers("perm"));
}

bool pools_overlapping_squares(const Node& node) {
  constexpr i64 kLeastOverlap = 6;
  if (!node.is(ops::kPool) || !computes_in_f32(node) || node.result().rank() != 4) return false;
  const Shape taps = node.attrs.dims("taps");
  const Extents strides = Window::of(node).strides;
  return is_static(taps) && taps[0].value() >= kLeastOverlap * strides[0] &&
         taps[1].value() >= kLeastOverlap * strides[1];
}

passes::Replacement pool_each_axis(passes::Rewriter& rw, const Node& node) {
  if (!pools_overlapping_squares(node)) return {};
  Value x = rw.cast(node.inputs[0], DType::F32);
  for (const int other_axis : {1, 0}) {
    Shape taps = node.attrs.dims("taps");
    Window window = Window::of(node);
    taps[other_axis] = window.strides[other_axis] = 1;
    window.before[other_axis] = window.after[other_axis] = 0;
    x = rw.pool(x, node.attrs.text("kind"), taps, window);
  }
  return rw.cast(x, node.types[0].dtype);
}

bool joins_gathered_parts(const Node& node) {
  constexpr i64 kLeastElements = 16 << 10;
  return node.is(ops::kConcat) && is_float(node.types[0].dtype) &&
         node.result().size().bounds().high >= kLeastElements &&
         std::ranges::any_of(node.inputs, [](Value part) { return is_gathered(part); });
}

passes::Replacement separate_gathered_parts(passes::Rewriter& rw, const Node& node) {
  if (!joins_gathered_parts(node)) return {};
  std::vector<Value> parts = node.inputs;
  for (Value& part : parts) {
    if (is_gathered(part) && !rw.is_constant(part)) part = rw.emit(kSeparate, {part}).result();
  }
  return rw.emit(*node.op, std::move(parts), node.attrs).result();
}

}  // namespace kiln::cpu
