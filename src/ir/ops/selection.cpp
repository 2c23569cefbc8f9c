// Ops that pick the best elements: top-k and non-maximum suppression.
#include "ir/selection.h"

#include <limits>

#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/loops.h"
#include "ir/ops/infer.h"

namespace kiln {

Value position_of_best(Builder& b, ScalarOp combiner, Value x, i64 axis, bool prefer_last) {
  Value is_best = b.equal(x, b.reduce(combiner, x, {axis}));
  if (is_float(x.dtype())) is_best = b.bit_or(is_best, b.is_nan(x));
  const Value position = b.iota(x.shape(), axis);
  if (prefer_last) return b.reduce(ScalarOp::Max, b.select(is_best, position, 0), {axis});
  return b.reduce(ScalarOp::Min, b.select(is_best, position, x.dim(axis) - 1), {axis});
}

bool is_usual_nms(const Node& node) {
  const auto is_f32 = [&](int operand) { return compute_type(node.inputs[operand].dtype()) == DType::F32; };
  return is_f32(0) && is_f32(1) && is_f32(4) && node.inputs[3].type() == Type{DType::I64} &&
         node.inputs[4].rank() == 0;
}

namespace ops {
namespace {

std::vector<Type> infer_top_k(const Node& node) {
  require_operands(node, 1);
  Type values = node.inputs[0].type();
  values.shape[axis_attr(node, node.inputs[0].rank())] = node.attrs.dim("k");
  return {values, {DType::I64, values.shape}};
}

std::vector<Value> define_top_k(Builder& b, const Node& node) {
  const Value x = node.inputs[0];
  const i64 axis = node.attrs.integer("axis");
  const Dim& k = node.attrs.dim("k");
  const bool largest = node.attrs.flag("largest");
  const Value positions =
      k == 1 && largest
          ? position_of_best(b, ScalarOp::Max, x, axis)
          : b.emit(kPartialArgsort, {x}, {{"axis", axis}, {"descending", largest}, {"count", k}}).result();
  return {b.take_along(x, positions, axis), positions};
}

std::vector<Type> infer_partial_argsort(const Node& node) {
  require_operands(node, 1);
  Shape shape = node.inputs[0].shape();
  shape[axis_attr(node, node.inputs[0].rank())] = node.attrs.dim("count");
  return {{DType::I64, shape}};
}

std::vector<Value> define_partial_argsort(Builder& b, const Node& node) {
  const i64 axis = node.attrs.integer("axis");
  const Value all = b.argsort(node.inputs[0], axis, node.attrs.flag("descending"));
  return {b.slice_axis(all, axis, 0, node.attrs.dim("count"))};
}

std::vector<Type> infer_nms(const Node& node) {
  require_operands(node, 5);
  const Value boxes = node.inputs[0];
  const Value scores = node.inputs[1];
  require(scores.rank() == 3 && boxes.shape() == Shape{scores.dim(0), scores.dim(2), 4},
          "boxes {} and scores {} do not match", boxes.shape(), scores.shape());
  require_same_shape(scores, node.inputs[2]);
  return {{DType::I64, scores.shape()}};
}

/// The intersection over union of each box with the `chosen` [b, c, 1] one of each class, as [b, c, n].
Value overlaps_with(Builder& b, Value boxes, Value chosen) {
  struct Sides {
    Value all, chosen;
  };
  const auto side = [&](int which) {
    const Value all = b.squeeze(b.slice_axis(boxes, 2, which, 1), 2);
    return Sides{b.unsqueeze(all, 1), b.gather(all, {b.iota(chosen.shape(), 0), chosen})};
  };
  Value shared = b.scalar(1, DType::F32);
  Sides area{shared, shared};
  for (int axis = 0; axis < 2; ++axis) {
    const Sides low = side(axis);
    const Sides high = side(axis + 2);
    shared = b.mul(shared, b.max(b.sub(b.min(high.all, high.chosen), b.max(low.all, low.chosen)), 0));
    area = {b.mul(area.all, b.sub(high.all, low.all)), b.mul(area.chosen, b.sub(high.chosen, low.chosen))};
  }
  return b.div(shared, b.sub(b.add(area.all, area.chosen), shared));
}

Value any_of(Builder& b, Value flags) {
  return b.reshape(b.reduce(ScalarOp::Max, flags, axis_range(0, flags.rank())), {});
}

// Each trip keeps one box of every class, so the work is that of the boxes times those kept, and no table of
// all pairs is needed.
std::vector<Value> define_nms(Builder& outer, const Node& node) {
  const auto keep_best = [](Builder& b, const Trip& trip) {
    const Value live = trip.carried[0];
    const Value scores = b.select(live, trip.arguments[1], -std::numeric_limits<double>::infinity());
    const Value position = b.iota(live.shape(), 2);
    const Value is_best = b.bit_and(live, b.equal(scores, b.reduce(ScalarOp::Max, scores, {2})));
    const Value chosen = b.reduce(ScalarOp::Min, b.select(is_best, position, live.dim(2) - 1), {2});
    const Value is_chosen = b.bit_and(live, b.equal(position, chosen));
    const Value covered = b.less(trip.arguments[2], overlaps_with(b, trip.arguments[0], chosen));
    const Value still_live = b.bit_and(live, b.bit_not(b.bit_or(is_chosen, covered)));
    return std::vector{any_of(b, still_live), still_live, b.select(is_chosen, trip.number, trip.carried[1])};
  };
  const Value scores = outer.cast(node.inputs[1], DType::F32);
  const Value live = outer.bit_and(node.inputs[2], outer.bit_not(outer.is_nan(scores)));
  const std::vector<Value> arguments{outer.cast(node.inputs[0], DType::F32), scores,
                                     outer.cast(node.inputs[4], DType::F32)};
  return {conditional_loop(outer, node.inputs[3], any_of(outer, live),
                           {live, outer.full(live.shape(), -1, DType::I64)}, arguments, keep_best)[1]};
}

}  // namespace

const OpDef kTopK{"top_k", OpClass::Named, infer_top_k, define_top_k};
const OpDef kNms{"nms", OpClass::Named, infer_nms, define_nms};
const OpDef kPartialArgsort{"partial_argsort", OpClass::Named, infer_partial_argsort, define_partial_argsort};
const OpRegistration kSelection{&kTopK, &kPartialArgsort, &kNms};

}  // namespace ops
}  // namespace kiln
