#include "compiler/index_map.h"

#include <algorithm>

#include "ir/ops.h"

namespace kiln {
namespace {

std::span<const Dim> axes_of(const Shape& dims, int first, int end) {
  return std::span(dims).subspan(first, end - first);
}

/// The shortest runs with equal products, at the front of `rest` or at its back.
std::optional<ReshapeGroup> outer_group(const Shape& from, const Shape& to, const ReshapeGroup& rest,
                                        bool front) {
  for (int from_count = 0; from_count <= rest.from_end - rest.from_first; ++from_count) {
    for (int to_count = from_count == 0 ? 1 : 0; to_count <= rest.to_end - rest.to_first; ++to_count) {
      const ReshapeGroup group = front ? ReshapeGroup{rest.from_first, rest.from_first + from_count,
                                                      rest.to_first, rest.to_first + to_count}
                                       : ReshapeGroup{rest.from_end - from_count, rest.from_end,
                                                      rest.to_end - to_count, rest.to_end};
      if (product(axes_of(from, group.from_first, group.from_end)) ==
          product(axes_of(to, group.to_first, group.to_end))) {
        return group;
      }
    }
  }
  return std::nullopt;
}

Shape reshape_index(const Shape& index, const Shape& from, const Shape& to) {
  Shape result(to.size());
  for (const auto& [from_first, from_end, to_first, to_end] : reshape_groups(from, to)) {
    const Dim position = linearize(axes_of(index, from_first, from_end), axes_of(from, from_first, from_end));
    std::ranges::copy(delinearize(position, axes_of(to, to_first, to_end)), result.begin() + to_first);
  }
  return result;
}

Shape rolled_index(const Node& roll, Shape index, bool forward) {
  const i64 axis = roll.attrs.integer("axis");
  const Dim& size = roll.result().dim(axis);
  const Dim& shift = roll.attrs.dim("shift");
  index[axis] = (index[axis] + (forward ? size - shift : shift)) % size;
  return index;
}

std::vector<Type> same_type(const Node& node) { return {node.inputs.at(0).type()}; }

}  // namespace

const OpDef kCopy{"copy", OpClass::View, same_type};
const OpDef kRoll{"roll", OpClass::View, same_type};

std::optional<Attrs> as_roll(const Node& node) {
  if (!node.is(ops::kConcat) || node.inputs.size() != 2) return std::nullopt;
  const Node* back = node.inputs[0].made_by(ops::kSlice);
  const Node* front = node.inputs[1].made_by(ops::kSlice);
  const i64 axis = node.attrs.integer("axis");
  // Along the last axis it would break up vectors.
  if (!back || !front || back->inputs[0] != front->inputs[0] || back->inputs[0].type() != node.types[0] ||
      !is_invertible_view(*back) || !is_invertible_view(*front) || axis == node.result().rank() - 1) {
    return std::nullopt;
  }
  Shape starts(node.result().rank());
  if (front->attrs.dims("starts") != starts) return std::nullopt;
  starts[axis] = front->result().dim(axis);
  if (back->attrs.dims("starts") != starts) return std::nullopt;
  return Attrs{{"axis", axis}, {"shift", starts[axis]}};
}

Dim linearize(std::span<const Dim> index, std::span<const Dim> shape) {
  Dim position = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  // Digits of one number, put together again, should give that number.
  const Dim expanded = expand_remainders(position);
  return expanded.terms().size() < position.terms().size() ? expanded : position;
}

Shape delinearize(Dim position, std::span<const Dim> shape) {
  Shape index(shape.size());
  const auto slowest =
      std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; }) - shape.begin();
  for (i64 axis = std::ssize(shape) - 1; axis >= slowest; --axis) {
    index[axis] = axis == slowest ? position : position % shape[axis];
    position = position / shape[axis];
  }
  return index;
}

std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<ReshapeGroup> groups;
  ReshapeGroup rest{0, static_cast<int>(from.size()), 0, static_cast<int>(to.size())};
  while (const auto group = outer_group(from, to, rest, true)) {
    groups.push_back(*group);
    rest.from_first = group->from_end;
    rest.to_first = group->to_end;
  }
  // What is left is equal only by a check at run time; its last axes may still pair up.
  while (const auto group = outer_group(from, to, rest, false)) {
    groups.push_back(*group);
    rest.from_end = group->from_first;
    rest.to_end = group->to_first;
  }
  groups.push_back(rest);
  return groups;
}

bool is_simple_view(const Node& node) {
  return node.op->op_class == OpClass::View && !node.is(ops::kPad) && !node.is(ops::kConcat);
}

Shape operand_index(const Node& view, const Shape& index) {
  const Shape& from = view.inputs[0].shape();
  const Shape& to = view.types[0].shape;
  if (view.is(ops::kReshape)) return reshape_index(index, to, from);
  if (view.is(kRoll)) return rolled_index(view, index, false);
  Shape result = index;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (view.is(ops::kTranspose)) {
      result[view.attrs.dims("perm")[axis].value()] = index[axis];
    } else if (view.is(ops::kSlice)) {
      result[axis] = view.attrs.dims("starts")[axis] + index[axis] * view.attrs.dims("steps")[axis];
    } else if (from[axis] != to[axis]) {
      result[axis] *= is_less(1, from[axis]);
    }
  }
  return result;
}

bool is_invertible_view(const Node& node) {
  if (node.is(ops::kSlice))
    return std::ranges::all_of(node.attrs.dims("steps"), [](const Dim& step) { return step == 1; });
  return node.is(ops::kReshape) || node.is(ops::kTranspose) || node.is(kCopy) || node.is(kRoll);
}

Shape result_index(const Node& view, const Shape& index, Shape& conditions) {
  const Shape& to = view.types[0].shape;
  if (view.is(ops::kReshape)) return reshape_index(index, view.inputs[0].shape(), to);
  if (view.is(kRoll)) return rolled_index(view, index, true);
  Shape result = index;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (view.is(ops::kTranspose)) {
      result[axis] = index[view.attrs.dims("perm")[axis].value()];
    } else if (view.is(ops::kSlice) && to[axis] != view.inputs[0].shape()[axis]) {
      result[axis] = index[axis] - view.attrs.dims("starts")[axis];
      require_inside(conditions, result[axis], to[axis]);
    }
  }
  return result;
}

bool map_alike(const Node& a, const Node& b) {
  return &a == &b || (is_simple_view(a) && a.op == b.op && a.attrs == b.attrs &&
                      a.inputs[0].shape() == b.inputs[0].shape());
}

void require_inside(Shape& conditions, const Dim& position, const Dim& extent) {
  for (const Dim& condition : {position, extent - 1 - position}) {
    if (!proves_less_equal(0, condition) && std::ranges::find(conditions, condition) == conditions.end()) {
      conditions.push_back(condition);
    }
  }
}

}  // namespace kiln
