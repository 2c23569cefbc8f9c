#include "compiler/layout.h"

#include <algorithm>

#include "compiler/index_map.h"
#include "compiler/node_costs.h"
#include "ir/builder.h"

namespace kiln {
namespace {

bool is_single(const Dim& extent) { return extent.bounds().high <= 1; }

i64 position_in(const Extents& order, i64 axis) { return std::ranges::find(order, axis) - order.begin(); }

/// Each new axis stands where the fastest of the axes that it came from stood.
Extents reshaped_order(const Extents& order, const Shape& from, const Shape& to) {
  Extents position(to.size(), -1);
  for (const ReshapeGroup& group : reshape_groups(from, to)) {
    i64 fastest = -1;
    for (int axis = group.from_first; axis < group.from_end; ++axis) {
      if (from[axis] != 1) fastest = std::max(fastest, position_in(order, axis));
    }
    std::fill(position.begin() + group.to_first, position.begin() + group.to_end, fastest);
  }
  // A new axis of size 1 follows its neighbour, since a broadcast may stretch it and a reshape merge the two.
  for (std::size_t axis = 1; axis < to.size(); ++axis) {
    if (position[axis] < 0) position[axis] = position[axis - 1];
  }
  Extents result = axis_range(0, std::ssize(to));
  std::ranges::stable_sort(result, {}, [&](i64 axis) { return position[axis]; });
  return result;
}

}  // namespace

Strided Layout::place(const Shape& shape) const {
  Strided array{.strides = Shape(shape.size())};
  Dim stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    const Dim& extent = shape[order[i]];
    array.strides[order[i]] = stride;
    stride *= i + 1 == order.size() ? round_up(extent, pitch_multiple) : extent;
  }
  return array;
}

Dim Layout::size(const Shape& shape) const {
  if (shape.empty()) return 1;
  Shape padded = shape;
  padded[order.back()] = round_up(shape[order.back()], pitch_multiple);
  return product(padded);
}

OperandNeed OperandNeed::dense(const Shape& shape, Extents order) {
  const auto accepts = [shape, wanted = Layout{order}.place(shape).strides](const Strided& array) {
    return std::ranges::all_of(axis_range(0, std::ssize(shape)), [&](i64 axis) {
      return is_single(shape[axis]) || array.strides[axis] == wanted[axis];
    });
  };
  return {true, accepts, std::move(order)};
}

Dim offset_at(const Strided& array, const Shape& index) {
  Dim offset = array.offset;
  for (std::size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * array.strides[axis];
  return expand_remainders(offset);
}

std::optional<Strided> view_as_array(Value view, Value base, const Strided& base_array) {
  const Program program = Program::over(view.shape());
  Shape index = program.index;
  for (; view != base; view = view.node->inputs[0]) index = operand_index(*view.node, index);
  return program.strided({.expression = offset_at(base_array, index), .buffer = base_array.buffer});
}

NaturalOrders::NaturalOrders(const Graph& graph, const std::function<Extents(const Node&)>& anchor_order) {
  for (const auto& node : graph.nodes()) {
    const OpClass op_class = node->op->op_class;
    if (op_class == OpClass::Elementwise || op_class == OpClass::View || op_class == OpClass::Gather) {
      orders_.emplace(node->result(), inherit(*node));
      continue;
    }
    const bool anchor = op_class != OpClass::Source && op_class != OpClass::Control;
    for (const Value value : node->results()) {
      Extents order = anchor ? anchor_order(*node) : Extents();
      if (anchor && order.empty()) order = of(node->inputs[0]);
      if (order.size() != value.rank()) order = axis_range(0, value.rank());
      // Between equals, an anchor's order wins over an input's, and either over a constant's.
      const double bias = anchor ? 1.01 : node->is(ops::kConstant) ? 0.99 : node->is(ops::kIota) ? 0 : 1;
      orders_.emplace(value, Order{std::move(order), rough_size(value.shape()) * bias});
    }
  }
}

NaturalOrders::Order NaturalOrders::inherit(const Node& node) const {
  const Value result = node.result();
  Order heaviest{axis_range(0, result.rank()), -1};
  if (node.is(ops::kReshape)) {
    const Order& operand = orders_.at(node.inputs[0]);
    return {reshaped_order(operand.order, node.inputs[0].shape(), result.shape()), operand.weight};
  }
  for (const Value input : node.inputs) {
    if (input.rank() == result.rank() && orders_.at(input).weight > heaviest.weight)
      heaviest = orders_.at(input);
  }
  if (node.is(ops::kTranspose)) {
    for (i64& axis : heaviest.order) axis = position_in(node.attrs.integers("perm"), axis);
  }
  if (node.is(ops::kGather)) heaviest.weight = rough_size(result.shape());
  heaviest.weight = std::min(heaviest.weight, rough_size(result.shape()) * 1.01);
  return heaviest;
}

}  // namespace kiln
