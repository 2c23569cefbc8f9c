// Small pieces that several families of operators use.
#pragma once

#include <limits>

#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/move_axis.h"
#include "network/operators/table.h"

namespace kiln::network {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `x` in the type in which sums and squares of it are safe.
inline Value widened(Builder& b, Value x) { return b.cast(x, compute_type(x.dtype())); }

// These do nothing when their last operand is null.
Value plus_optional(Builder& b, Value x, Value addend);
Value times_optional(Builder& b, Value x, Value factor);

/// `x` times a number that is often 1.
Value scaled(Builder& b, Value x, double factor);

/// A vector or a scalar, shaped to broadcast along `axis` of a value of that rank. A null Value stays null.
Value along_axis(Builder& b, Value vector, int axis, int rank);

/// Axes first to end - 1 of a shape.
inline Shape part_of(const Shape& shape, int first, int end) {
  return {shape.begin() + first, shape.begin() + end};
}
Shape joined(Shape front, const Shape& back);

/// Each in 0..rank-1, in the order given. Throws Error if one is repeated.
Extents resolve_axes(Extents axes, int rank);
Value without_axes(Builder& b, Value x, const Extents& axes);
/// The elements at one position of an axis, without that axis.
Value pick(Builder& b, Value x, i64 axis, const Dim& position);
/// `x` cut along an axis into parts of those sizes.
std::vector<Value> split(Builder& b, Value x, int axis, const Shape& sizes);

/// Indices as i64, with the negative ones counted from the end.
Value from_either_end(const Call& call, Value indices, const Dim& size);

Value log_softmax(Builder& b, Value x, int axis);
Value tanh_gelu(Builder& b, Value x);

}  // namespace kiln::network
