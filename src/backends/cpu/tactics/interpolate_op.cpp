// The interpolation op, and choosing the resizes that become it.
#include <unordered_set>

#include "backends/cpu/tactics/interpolate.h"
#include "compiler/layout.h"
#include "ir/layer_ops.h"
#include "ir/ops/infer.h"
#include "ir/ops/interpolation.h"

namespace kiln::cpu {
namespace {

constexpr int kRowAxis = 2, kColumnAxis = 3;
constexpr i64 kLeastChannels = 2;

Value indices_of(const Node& node, int axis) { return node.inputs[1 + 2 * (axis - kRowAxis)]; }
Value weights_of(const Node& node, int axis) { return node.inputs[2 + 2 * (axis - kRowAxis)]; }

std::vector<Type> infer_interpolate(const Node& node) {
  ops::require_operands(node, 5);
  Type result = node.inputs[0].type();
  require(result.shape.size() == 4 && is_float(result.dtype), "{} takes an image of floats", node.op->name);
  for (const int axis : {kRowAxis, kColumnAxis}) {
    const Value indices = indices_of(node, axis);
    ops::require_same_shape(indices, weights_of(node, axis));
    require(indices.dtype() == DType::I64 && weights_of(node, axis).dtype() == DType::F32 &&
                indices.rank() == 2 && (indices.dim(1) == 2 || indices.dim(1) == 4),
            "{} takes tables of 2 or 4 indices and weights", node.op->name);
    result.shape[axis] = indices.dim(0);
  }
  return {result};
}

std::vector<Value> define_interpolate(Builder& b, const Node& node) {
  const Shape& shape = node.result().shape();
  std::vector<std::vector<ops::Tap>> taps{{{b.iota(shape, 0)}}, {{b.iota(shape, 1)}}, {}, {}};
  for (const int axis : {kRowAxis, kColumnAxis}) {
    Shape along(shape.size(), 1);
    along[axis] = shape[axis];
    for (i64 tap = 0; tap < indices_of(node, axis).dim(1).value(); ++tap) {
      const auto column = [&](Value table) { return b.reshape(b.slice_axis(table, 1, tap, 1), along); };
      taps[axis].push_back({column(indices_of(node, axis)), column(weights_of(node, axis))});
    }
  }
  return {b.cast(ops::weighted_sum(b, node.inputs[0], taps), node.result().dtype())};
}

const OpRegistration kOwnOps{&kInterpolate};

passes::Replacement as_interpolation(passes::Rewriter& rw, const Node& resize) {
  std::vector<Value> operands{resize.inputs[0]};
  for (const int axis : {kRowAxis, kColumnAxis}) {
    const std::vector<ops::Tap> taps = ops::resize_taps(rw, resize, axis);
    if (taps.empty()) return {};
    for (const auto part : {&ops::Tap::index, &ops::Tap::weight}) {
      std::vector<Value> columns;
      for (const ops::Tap& tap : taps)
        columns.push_back(rw.reshape(tap.*part, {resize.result().dim(axis), 1}));
      operands.push_back(rw.concat(columns, 1));
    }
  }
  return rw.emit(kInterpolate, std::move(operands)).result();
}

}  // namespace

constinit const OpDef kInterpolate{"cpu_interpolate", OpClass::Named, infer_interpolate, define_interpolate};

bool interpolates_image(const Node& node) {
  if (!node.is(ops::kResize) || node.inputs.size() != 1 || node.attrs.text("mode") == "nearest") return false;
  const Value x = node.inputs[0];
  const auto keeps = [&](int axis) {
    return node.attrs.dims("numerators")[axis] == node.attrs.dims("denominators")[axis] &&
           node.result().dim(axis) == x.dim(axis);
  };
  return x.rank() == 4 && computes_in_f32(node) && keeps(0) && keeps(1) &&
         x.dim(1).bounds().high >= kLeastChannels;
}

Graph use_interpolation_kernels(const Graph& graph) {
  std::unordered_set<const Node*> chosen;
  passes::for_each_graph(graph, [&](const Graph& each) {
    const NaturalOrders orders(each, [](const Node& anchor) {
      const Tactic* tactic = tactic_for(anchor);
      return tactic && tactic->result_order ? tactic->result_order(anchor) : Extents();
    });
    for (const auto& node : each.nodes()) {
      if (interpolates_image(*node) && orders.of(node->inputs[0]).back() == 1) chosen.insert(node.get());
    }
  });
  return passes::rewrite_once(graph, {[&](passes::Rewriter& rw, const Node& node) {
                                return chosen.contains(&rw.original()) ? as_interpolation(rw, node)
                                                                       : passes::Replacement();
                              }});
}

}  // namespace kiln::cpu
