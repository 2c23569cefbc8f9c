// Small questions that rules ask of values.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace kiln::passes {

/// Matmul, conv, conv_transpose or attention.
bool is_product(const Node& node);

/// Operand `index` of the node that makes `value`, if that applies `op`; else null.
Value operand_of(Value value, const OpDef& op, int index = 0);

/// What `value` broadcasts, or else itself.
Value unbroadcast(Value value);
/// The value before any casts between float types.
Value uncast(Value value);
/// The value before any reshapes, transposes, slices and broadcasts.
Value viewed(Value value);

/// Broadcasts `x`, of the same rank, without the checks that Builder::broadcast_to adds.
Value stretch(Builder& b, Value x, const Shape& shape);

/// The number that every element is, for a view of a constant of one element.
std::optional<double> splat(Value value);
/// The size that every element is, for a view or cast of one Dim.
std::optional<Dim> splat_dim(Value value);

/// base * factor
struct Scaled {
  Value base;
  double factor = 1;
};

/// Takes off one multiplication or division by a float that is a splat. The base is null if there is none.
Scaled scaling(Value value);
/// Takes off all of them.
Scaled unscaled(Value value);

/// Equal but for how a constant such as the root of 2 was written down and rounded to `dtype`.
bool nearly(double a, double b, DType dtype);

}  // namespace kiln::passes
