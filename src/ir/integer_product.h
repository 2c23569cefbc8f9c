// Products of integer codes that have zero points.
#pragma once

#include "ir/builder.h"

namespace kiln {

/// value - excess, both i32. With constant weights the excess is a constant for each channel, which can join
/// a bias. It is null for 0.
struct CentredSums {
  Value value, excess;
};

/// What `product`, of 8-bit codes, gives if the zero points are first taken from its operands. Those are
/// integers of the operands' rank that vary along no summed axis, or null for 0. The weights of a
/// conv_transpose have none.
CentredSums centred_sums(Builder& b, const Node& product, Value x_zero, Value w_zero);

/// Lines up with the product's result a parameter of its weights that varies along no summed axis.
Value by_result_channel(Builder& b, const Node& product, Value parameter);

}  // namespace kiln
