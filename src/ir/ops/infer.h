// Checks that the ops' type inference shares.
#pragma once

#include <algorithm>

#include "ir/ops.h"

namespace kiln::ops {

inline void require_operands(const Node& node, std::size_t count) {
  require(node.inputs.size() == count, "{} takes {} operands, not {}", node.op->name, count,
          node.inputs.size());
}

inline void require_same_dtype(Value a, Value b) {
  require(a.dtype() == b.dtype(), "element types {} and {} differ", a.dtype(), b.dtype());
}

/// The operands of a product have one type, or are both 8-bit integers or both 8-bit floats.
inline void require_multipliable(Value a, Value b) {
  const auto is_byte = [](Value x) { return bits_of(x.dtype()) == 8 && x.dtype() != DType::Bool; };
  if (!is_byte(a) || !is_byte(b) || is_float(a.dtype()) != is_float(b.dtype())) require_same_dtype(a, b);
}

inline void require_same_shape(Value a, Value b) {
  require(a.shape() == b.shape(), "shapes {} and {} differ", a.shape(), b.shape());
}

/// The attribute, which must have `count` entries.
inline const Shape& dims_attr(const Node& node, std::string_view name, std::size_t count) {
  const Shape& dims = node.attrs.dims(name);
  require(dims.size() == count, "'{}' must have {} entries, but is {}", name, count, dims);
  return dims;
}

inline void require_one_of(const Node& node, std::string_view name,
                           std::initializer_list<std::string_view> choices) {
  const std::string& text = node.attrs.text(name);
  require(std::ranges::find(choices, text) != choices.end(), "{} '{}' is none of {}", name, text,
          fmt::to_string(fmt::join(choices, ", ")));
}

inline int axis_attr(const Node& node, int rank) {
  const i64 axis = node.attrs.integer("axis");
  require(axis >= 0 && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis);
}

inline Extents axes_attr(const Node& node, int rank) {
  Extents axes = node.attrs.integers("axes");
  require(!axes.empty() && axes.front() >= 0 && axes.back() < rank &&
              std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end(),
          "{} are not distinct axes of rank {} in rising order", axes, rank);
  return axes;
}

}  // namespace kiln::ops
