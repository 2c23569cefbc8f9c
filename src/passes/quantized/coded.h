// Finding the codes behind a real value.
#pragma once

#include <optional>

#include "passes/rewriter.h"

namespace kiln::passes {

/// (codes - zero) * scale. The scale and the zero have the codes' rank, and size 1 on the axes along which
/// they are known not to vary.
struct Coded {
  Value codes, scale, zero;
};

/// The operands of a quantize or dequantize node.
Coded operands_of(const Node& node);

/// Looks for a dequantize through casts, views and concats, and applies those to the codes instead.
std::optional<Coded> coded(Rewriter& rw, Value real);

/// Whether the node is a cast between floats of 16 or 32 bits that widens, or that is kiln's own choice.
bool rounds_nothing(const Node& node);

/// The number that every element of a constant is.
std::optional<double> uniform_value(Rewriter& rw, Value value);

/// Whether `parameter` has size 1 on every other axis.
bool varies_only_along(Value parameter, int axis);

/// Whether the node only moves or chooses elements, so that it can as well work on their codes.
bool picks_elements(const Node& node);

/// What an axis becomes in a reshape that neither splits it nor merges it with another.
std::optional<int> axis_after_reshape(const Shape& from, int axis, const Shape& to);

/// A scale or zero point of a value of shape `from`, for that value reshaped. Null if it would then have to
/// be spelled out for more elements.
Value reshaped_parameter(Builder& b, Value parameter, const Shape& from, const Shape& to);

/// The same numbers with signed codes, if these are unsigned integers.
Coded with_signed_codes(Builder& b, const Coded& x);

/// Constant weights [k, n] = (codes - zeros) * scales, with a row of those for each `block` rows of codes.
struct BlockWeights {
  Value codes;   ///< a signed integer type or a float type, of at most 8 bits
  Value scales;  ///< f32[ceil(k / block), n]
  Value zeros;   ///< as the scales; null if all are 0
  i64 block = 0;
};

std::optional<BlockWeights> block_weights(Rewriter& rw, Value weights);

}  // namespace kiln::passes
